"""Inverting a fit: the size at which a quantile of the duration reaches a budget."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.censored_fit import CensoredFit, Floats

# Wider than the usual 0.975: the jackknife over a few sessions then covers 95%, not 90%.
_TUNED_LEVEL = 0.9875
_LARGEST_LOG_SIZE = 60.0


@dataclass(frozen=True, slots=True)
class Curve:
    """A fitted quantile over the observed sizes, with its 95% band."""

    sizes: tuple[float, ...]
    ms: tuple[float, ...]
    low_ms: tuple[float, ...]
    high_ms: tuple[float, ...]


def slope(fit: CensoredFit, predictor: int = 0) -> Estimate:
    """Return the exponent of one predictor: duration grows as size to this power."""
    index = predictor + 1
    value = float(fit.estimate[index])
    margin = _multiplier(fit) * math.sqrt(fit.covariance[index, index])
    return Estimate(value, value - margin, value + margin)


def find_crossing(fit: CensoredFit, budget_ms: float, quantile: float) -> Estimate | None:
    """Invert a one-predictor fit, with Fieller's interval. None if that is unbounded."""
    if slope(fit).low <= 0:
        return None
    at_center = _at_center(quantile)
    covariance = _multiplier(fit) ** 2 * fit.covariance
    gap, exponent = at_center @ fit.estimate - math.log(budget_ms), fit.estimate[1]
    square = exponent**2 - covariance[1, 1]
    half_linear = gap * exponent - covariance[1] @ at_center
    constant = gap**2 - at_center @ covariance @ at_center
    root = math.sqrt(max(0.0, half_linear**2 - square * constant))
    offsets = (-gap / exponent, (-half_linear - root) / square, (-half_linear + root) / square)
    return Estimate(*(math.exp(min(fit.center[0] + x, _LARGEST_LOG_SIZE)) for x in offsets))


def no_slope(fit: CensoredFit) -> str:
    """Say why `find_crossing` found none."""
    return f"Cold preStep does not clearly grow with seq: the exponent is {slope(fit).text()}."


def outside_range(crossing: Estimate, sizes: Floats) -> str | None:
    """Object to an interval that rests on extrapolation."""
    if sizes.min() <= crossing.low and crossing.high <= sizes.max():
        return None
    return (
        "The crossing's interval reaches outside the sizes seen "
        f"({sizes.min():,.0f} to {sizes.max():,.0f} seq)."
    )


def held_out_shifts(fit: CensoredFit, budget_ms: float, quantile: float) -> Floats:
    """Return the factor by which leaving out each unit moves a one-predictor crossing."""
    estimates = np.vstack([fit.refits, fit.estimate])
    offsets = (math.log(budget_ms) - estimates @ _at_center(quantile)) / estimates[:, 1]
    return np.asarray(np.exp(offsets[:-1] - offsets[-1]))


def quantile_curve(fit: CensoredFit, quantile: float, smallest: float, largest: float) -> Curve:
    """Trace a one-predictor fit. The band meets a budget at the ends of Fieller's interval."""
    sizes = np.geomspace(smallest, largest, 40)
    points = np.tile(_at_center(quantile), (len(sizes), 1))
    points[:, 1] = np.log(sizes) - fit.center[0]
    log_ms = points @ fit.estimate
    margin = _multiplier(fit) * np.sqrt(np.einsum("ni,ij,nj->n", points, fit.covariance, points))
    lines = np.exp(np.clip([log_ms, log_ms - margin, log_ms + margin], -50, 50))
    return Curve(tuple(sizes.tolist()), *(tuple(line) for line in lines.tolist()))


def _at_center(quantile: float) -> Floats:
    """The weights that turn an estimate into the log quantile, at the first predictor's mean."""
    return np.array([1.0, 0.0, scipy.special.ndtri(quantile)])


def _multiplier(fit: CensoredFit) -> float:
    return float(scipy.special.stdtrit(len(fit.units) - 2, _TUNED_LEVEL))
