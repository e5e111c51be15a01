"""A log that two processes wrote at once: its rows form a tree, with a history for each leaf."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dshlab.log.errors import EventError
from dshlab.log.text import LogText
from dshlab.logwriter import Event, by_rows, decode_row
from dshlab.repair.cures import Cure
from dshlab.repair.cures.storage import CURED
from dshlab.repair.outcome import Change
from dshlab.repair.renumbering import field_of
from dshlab.repair.results import NOT_STARTED, OUTCOME_UNKNOWN

_NEEDS_A_TURN = ("assistant/", "tool/", "step/", "turn/end", "request/", "llm/")
_CHUNK_RUN = "-chunks"


@dataclass(slots=True, eq=False)
class _Row:
    number: int  # In the file.
    seq: int
    parent: "_Row | None"
    digest: int
    time: int | None
    in_turn: bool
    turns: int  # Started up to here.
    last_work: "_Row | None"  # This row, unless it is one that a mere reload writes.
    work_follows: bool = False


class BranchRows(NamedTuple):
    rows: set[int]  # By number in the file.
    from_seq: int  # Where it parts from the next history.
    own_turns: int
    last_time_ms: int | None


class RowTree:
    """Raises EventError at a gap, or where a row could belong to either writer."""

    def __init__(self, log: LogText) -> None:
        self._rows: list[_Row] = []
        self._repeats: list[int] = []  # The seqs of rows that are stored twice.
        self._leaves: dict[int, list[_Row]] = {}  # By the seq that would follow.
        self._latest: dict[int, _Row] = {}  # By seq.
        self._contested: set[int] = set()  # Seqs that were given to the likelier of two writers.
        for number, line in enumerate(log.lines()):
            self._add(number, line)
        self._is_torn = log.torn_tail is not None
        leaves = sorted((r for rows in self._leaves.values() for r in rows), key=lambda r: r.number)
        # One for each different body of work: of leaves that differ only in closers, the last.
        by_work = {leaf.last_work: leaf for leaf in leaves}
        kept = [
            leaf
            for work, leaf in by_work.items()
            if not (work.work_follows if work else len(by_work) > 1)
        ]
        paths = [_path_to(leaf) for leaf in sorted(kept, key=lambda leaf: -leaf.number)]
        self.histories = [_history(path, paths) for path in paths]  # The last one written is first.

    def cure(self, history: BranchRows) -> Cure:
        """Keep that history alone."""

        def edit(lines: Iterator[bytes]) -> Iterator[bytes]:
            return (line for number, line in enumerate(lines) if number in history.rows)

        return Cure(by_rows(edit), list(self._changes()))

    def _changes(self) -> Iterator[Change]:
        for history in self.histories[1:]:
            what = "Make a session of its own from the work that another process did from here."
            yield Change("split-branch", history.from_seq, what)
        kept = set().union(*(history.rows for history in self.histories))
        for row in self._rows:
            if row.number not in kept and (row.parent is None or row.parent.number in kept):
                what = (
                    "Set aside the end-seed or closing events that a second process wrote from "
                    "here. They hold no work."
                )
                yield Change("drop-branch", row.seq, what, sets_aside=True)
        for seq in self._repeats:
            yield Change("drop-repeated-row", seq, "Remove a row that is stored twice.")
        if self._is_torn:  # The diagnosis stopped at the break, and never saw the end.
            kind, what = CURED["torn-tail"]
            yield Change(kind, None, what)

    def _add(self, number: int, line: bytes) -> None:
        event = decode_row(line) or {}
        seq, event_type = event.get("seq", event.get("seq0")), event.get("type")
        if type(seq) is not int or not isinstance(event_type, str):
            raise EventError(
                self._rows[-1].seq if self._rows else 0, "is followed by a damaged row"
            )
        digest, twin = hash(line), self._latest.get(seq)
        parent: _Row | None
        if seq in self._contested:  # So the row that came first may have been this writer's.
            raise EventError(seq, "could belong to either of two processes that wrote at once")
        if seq in self._leaves:
            parent = self._take_leaf(seq, event_type, _is_closer(event))
        elif twin and twin.digest == digest:
            self._repeats.append(seq)
            return
        elif twin or (seq == 0 and not self._rows):
            parent = twin.parent if twin else None
        else:
            raise EventError(seq, "follows no event: those before it are missing")
        time = event.get("time", event.get("time0"))
        row = _Row(number, seq, parent, digest, time if type(time) is int else None, False, 0, None)
        if parent:
            row.in_turn, row.turns, row.last_work = parent.in_turn, parent.turns, parent.last_work
        if event_type in ("turn/start", "turn/end"):
            row.in_turn = event_type == "turn/start"
            row.turns += row.in_turn
        if not _is_closer(event):
            if row.last_work:
                row.last_work.work_follows = True
            row.last_work = row
        gaps = field_of(event.get("data"), "dt") if "seq0" in event else None
        self._leaves.setdefault(seq + 1 + len(gaps or ()), []).append(row)
        self._latest[seq] = row
        self._rows.append(row)

    def _take_leaf(self, seq: int, event_type: str, is_closer: bool) -> _Row:
        """When one branch passes the end of another, both could go on with the same seq."""
        leaves = self._leaves[seq]
        needs_turn = event_type.startswith(_NEEDS_A_TURN) or event_type.endswith(_CHUNK_RUN)

        def claim(leaf: _Row) -> tuple[bool, bool]:
            fits = leaf.in_turn if needs_turn else not (event_type == "turn/start" and leaf.in_turn)
            is_working = bool(leaf.last_work and not leaf.last_work.work_follows)
            return fits, is_working and not is_closer

        leaf = max(leaves, key=lambda leaf: (claim(leaf), leaf.number))
        leaves.remove(leaf)
        rivals = (rival for rival in leaves if rival.last_work != leaf.last_work)
        if not is_closer and claim(leaf) in map(claim, rivals):
            self._contested.add(seq)
        if not leaves:
            del self._leaves[seq]
        return leaf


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


def _path_to(leaf: _Row) -> list[_Row]:
    path = [leaf]
    while path[-1].parent:
        path.append(path[-1].parent)
    return path[::-1]


def _history(path: list[_Row], paths: list[list[_Row]]) -> BranchRows:
    shared = {row for other in paths if other is not path for row in other}
    first = next(row for row in path if row not in shared)
    turns = path[-1].turns - (first.parent.turns if first.parent else 0)
    return BranchRows({row.number for row in path}, first.seq, turns, path[-1].time)
