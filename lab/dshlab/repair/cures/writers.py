"""Which row follows which, in a log that several processes wrote.

No row names its writer. Where two branches could both go on with a row, both readings are followed
until later rows rule one out. Nothing is decided by what is merely likelier.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from dshlab.log.errors import EventError
from dshlab.log.rewriter import Event, decode_row
from dshlab.repair.renumbering import field_of
from dshlab.repair.results import NOT_STARTED, OUTCOME_UNKNOWN

_IN_A_STEP = ("assistant/", "tool/call", "tool/result", "step/end")
_IN_A_TURN = ("tool/", "request/", "llm/")
_CHUNK_RUN = "-chunks"
_MAX_READINGS = 64
_EITHER = "could belong to either of two processes that wrote at once"


class _Place(NamedTuple):
    """What a writer is in the middle of."""

    turn: Any = None
    step: Any = None
    open_ids: frozenset[str] = frozenset()  # Of queued prompts, and of calls with no result yet.
    is_closing: bool = False  # A process that loads a session closes its open turn in one go.


@dataclass(slots=True, eq=False)
class BranchRow:
    number: int  # In the file.
    seq: int
    next_seq: int
    time: int | None
    parent: "BranchRow | None"
    place: _Place
    turns: int  # Started up to here.
    # Numbers of rows up to this one, or -1. Work is all that a mere reload does not write.
    last_work: int
    last_message: int

    def ancestry(self) -> Iterator["BranchRow"]:
        row: BranchRow | None = self
        while row:
            yield row
            row = row.parent


_START = BranchRow(-1, -1, 0, None, None, _Place(), 0, -1, -1)


class _Reading(NamedTuple):
    leaves: tuple[BranchRow, ...] = ()
    conversation: int = 0  # A hash of which message follows which.


class Writers:
    """Raises EventError at a gap, or where a message could belong to either writer."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self.repeats: list[int] = []  # The seqs of rows that are stored twice.
        self._digests: dict[int, int] = {}  # Of the latest row at each seq.
        self._readings = [_Reading()]
        self._seq = self._unsure_from_seq = 0
        for number, line in enumerate(lines):
            self._add(number, line)

    def leaves(self) -> list[BranchRow]:
        """The last row of each branch, in file order."""
        if len({reading.conversation for reading in self._readings}) > 1:
            raise EventError(self._unsure_from_seq, _EITHER)
        return list(self._readings[0].leaves)

    def _add(self, number: int, line: bytes) -> None:
        event = decode_row(line) or {}
        seq = event.get("seq", event.get("seq0"))
        if type(seq) is not int or not isinstance(event.get("type"), str):
            raise EventError(self._seq, "is followed by a damaged row")
        self._seq = seq
        if len(self._readings) == 1:
            self._unsure_from_seq = seq
        is_awaited = any(leaf.next_seq == seq for leaf in self._readings[0].leaves)
        if not is_awaited and self._digests.get(seq) == hash(line):
            self.repeats.append(seq)
            return
        self._digests[seq] = hash(line)
        options = [
            (reading, parent)
            for reading in self._readings
            for parent in _parents(reading, seq, event)
        ]
        if len(options) > 1:
            options = [option for option in options if _fits(*option, event)] or options
        readings = [_extended(*option, number, event) for option in options]
        self._readings = _distinct(readings) if len(readings) > 1 else readings
        if len(self._readings) > _MAX_READINGS:
            raise EventError(self._unsure_from_seq, _EITHER)


def _parents(reading: _Reading, seq: int, event: Event) -> list[BranchRow]:
    """The rows that it could follow. The order counts only where no message depends on it."""
    if ends := [leaf for leaf in reversed(reading.leaves) if leaf.next_seq == seq]:
        return ends if _is_closer(event) else sorted(ends, key=lambda leaf: -leaf.last_work)
    earlier = (
        next((row for row in leaf.ancestry() if row.seq < seq), _START)
        for leaf in reversed(reading.leaves or [_START])
    )
    forks = [row for row in dict.fromkeys(earlier) if row.next_seq == seq]
    if not forks:
        raise EventError(seq, "follows no event: those before it are missing")
    # With a third writer, the row that came first at this seq may be the new branch.
    if len({row.last_message for row in forks}) > 1 and not _is_closer(event):
        raise EventError(seq, _EITHER)
    return forks


