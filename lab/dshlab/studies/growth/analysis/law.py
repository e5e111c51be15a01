"""Which size a cost follows."""

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
from scipy.optimize import lsq_linear

from dshlab.studies.growth.records import SessionSize

Law = Literal["constant", "seq", "surface", "both", "quadratic"]

_SPLIT = 5
_NOISE_SHARE = 0.1  # Of the whole rise. Smaller figures are not trusted in proportion.
_TIE = 0.05  # Of the whole rise: about the noise of single runs.
# Each shape takes seq and surface as shares of the largest size.
_SHAPES: list[tuple[Law, Callable[[float, float], float]]] = [
    ("seq", lambda seq, surface: seq),
    ("surface", lambda seq, surface: surface),
    ("both", lambda seq, surface: seq * surface),
    ("both", lambda seq, surface: seq + surface),
    ("quadratic", lambda seq, surface: seq**2),
    ("quadratic", lambda seq, surface: surface**2),
]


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
    (least, best), *others = misfits(ms_by_size)
    return next((law for error, law in others if law != best and error - least < _TIE), None)


def misfits(ms_by_size: Mapping[SessionSize, float]) -> list[tuple[float, Law]]:
    """Each shape's error as a share of the rise, with a fixed cost added. The best comes first."""
    largest, ms = max(ms_by_size), np.array(list(ms_by_size.values()))
    rise_ms = np.ptp(ms)
    weights = 1 / (ms - ms.min() + _NOISE_SHARE * rise_ms)
    scale = np.sqrt(weights / weights.sum())
    errors = []
    for law, shape in _SHAPES:
        terms = np.array([(1, shape(*np.divide(size, largest))) for size in ms_by_size])
        fit = lsq_linear(terms * scale[:, None], ms * scale, bounds=([-np.inf, 0], np.inf))
        errors.append((float(np.linalg.norm(fit.fun) / rise_ms), law))
    return sorted(errors)
