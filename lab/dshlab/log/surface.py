"""The surface: the ordered list of events that the model sees."""

from collections.abc import Iterator

from dshlab.log.errors import EventError
from dshlab.log.events import Replace


class Surface:
    """The seqs of the nodes. A replacement costs only as much as the nodes that it removes."""

    def __init__(self) -> None:
        self._slots: list[int] = []  # A replacement takes the first slot of its range.
        self._next_live_slot: dict[int, int] = {}  # Where dead slots follow a live one.
        self._slot_of: dict[int, int] = {}
        self._indexed = 0
        self._dead = 0
        self.append = self._slots.append

    def __len__(self) -> int:
        return len(self._slots) - self._dead

    def __iter__(self) -> Iterator[int]:
        return self._walk(0, len(self._slots) - 1)

    def __contains__(self, seq: object) -> bool:
        return seq in self._index()

    def span(self, first: object, last: object) -> Iterator[int]:
        """The nodes from `first` to `last`; none if those are not a range of the surface."""
        if first not in self or last not in self:
            return iter(())
        return self._walk(self._slot_of[first], self._slot_of[last])  # type: ignore[index]

    def replace(self, replace: Replace, seq: int) -> list[int]:
        """Put `seq` in place of a range, and return the nodes that it removes."""
        first, last = _ends(replace)
        removed = list(self.span(first, last))
        if not removed:
            raise _not_a_range(replace, seq)
        start, end = self._slot_of[removed[0]], self._slot_of[removed[-1]]
        self._next_live_slot[start] = self._next_live_slot.get(end, end + 1)
        for node in removed:
            del self._slot_of[node]
        self._slots[start], self._slot_of[seq] = seq, start
        self._dead += len(removed) - 1
        return removed

    def _index(self) -> dict[int, int]:
        """Built late, so that appending stays as fast as it is for a list."""
        start, self._indexed = self._indexed, len(self._slots)
        self._slot_of.update(zip(self._slots[start:], range(start, self._indexed), strict=True))
        return self._slot_of

    def _walk(self, slot: int, end: int) -> Iterator[int]:
        while slot <= end:
            yield self._slots[slot]
            slot = self._next_live_slot.get(slot, slot + 1)


def replaced_slice(seqs: list[int], replace: Replace, seq: int) -> slice:
    """Where a replacement goes. The range is positional: `seqs` is unsorted after a compaction."""
    first, last = _ends(replace)
    try:
        start = seqs.index(first)  # type: ignore[arg-type]
        return slice(start, seqs.index(last, start) + 1)  # type: ignore[arg-type]
    except ValueError:
        raise _not_a_range(replace, seq) from None


def _ends(replace: Replace) -> tuple[int | None, int | None]:
    first = replace.start if replace.start_seq is None else replace.start_seq
    return first, replace.end if replace.end_seq is None else replace.end_seq


def _not_a_range(replace: Replace, seq: int) -> EventError:
    first, last = _ends(replace)
    return EventError(seq, f"replaces seqs {first} to {last}, which are not a range of the surface")
