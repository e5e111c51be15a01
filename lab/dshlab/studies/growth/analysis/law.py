"""Which size a cost follows."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Literal

from dshlab.studies.growth.records import SessionSize

Law = Literal["constant", "seq", "surface", "both", "quadratic"]

_SPLIT = 5
_NOISE_SHARE = 0.1  # Of the whole rise. Smaller figures are not trusted in proportion.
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


def misfits(ms_by_size: Mapping[SessionSize, float]) -> list[tuple[float, Law]]:
    """Each shape's error as a share of the rise, with a fixed cost added. The best comes first."""
    largest, costs = max(ms_by_size), list(ms_by_size.values())
    rise_ms = max(costs) - min(costs)
    weights = [1 / (ms - min(costs) + _NOISE_SHARE * rise_ms) for ms in costs]
    errors = []
    for law, shape in _SHAPES:
        xs = [
            shape(s.seq / largest.seq, s.surface_nodes / largest.surface_nodes) for s in ms_by_size
        ]
        mean_x, mean_ms = fmean(xs, weights), fmean(costs, weights)
        pairs = [(x - mean_x, ms - mean_ms) for x, ms in zip(xs, costs, strict=True)]
        slope = fmean([x * ms for x, ms in pairs], weights) / fmean(
            [x * x for x, _ in pairs], weights
        )
        error_ms = fmean([(ms - max(0, slope) * x) ** 2 for x, ms in pairs], weights) ** 0.5
        errors.append((error_ms / rise_ms, law))
    return sorted(errors)
