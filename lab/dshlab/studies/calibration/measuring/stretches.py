"""Runs of consecutive steps that fill a context of a given size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice

import numpy as np

from dshlab.stats.censored_fit import Ints
from dshlab.studies.calibration.measuring.session_index import IndexedStep

# A context of one size can hold few messages or many, and a wait may follow their number. A
# threshold is measured on a stretch that is at least as crowded as this share of the session's.
_CROWDED_QUANTILE = 0.75


@dataclass(frozen=True, slots=True)
class Stretch:
    first: int
    steps: int
    nodes: int
    tokens: int
    length_seq: int


class Stretches:
    """The session's steps in a ring."""

    def __init__(self, steps: Sequence[IndexedStep], *, pruned: bool) -> None:
        self.pruned = pruned
        self._steps = steps
        prices = [step.prices(pruned=pruned) for step in steps]
        sizes = ([len(each) for each in prices], [sum(each) for each in prices])
        self._nodes, self._tokens, self._seq = (
            np.cumsum([0, *column]) for column in (*sizes, [step.length_seq for step in steps])
        )
        self._starts = np.arange(len(steps))

    def steps_from(self, first: int) -> Iterator[IndexedStep]:
        return chain(self._steps[first:], cycle(self._steps))

    def steps_of(self, stretch: Stretch) -> list[IndexedStep]:
        return list(islice(self.steps_from(stretch.first), stretch.steps))

    def crowded_nodes(self, tokens: int) -> int:
        nodes = self._between(self._nodes, self._ends(self._tokens, tokens))
        return int(np.quantile(nodes, _CROWDED_QUANTILE, method="higher"))

    def fullest(self, tokens: int, nodes: int, seq: int) -> Stretch:
        """The stretch that comes nearest to `nodes`, then to `tokens`, and passes no limit.

        If no step keeps to the limits, it is the smallest step.
        """
        limits = ((self._nodes, nodes), (self._tokens, tokens), (self._seq, seq))
        ends = np.min([self._ends(sums, max(0, limit)) for sums, limit in limits], axis=0)
        if (ends == self._starts).all():
            ends = self._starts + 1
            first = int(self._between(self._tokens, ends).argmin())
        else:
            held = [self._between(sums, ends) for sums in (self._tokens, self._nodes)]
            first = int(np.lexsort(held)[-1])
        sizes = (int(self._between(sums, ends)[first]) for sums, _ in limits)
        return Stretch(first, int(ends[first]) - first, *sizes)

    def _ends(self, sums: Ints, limit: int) -> Ints:
        """For each first step, the step before which a stretch must stop to keep to the limit."""
        laps, rest = np.divmod(sums[:-1] + limit, sums[-1])
        return np.asarray(laps * len(self._steps) + np.searchsorted(sums, rest, "right") - 1)

    def _between(self, sums: Ints, ends: Ints) -> Ints:
        laps, rest = np.divmod(ends, len(self._steps))
        return np.asarray(laps * sums[-1] + sums[rest] - sums[:-1])
