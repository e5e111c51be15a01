"""The cold wait as a function of both seq and surface, for what a threshold would save."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy

from dshlab.stats.censored_fit import Flags, Floats
from dshlab.studies.calibration.records import NETWORK_PHASES, Shape, SweepRun

_TERMS: dict[str, Callable[[Shape], float]] = {
    "seq": lambda size: size.seq,
    "surface nodes": lambda size: size.nodes,
    "seq times surface nodes": lambda size: size.seq * size.nodes,
    "surface tokens": lambda size: size.surface_tokens,
    "seq times surface tokens": lambda size: size.seq * size.surface_tokens,
    "seq squared": lambda size: size.seq**2,
    "surface nodes squared": lambda size: size.nodes**2,
}
_MAX_TERMS = 2
_PASSES = 4  # For the set of timeouts that count to settle.
# A term must cut the sum of squared relative errors by this much: one error of 17%.
_PRICE_OF_A_TERM = 0.03
# Errors in runs shorter than this share of the budget count as if they were this long.
SMALL_SHARE = 0.15
NOISY_SCATTER = 0.15


@dataclass(frozen=True, slots=True)
class WaitModel:
    fixed_ms: float
    ms_a_unit: dict[str, float]  # For each term that the wait follows.

    def ms(self, size: Shape) -> float:
        return self.fixed_ms + sum(ms * _TERMS[term](size) for term, ms in self.ms_a_unit.items())

    def describe(self) -> str:
        return " and with ".join(self.ms_a_unit) or "neither seq nor surface"


def fitted_runs(runs: Sequence[SweepRun]) -> list[SweepRun]:
    """Those whose wait belongs to their recorded size."""
    return [run for run in runs if run.phase not in NETWORK_PHASES and not run.cold.compaction_ms]


def fit_waits(runs: Sequence[SweepRun], budget_ms: float) -> WaitModel:
    """The best sum of a fixed cost and at most two terms, none of them negative."""
    runs = fitted_runs(runs)
    best_cost, best = math.inf, WaitModel(0, {})
    if not runs:
        return best
    ms = np.array([run.net_ms for run in runs])
    returned = np.array([run.returned for run in runs])
    weights = 1 / np.maximum(ms, SMALL_SHARE * budget_ms)
    columns = {
        name: np.array([term(run.shape) for run in runs], dtype=np.float64)
        for name, term in _TERMS.items()
    }
    varying = [name for name, column in columns.items() if np.ptp(column) > 0]
    for count in range(_MAX_TERMS + 1):
        for names in combinations(varying, count):
            design = np.column_stack([np.ones(len(runs)), *(columns[name] for name in names)])
            factors, cost = _solve(design * weights[:, None], ms * weights, returned)
            cost += _PRICE_OF_A_TERM * count
            if cost < best_cost - 1e-9 and (factors[1:] > 0).all():
                slopes = dict(zip(names, factors[1:].tolist(), strict=True))
                best_cost, best = cost, WaitModel(float(factors[0]), slopes)
    return best


def _solve(design: Floats, target: Floats, returned: Flags) -> tuple[Floats, float]:
    """Least squares in which a timeout counts only while the fit lies below it."""
    scale = np.abs(design).max(axis=0)
    counted = np.ones(len(target), dtype=bool)
    for _ in range(_PASSES):
        factors = scipy.optimize.nnls((design / scale)[counted], target[counted])[0] / scale
        errors = design @ factors - target
        counted = returned | (errors <= 1e-9)
    return factors, float(errors[counted] @ errors[counted])


def scatter(runs: Sequence[SweepRun], budget_ms: float) -> float:
    """The standard deviation of log time between runs of one size that come near the budget."""
    logs_by_size = defaultdict(list)
    for run in fitted_runs(runs):
        if run.returned and run.net_ms > 2 * SMALL_SHARE * budget_ms:
            logs_by_size[run.shape].append(math.log(run.net_ms))
    freedom = sum(len(logs) - 1 for logs in logs_by_size.values())
    squares = sum(len(logs) * float(np.var(logs)) for logs in logs_by_size.values())
    return math.sqrt(squares / freedom) if freedom else 0.0
