"""Which size a cost follows."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from dshlab.studies.growth.records import SessionSize

Law = Literal["constant", "seq", "surface", "both", "quadratic"]

_SPLIT = 5
_NOISE_SHARE = 0.1  # Of the whole rise. Smaller figures are not trusted in proportion.
_TIE = 0.05  # Of the whole rise: about the noise of single runs.
# Each takes seq and surface as shares of the largest size.
MEASURES: dict[str, Callable[[float, float], float]] = {
    "seq": lambda seq, surface: seq,
    "surface nodes": lambda seq, surface: surface,
    "seq times surface": lambda seq, surface: seq * surface,
    "seq plus surface": lambda seq, surface: (seq + surface) / 2,
}
_SHAPES: list[tuple[Law, str, int]] = [  # With the power of the measure.
    ("seq", "seq", 1),
    ("surface", "surface nodes", 1),
    ("both", "seq times surface", 1),
    ("both", "seq plus surface", 1),
    ("quadratic", "seq", 2),
    ("quadratic", "surface nodes", 2),
]


class Misfit(NamedTuple):
    error: float  # As a share of the rise.
    law: Law
    measure: str


def telling_sizes(size: SessionSize) -> list[SessionSize]:
    """Beside a costly size, the first tells the laws apart. The rest confirm."""
    seq, nodes = size
    return [
        SessionSize(seq // _SPLIT, nodes),
        SessionSize(seq, nodes // _SPLIT),
        SessionSize(seq // 2, nodes // 2),
    ]


def near_tie(ms_by_size: Mapping[SessionSize, float]) -> Law | None:
    """Another law that fits almost as well as the best."""
    best, *others = misfits(ms_by_size)
    near = (each.law for each in others if each.error - best.error < _TIE)
    return next((law for law in near if law != best.law), None)


def misfits(ms_by_size: Mapping[SessionSize, float]) -> list[Misfit]:
    """Each shape's error, with a fixed cost added. The best comes first."""
    largest, ms = max(ms_by_size), np.array(list(ms_by_size.values()))
    rise_ms = np.ptp(ms)
    weights = 1 / (ms - ms.min() + _NOISE_SHARE * rise_ms)
    scale = np.sqrt(weights / weights.sum())
    errors = []
    for law, measure, power in _SHAPES:
        shares = [MEASURES[measure](*np.divide(size, largest)) for size in ms_by_size]
        terms = np.array([(1, share**power) for share in shares])
        fit = lsq_linear(terms * scale[:, None], ms * scale, bounds=([-np.inf, 0], np.inf))
        errors.append(Misfit(float(np.linalg.norm(fit.fun) / rise_ms), law, measure))
    return sorted(errors)
