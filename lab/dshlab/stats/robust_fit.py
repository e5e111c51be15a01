"""Slopes within sessions, which a few very slow observations cannot drag, and their errors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dshlab.stats.bootstrap import Floats

_HUBER_MEDIANS = 2.0  # Huber's usual 1.345 standard deviations, in median absolute residuals.
_ROUNDS = 12


@dataclass(frozen=True, slots=True)
class RobustFit:
    slopes: Floats
    residuals: Floats


def fit_within(x: Floats, y: Floats, unit: NDArray[np.int64]) -> RobustFit:
    """Huber's regression of `y` on the columns of `x`, with a level of its own for each unit."""
    unit = np.unique(unit, return_inverse=True)[1]
    columns, weights = np.vstack([x.T, y]), np.ones(len(y))
    for _ in range(_ROUNDS):
        sums = np.array([np.bincount(unit, weights * column) for column in columns])
        centred = columns - (sums / np.bincount(unit, weights))[:, unit]
        products = (centred * weights) @ centred.T
        slopes = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=None)[0]
        residuals = centred[-1] - slopes @ centred[:-1]
        bend = max(_HUBER_MEDIANS * float(np.median(np.abs(residuals))), 1e-9)
        weights = bend / np.maximum(np.abs(residuals), bend)
    return RobustFit(slopes, residuals)


def jackknife_error(whole: float, without_each: Floats) -> float:
    """The standard error of an estimate, from its values with each unit left out."""
    units = len(without_each)
    return float(np.sqrt((units - 1) / units * np.sum((without_each - whole) ** 2)))
