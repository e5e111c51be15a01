"""Percentile bootstrap intervals over blocks, the unit that an experiment repeats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dshlab.text import number

Floats = NDArray[np.float64]

RESAMPLES = 9_999
SEED = 0


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def includes(self, value: float) -> bool:
        return self.low <= value <= self.high

    def text(self, scale: float = 1, unit: str = "") -> str:
        value, low, high = (number(scale * part) for part in (self.value, self.low, self.high))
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
    picks = resampled_indices(arrays[0].shape[-1])
    resampled = statistic(*(values[..., picks] for values in arrays))
    return percentile_interval(float(statistic(*arrays)), resampled)


def median(values: Sequence[float] | Floats) -> Estimate:
    return bootstrap(lambda sample: np.median(sample, axis=-1), values)


def median_ratio(top: Sequence[float], bottom: Sequence[float]) -> Estimate:
    """The median of the per-block ratios."""
    return median(np.divide(top, bottom))
