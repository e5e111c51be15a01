"""The surface: the ordered list of events that the model sees."""

from bisect import bisect_left
from collections.abc import Iterator

from dshlab.log.errors import EventError
from dshlab.log.events import Replace


class Surface:
    """The seqs of the nodes, which must be appended in rising order.

    Compaction unsorts them, but their places stay sorted and can be bisected: a node's place is
    its seq, or for a replacement the place of the first node that it removed.
    """

    def __init__(self) -> None:
        self._nodes: list[int] = []
        self._places: list[int] = []  # Filled late, so that appending is as fast as for a list.
        self._place_of_replacement: dict[int, int] = {}
        self.append = self._nodes.append

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._nodes)

    def __contains__(self, seq: object) -> bool:
        return self._position(seq) is not None

    def span(self, first: object, last: object) -> Iterator[int]:
        """The nodes from `first` to `last`; none if those are not a range of the surface."""
        return map(self._nodes.__getitem__, self._positions(first, last))

    def replace(self, replace: Replace, seq: int) -> list[int]:
        """Put `seq` in place of a range, and return the nodes that it removes."""
        if not (span := self._positions(*_ends(replace))):
            raise _not_a_range(replace, seq)
        removed = self._nodes[span.start : span.stop]
        self._nodes[span.start : span.stop] = [seq]
        self._place_of_replacement[seq] = self._places[span.start]
        del self._places[span.start + 1 : span.stop]
        return removed

    def _positions(self, first: object, last: object) -> range:
        start, end = self._position(first), self._position(last)
        return range(0) if start is None or end is None else range(start, end + 1)

    def _position(self, seq: object) -> int | None:
        if not isinstance(seq, int):
            return None
        self._places += self._nodes[len(self._places) :]
        at = bisect_left(self._places, self._place_of_replacement.get(seq, seq))
        return at if self._nodes[at : at + 1] == [seq] else None


def _ends(replace: Replace) -> tuple[int | None, int | None]:
    first = replace.start if replace.start_seq is None else replace.start_seq
    return first, replace.end if replace.end_seq is None else replace.end_seq


def _not_a_range(replace: Replace, seq: int) -> EventError:
    first, last = _ends(replace)
    return EventError(seq, f"replaces seqs {first} to {last}, which are not a range of the surface")
