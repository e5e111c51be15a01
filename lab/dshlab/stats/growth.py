"""How time grows with size: a power law for the exponent, a line for fixed and per-item cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dshlab.stats.bootstrap import Estimate, Floats, bootstrap
from dshlab.stats.censored_fit import Sample, fit_censored
from dshlab.stats.crossing import slope
from dshlab.stats.length import Length

_MIN_PROCESSES = 6


@dataclass(frozen=True, slots=True)
class Growth:
    exponent: Estimate
    fixed_ms: Estimate
    per_item_ms: Estimate
    residuals: list[float]  # Of the line at each size, as a fraction of the measured time.

    def predict_ms(self, size: float) -> float:
        return self.fixed_ms.value + self.per_item_ms.value * size


def fit_growth(sizes: Sequence[float], times_ms: Sequence[Sequence[float]]) -> Growth:
    """Fit per-size medians. `times_ms[i]` has one time per block at `sizes[i]`, which ascend."""
    size = np.asarray(sizes, dtype=float)

    def estimate(of_medians: Callable[[Floats], Floats]) -> Estimate:
        return bootstrap(lambda times: of_medians(np.median(times, axis=-1)), times_ms)

    fixed = estimate(lambda medians: _relative_line(size, medians)[..., 0])
    per_item = estimate(lambda medians: _relative_line(size, medians)[..., 1])
    return Growth(
        exponent=estimate(lambda medians: np.polyfit(np.log(size), np.log(medians), 1)[0]),
        fixed_ms=fixed,
        per_item_ms=per_item,
        residuals=(1 - (fixed.value + per_item.value * size) / np.median(times_ms, -1)).tolist(),
    )


def fit_exponents(
    sizes: Sequence[Sequence[float]], waits: Sequence[Length]
) -> list[Estimate] | None:
    """The power of each kind of size, from one wait a process. A timeout is a lower bound."""
    if len(waits) < _MIN_PROCESSES:
        return None
    fit = fit_censored(
        Sample(
            predictors=np.log(sizes),
            log_ms=np.log([wait.ms for wait in waits]),
            finished=np.array([not wait.censored for wait in waits]),
            unit=np.arange(len(waits)),
        )
    )
    return [slope(fit, kind) for kind in range(len(sizes[0]))] if fit else None


def _relative_line(sizes: Floats, times_ms: Floats) -> Floats:
    """Intercept and slope with the least relative error, for each column of `times_ms`."""
    terms = np.vander(sizes, 2, increasing=True) / times_ms.T[..., None]
    return np.asarray(np.linalg.pinv(terms) @ np.ones(len(sizes)))
