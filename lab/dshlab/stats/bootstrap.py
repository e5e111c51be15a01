"""Intervals over blocks, the unit that an experiment repeats: a bootstrap, or a plain range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dshlab.text import count, number, rounded

Floats = NDArray[np.float64]

RESAMPLES = 9_999
SEED = 0
# A bootstrap of fewer blocks cannot reach 95%, so those get the range that was seen.
MIN_BLOCKS_FOR_INTERVAL = 8
_MIN_BLOCKS_FOR_TYPICAL = 5
LEAST_DIFFERENCE = 5.0  # In ms or MiB. Runs can agree by luck, so no smaller one is claimed.


def spread_name(blocks: int | None) -> str:
    """What to call the two ends of an estimate made from so many blocks."""
    if blocks is None or blocks >= MIN_BLOCKS_FOR_INTERVAL:
        return "95% interval"
    return f"range of {count(blocks, 'run')}"


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value with its 95% interval or, from few blocks, their range."""

    value: float
    low: float
    high: float
    blocks: int | None = field(default=None, kw_only=True)  # None if the interval is a model's.

    @property
    def spread(self) -> str:
        return spread_name(self.blocks)

    @property
    def digits(self) -> int:
        """How many are worth showing: a third only where the ends agree to within a tenth."""
        return 3 if self.high - self.low < abs(self.value) / 10 else 2

    def includes(self, value: float) -> bool:
        return self.low <= value <= self.high

    def text(self, scale: float = 1, unit: str = "") -> str:
        parts = (self.value, self.low, self.high)
        value, low, high = (number(rounded(scale * part, self.digits)) for part in parts)
        return f"{value}{unit} ({low} to {high})"


def resampled_indices(size: int, stream: int = 0) -> NDArray[np.int64]:
    """One row of indices per resample. Independent samples take different streams."""
    return np.random.default_rng([SEED, stream]).integers(size, size=(RESAMPLES, size))


def percentile_interval(value: float, resampled: Floats) -> Estimate:
    low, high = np.quantile(resampled, [0.025, 0.975], method="inverted_cdf")
    return Estimate(float(value), float(low), float(high))


def bootstrap(statistic: Callable[..., Floats], *by_block: ArrayLike) -> Estimate:
    """Resample the arrays together along their last axis, which `statistic` must reduce."""
    arrays = [np.asarray(values, dtype=float) for values in by_block]
    value, blocks = float(statistic(*arrays)), arrays[0].shape[-1]
    if blocks < MIN_BLOCKS_FOR_INTERVAL:
        each = statistic(*(values[..., None] for values in arrays))
        low, high = min(value, float(each.min())), max(value, float(each.max()))
        return Estimate(value, low, high, blocks=blocks)
    picks = resampled_indices(blocks)
    resampled = statistic(*(values[..., picks] for values in arrays))
    return replace(percentile_interval(value, resampled), blocks=blocks)


def median(values: Sequence[float] | Floats) -> Estimate:
    return bootstrap(lambda sample: np.median(sample, axis=-1), values)


def median_ratio(top: Sequence[float], bottom: Sequence[float]) -> Estimate:
    """The median of the per-block ratios."""
    return median(np.divide(top, bottom))


def least_difference(baseline: float, share: float, floor: float = LEAST_DIFFERENCE) -> float:
    """A difference from `baseline` is claimed only if its whole interval lies beyond this."""
    return max(floor, share * baseline)


def noise_of(differences: Sequence[float]) -> float:
    """How far two runs of the same thing lie apart: typically or, from under five, at most.

    A range that lies wholly beyond this arises by chance about once in a hundred times.
    """
    sizes = np.abs(differences)
    return float(
        np.median(sizes) if len(sizes) >= _MIN_BLOCKS_FOR_TYPICAL else sizes.max(initial=0)
    )