def _fits(reading: _Reading, parent: BranchRow, event: Event) -> bool:
    """False only for what the harness never writes after that row."""
    place, kind, data = parent.place, event["type"], event.get("data")
    if isinstance(event.get("surfaceOp"), dict):  # It may name the step of what it replaces.
        return True
    if place.is_closing and not _is_closer(event):
        return False
    used = _used_id(event)
    if used not in place.open_ids and any(used in row.place.open_ids for row in reading.leaves):
        return False
    named = field_of(data, "turn"), field_of(data, "step")
    if kind.startswith(_IN_A_STEP) or kind.endswith(_CHUNK_RUN):
        return named == (place.turn, place.step)
    if kind in ("step/start", "turn/end"):
        return (place.turn, place.step) == (named[0], None)
    if kind == "turn/start":
        return place.turn is None
    return place.turn is not None or not kind.startswith(_IN_A_TURN)


def _extended(reading: _Reading, parent: BranchRow, number: int, event: Event) -> _Reading:
    kind, data, is_work = event["type"], event.get("data"), not _is_closer(event)
    is_message = is_work and bool(
        "surfaceOp" in event
        or kind.startswith("assistant/")
        or kind.endswith(_CHUNK_RUN)
        or field_of(data, "inserted")
    )
    time = event.get("time", event.get("time0"))
    gaps = _listed(data, "dt") if "seq0" in event else []
    row = BranchRow(
        number,
        parent.next_seq,
        parent.next_seq + 1 + len(gaps),
        time if type(time) is int else None,
        None if parent is _START else parent,
        _place_after(parent.place, event),
        parent.turns + (kind == "turn/start"),
        number if is_work else parent.last_work,
        number if is_message else parent.last_message,
    )
    leaves = (*(leaf for leaf in reading.leaves if leaf is not parent), row)
    if is_message:
        return _Reading(leaves, hash((reading.conversation, parent.last_message)))
    return _Reading(leaves, reading.conversation)


def _place_after(place: _Place, event: Event) -> _Place:
    data = event.get("data")
    match event["type"]:
        case "turn/start":
            return _Place(field_of(data, "turn"), None, place.open_ids)
        case "turn/end":
            return _Place(None, None, place.open_ids)
        case "step/start":
            return place._replace(step=field_of(data, "step"))
        case "step/end":
            return place._replace(step=None)
        case "agent/inbox/spliced" | "assistant/message":
            parts = _listed(data, "inserted") + _listed(field_of(data, "message"), "content")
            ids = {str(name) for part in parts if (name := field_of(part, "id"))}
            return place._replace(open_ids=place.open_ids | ids)
        case "user/message" | "tool/result":
            open_ids = place.open_ids - {_used_id(event)}
            return place._replace(open_ids=open_ids, is_closing=_is_closer(event))
    return place


def _used_id(event: Event) -> str:
    data = event.get("data")
    if event["type"] == "tool/result":
        data = field_of(field_of(data, "message"), "source")
    return str(field_of(data, "id" if event["type"] == "user/message" else "callId", ""))


def _distinct(readings: list[_Reading]) -> list[_Reading]:
    """The first of those that hold the same conversation, and that can go on in the same ways."""
    kept: dict[object, _Reading] = {}
    for reading in readings:
        ends = sorted((row.next_seq, row.last_message, repr(row.place)) for row in reading.leaves)
        kept.setdefault((reading.conversation, *ends), reading)
    return list(kept.values())


def _listed(record: Any, key: str) -> list[Any]:
    return value if isinstance(value := field_of(record, key), list) else []


def _is_closer(event: Event) -> bool:
    """Whether it is one of the events that DSH writes when it only loads a session."""
    data = event.get("data")
    match event["type"]:
        case "turn/end":
            return bool(field_of(field_of(data, "reason"), "kind") == "interrupted")
        case "tool/result":
            code = field_of(field_of(data, "error"), "code")
            return code in (NOT_STARTED.code, OUTCOME_UNKNOWN.code)
    return event["type"] in ("step/end", "session/end-seed")
