"""Passing every field that holds a seq through an old-to-new map."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from dshlab.log.errors import EventError
from dshlab.log.formats import FORMATS
from dshlab.log.legacy import LEGACY_TYPES
from dshlab.logwriter import encode_row

Event = dict[str, Any]
NewSeq = Callable[[int], int]

_SHADOWED = (("shadowedRange", "start"), ("shadowedRange", "end"), ("shadowedSeqs",))
_DELIVERY = "session-log-deepseek/delivery-accepted"
# Paths within `data`. A list on the way, or at the end, stands for each of its entries.
_DATA_SEQS: dict[str, tuple[tuple[str, ...], ...]] = {
    "compaction/summary": _SHADOWED,
    "compaction/prune": _SHADOWED,
    "command/done": (("sourceEventSeq",),),
    "developer/message": (("headerSeq",),),
    "image/offload": (("targets", "seq"),),
    _DELIVERY: (("throughSeq",),),
}
# The title events have this field, and plugins copy the convention.
MESSAGE_SEQS = "messageSeqs"
_FORKED_ID = "forked-tool-result-"

# The harness opens each row this way. These types, most of a log, hold no seq but their own.
OPENING = re.compile(rb'\{"type":"([^"\\]*)","seq0?":(\d+),')
_SELF_CONTAINED = frozenset(
    b"assistant/chunk text-chunks reasoning-chunks tool-call-chunks assistant/attempt tool/call "
    b"turn/start turn/end step/start step/end request/header agent/inbox/spliced todo/write".split()
)
_BULKY = frozenset({b"assistant/message", b"tool/result", b"user/message"})


class _Message(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """A message row whose `data` passes through as bytes."""

    type: str
    seq: int
    time: msgspec.Raw
    data: msgspec.Raw
    source_event_seqs: list[int | tuple[int, int]] | None = None
    surface_op: str | None = None


_MESSAGES = msgspec.json.Decoder(_Message)


def row_seq(line: bytes) -> int:
    """The seq of a row's first event."""
    if opening := OPENING.match(line):
        return int(opening[2])
    event = json.loads(line)
    return int(event["seq" if "seq" in event else "seq0"])


def renumber_line(line: bytes, new_seq: NewSeq, version: int) -> bytes:
    """A row without its line ending, renumbered and with one. A packed run moves as a whole."""
    opening = OPENING.match(line)
    if opening and opening[1] in _SELF_CONTAINED:
        start, end = opening.span(2)
        return b"%s%d%s\n" % (line[:start], new_seq(int(opening[2])), line[end:])
    if opening and opening[1] in _BULKY and (version < 4 or _FORKED_ID.encode() not in line):
        try:
            row = _MESSAGES.decode(line)
        except msgspec.DecodeError:
            pass  # A replacement, or a lone surrogate.
        else:
            if row.source_event_seqs:
                row.source_event_seqs = [*map(new_seq, _flat(row.source_event_seqs, row.seq))]
            row.seq = new_seq(row.seq)
            return msgspec.json.encode(row) + b"\n"
    return encode_row(renumber_event(json.loads(line), new_seq, version))


def renumber_event(event: Event, new_seq: NewSeq, version: int) -> Event:
    """Renumber a decoded row in place, and return it. `sourceEventSeqs` comes out flat."""
    own = "seq" if "seq" in event else "seq0"
    seq, data = event[own], event.get("data")
    event_type = LEGACY_TYPES.get(event["type"]) or event["type"]
    event[own] = new_seq(seq)
    if "sourceEventSeqs" in event:
        event["sourceEventSeqs"] = [*map(new_seq, _flat(event["sourceEventSeqs"], seq))]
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


def _flat(cited: Any, seq: int) -> list[int]:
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
