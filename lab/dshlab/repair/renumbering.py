"""Passing every field that holds a seq through an old-to-new map."""

import json
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from dshlab.log.errors import EventError
from dshlab.log.formats import FORMATS
from dshlab.log.legacy import LEGACY_TYPES
from dshlab.log.rewriter import Event, decode_row, encode_row

NewSeq = Callable[[int], int]
Rewriter = Callable[[Event], Iterable[Event]]

_SHADOWED = (("shadowedRange", "start"), ("shadowedRange", "end"), ("shadowedSeqs",))
_DELIVERY = "session-log-deepseek/delivery-accepted"
# Paths within `data`. A list on the way, or at the end, stands for each of its entries.
_DATA_SEQS: dict[str, tuple[tuple[str, ...], ...]] = {
    "compaction/summary": _SHADOWED,
    "compaction/prune": _SHADOWED,
    "command/done": (("sourceEventSeq",),),
    "developer/message": (("headerSeq",),),
    "image/offload": (("targets", "seq"),),
    "plugin:translator/result": (("requestSeq",),),
    _DELIVERY: (("throughSeq",),),
}
KNOWN_PLUGIN_TYPES = ("plugin:translator/request", "plugin:translator/result")
# The title events have this field, and plugins copy the convention.
MESSAGE_SEQS = "messageSeqs"
_FORKED_ID = "forked-tool-result-"

# The harness opens each row this way.
OPENING = re.compile(rb'\{"type":"([^"\\]*)","seq0?":(\d+),')
_PLAIN_TYPES = (
    b"assistant/chunk|text-chunks|reasoning-chunks|tool-call-chunks|tool/call|step/start|step/end|"
    b"turn/start|turn/end|assistant/attempt|request/header|agent/inbox/spliced|todo/write"
)
# Most rows hold no seq but their own. Most others are messages that cite events after their data.
_QUICK_OPENING = re.compile(
    rb'\{"type":"(?:(assistant/message|tool/result|user/message)|%b)","seq0?":(\d+),'
    rb'"time0?":\d+,"data":' % _PLAIN_TYPES
)
_CITES_NOTHING = b'},"surfaceOp":"append"}\n'
_CITING = re.compile(rb'\},"sourceEventSeqs":(\[.*\]),"surfaceOp":"append"\}\n')
_SEQS = msgspec.json.Decoder(list[int | tuple[int, int]])


def row_seq(line: bytes) -> int:
    """The seq of a row's first event."""
    if opening := OPENING.match(line):
        return int(opening[2])
    return first_seq(json.loads(line))


def first_seq(event: Event) -> int:
    return int(event["seq" if "seq" in event else "seq0"])


def current_type(event: Event) -> str:
    return str(LEGACY_TYPES.get(event["type"], event["type"]))


def renumber_blocks(
    blocks: Iterable[bytes], new_seq: NewSeq, version: int, rewriters: Mapping[int, Rewriter]
) -> Iterator[bytes]:
    """The row at a seq in `rewriters` is left to that function. A packed run moves as a whole.

    All the seqs between two such rows must move equally far. Only a row of an unusual form is
    decoded: in the others, the digits are replaced.
    """
    stops = [*sorted(rewriters), sys.maxsize]
    match_opening, match_citing = _QUICK_OPENING.match, _CITING.fullmatch
    low = high = shift = 0  # The seqs from `low`, and below `high`, all move by `shift`.
    for block in blocks:
        pieces: list[bytes] = []
        copied = end = 0
        find = block.find
        while line_end := find(b"\n", start := end) + 1:
            end = line_end
            opening = match_opening(block, start)
            if opening and low <= (seq := int(opening[2])) < high:
                kind, (digits_from, digits_end) = opening[1], opening.span(2)
                # A result that cites nothing may have a seq in its id.
                if not kind or (kind != b"tool/result" and block.endswith(_CITES_NOTHING, 0, end)):
                    pieces += block[copied:digits_from], b"%d" % (seq + shift)
                    copied = digits_end
                    continue
                if citing := match_citing(block, block.rfind(b"}", start, end - 2), end):
                    cited = _renumbered(citing[1], seq, new_seq, range(low, high), shift)
                    cited_from, cited_end = citing.span(1)
                    pieces += block[copied:digits_from], b"%d" % (seq + shift)
                    pieces += block[digits_end:cited_from], cited
                    copied = cited_end
                    continue
            event = decode_row(block[start:end]) or {}
            seq = first_seq(event)
            rewriter = rewriters.get(seq)
            events = rewriter(event) if rewriter else [renumber_event(event, new_seq, version)]
            pieces += block[copied:start], *map(encode_row, events)
            copied = end
            if not low <= seq < high:
                low = seq + 1
                high, shift = stops[bisect_left(stops, low)], new_seq(low) - low
        yield b"".join([*pieces, block[copied:]])


