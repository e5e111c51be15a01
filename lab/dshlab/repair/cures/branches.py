"""A log that two processes wrote at once: its rows form a tree, with a history for each leaf."""

from collections.abc import Iterator
from typing import NamedTuple

from dshlab.log.rewriter import by_rows
from dshlab.log.text import LogText
from dshlab.repair.cures import Cure
from dshlab.repair.cures.storage import CURED
from dshlab.repair.cures.writers import BranchRow, Writers
from dshlab.repair.outcome import Change


class BranchRows(NamedTuple):
    rows: set[int]  # By number in the file.
    from_seq: int  # Where it parts from the next history.
    own_turns: int
    last_time_ms: int | None


class RowTree:
    """Raises EventError at a gap, or where a row could belong to either writer."""

    def __init__(self, log: LogText) -> None:
        writers = Writers(log.lines())
        leaves, self._repeats = writers.leaves(), writers.repeats
        self._is_torn = log.torn_tail is not None
        rows = {row for leaf in leaves for row in leaf.ancestry()}
        self._rows = sorted(rows, key=lambda row: row.number)
        followed = {r.parent.last_work for r in rows if r.parent and r.last_work == r.number}
        # One for each different body of work: of leaves that differ only in closers, the last.
        by_work = {leaf.last_work: leaf for leaf in leaves}
        kept = [leaf for work, leaf in by_work.items() if work not in followed]
        paths = [[*leaf.ancestry()][::-1] for leaf in sorted(kept, key=lambda leaf: -leaf.number)]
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


def _history(path: list[BranchRow], paths: list[list[BranchRow]]) -> BranchRows:
    shared = {row for other in paths if other is not path for row in other}
    first = next(row for row in path if row not in shared)
    turns = path[-1].turns - (first.parent.turns if first.parent else 0)
    return BranchRows({row.number for row in path}, first.seq, turns, path[-1].time)
