"""Where every event ends up once some are inserted and some are moved."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


class Placement(NamedTuple):
    before_seq: int
    moved_seq: int | None = None  # None for a new event.


class SeqMap:
    """Placements with the same `before_seq` keep their order. They must ascend by it."""

    def __init__(self, placements: Sequence[Placement]) -> None:
        moved_seqs = sorted(p.moved_seq for p in placements if p.moved_seq is not None)
        steps = Counter(placement.before_seq for placement in placements)
        steps.subtract(seq + 1 for seq in moved_seqs)
        self._points = sorted(steps)
        self._shifts = [0, *accumulate(steps[point] for point in self._points)]
        self.placed_seqs = [
            placement.before_seq + placed - bisect_right(moved_seqs, placement.before_seq - 1)
            for placed, placement in enumerate(placements)
        ]
        self.moved = {
            placement.moved_seq: seq
            for placement, seq in zip(placements, self.placed_seqs, strict=True)
            if placement.moved_seq is not None
        }

    def new_seq(self, seq: int) -> int:
        if seq in self.moved:
            return self.moved[seq]
        return seq + self._shifts[bisect_right(self._points, seq)]

    def new_cut(self, cut: int) -> int:
        """How many events a fork inherits, if it inherited `cut` before."""
        return cut + self._shifts[bisect_right(self._points, cut - 1)] - (cut - 1 in self.moved)