def _renumbered(text: bytes, seq: int, new_seq: NewSeq, shifted: range, shift: int) -> bytes:
    """A `sourceEventSeqs`. Before v2, it lists every chunk of a reply."""
    cited: list[Any] = _SEQS.decode(text)
    if text.rfind(b"[") > 0:
        cited = flat_seqs(cited, seq)
    if cited and min(cited) in shifted and max(cited) in shifted:
        return msgspec.json.encode([each + shift for each in cited])
    return msgspec.json.encode([*map(new_seq, cited)])


def renumber_event(event: Event, new_seq: NewSeq, version: int) -> Event:
    """Renumber a decoded row in place, and return it. `sourceEventSeqs` comes out flat."""
    own = "seq" if "seq" in event else "seq0"
    seq, data = event[own], event.get("data")
    event_type = current_type(event)
    event[own] = new_seq(seq)
    if "sourceEventSeqs" in event:
        event["sourceEventSeqs"] = [*map(new_seq, flat_seqs(event["sourceEventSeqs"], seq))]
    paths: list[tuple[str, ...]] = [("surfaceOp", key) for key in FORMATS[version].replace_keys]
    paths.append(("data", MESSAGE_SEQS))
    # A delivery marker from before a migration counts in the format of its time.
    if event_type != _DELIVERY or field_of(data, "sessionFormatVersion", 0) == version:
        paths += [("data", *path) for path in _DATA_SEQS.get(event_type, ())]
    for path in paths:
        _renumber_at(event, path, new_seq)
    if event_type == "tool/result":
        _renumber_forked_id(data, new_seq)
    return event


def flat_seqs(cited: Any, seq: int) -> list[int]:
    """Either dialect of `sourceEventSeqs` as single seqs."""
    flat: list[int] = []
    for entry in cited if isinstance(cited, list) else [None]:
        if type(entry) is int:
            flat.append(entry)
            continue
        match entry:
            case [int(first), int(last)] if 0 <= first <= last < seq and len(flat) < seq:
                flat += range(first, last + 1)
            case _:
                raise EventError(seq, "has a malformed sourceEventSeqs")
    return flat


def _renumber_at(value: Any, path: tuple[str, ...], new_seq: NewSeq) -> Any:
    if isinstance(value, list):
        if not path and {*map(type, value)} == {int}:  # A compaction lists thousands.
            return [*map(new_seq, value)]
        return [_renumber_at(entry, path, new_seq) for entry in value]
    if not path:
        return new_seq(value) if type(value) is int else value
    if isinstance(value, dict) and path[0] in value:
        value[path[0]] = _renumber_at(value[path[0]], path[1:], new_seq)
    return value


def _renumber_forked_id(data: Any, new_seq: NewSeq) -> None:
    """Loading checks that a fork's not-started result has its seq in its id, even once pruned."""
    message = field_of(data, "message")
    forked = re.fullmatch(rf"({_FORKED_ID}.*-)([0-9]{{1,16}})", str(field_of(message, "id")), re.S)
    if forked and field_of(field_of(data, "error"), "code") == "TOOL_NOT_STARTED":
        message["id"] = f"{forked[1]}{new_seq(int(forked[2]))}"


def field_of(record: Any, key: str, default: Any = None) -> Any:
    return record.get(key, default) if isinstance(record, dict) else default
