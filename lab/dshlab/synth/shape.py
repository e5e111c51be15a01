"""Distributions measured on 17 public v0 logs (credited in corpora/README.md)."""

from bisect import bisect
from random import Random

_PROBABILITIES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 1)
_TABLE_SIZE = 1024


class Distribution:
    """Draws by quantile table: `Random.random` is the one method that Python keeps stable."""

    def __init__(self, *quantiles: int) -> None:
        self._table = [_interpolate(quantiles, (n + 0.5) / _TABLE_SIZE) for n in range(_TABLE_SIZE)]
        self.mean = sum(self._table) / _TABLE_SIZE

    def draw(self, rng: Random) -> int:
        return self._table[int(rng.random() * _TABLE_SIZE)]


def _interpolate(quantiles: tuple[int, ...], probability: float) -> int:
    at = bisect(_PROBABILITIES, probability)
    low, high = _PROBABILITIES[at - 1 : at + 1]
    rise = (quantiles[at] - quantiles[at - 1]) * (probability - low) / (high - low)
    return round(quantiles[at - 1] + rise)


# The top quantile stands for the mean of the tail, not for the largest value seen.
RUN_DELTAS = Distribution(1, 5, 10, 17, 36, 60, 95, 150, 1_900)
STEP_DELTAS = Distribution(8, 18, 62, 191, 705, 1_747, 3_153, 4_390, 12_000)
DELTA_CHARACTERS = Distribution(1, 1, 1, 2, 3, 6, 9, 11, 14)
DELTA_GAP_MS = Distribution(0, 0, 0, 0, 1, 22, 30, 108, 400)
STEPS_IN_TURN = Distribution(1, 1, 1, 3, 9, 13, 28, 37, 49)
CALLS_IN_STEP = Distribution(1, 1, 1, 1, 1, 2, 4, 4, 8)
# Text is drawn in deltas. A stored result repeats its text in `meta`, which is left out here.
RESULT_DELTAS = Distribution(2, 10, 25, 110, 550, 1_900, 5_000, 9_000, 14_000)
PROMPT_DELTAS = Distribution(2, 6, 15, 60, 200, 600, 1_500, 2_000, 3_000)

USUAL_STEP_DELTAS = 780
NODES_PER_STEP = 2.3
NODES_PER_RESTART = 100
