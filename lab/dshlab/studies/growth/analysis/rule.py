"""Whether a cost has grown by more than the budget: a t interval on the difference of two sizes."""

import math
from statistics import fmean
from typing import Literal

from scipy.special import stdtrit

from dshlab.studies.growth.analysis.costs import Added

Standing = Literal["within", "open", "over"]  # `open` means that more runs are needed.

# The chance that one look is wrong about a cost that grows by just the budget.
_FALSE_FAIL = 0.01
_FALSE_PASS = 0.1
_CPU_DRIFT = 0.15  # The same code can run this much slower in a process with a large heap.


def standing(base: Added, large: Added, budget_ms: float) -> Standing:
    if (
        min(large.ms) <= budget_ms
    ):  # Load only adds time, and a cost cannot grow by more than it is.
        return "within"
    stock = [cost.stock_ms for cost in (base, large) if cost.stock_ms]
    # Load stretches a fixed amount of work, but not a timer. The right clock is the steadier one.
    error_ms, freedom, rise_ms = min(
        _difference(base.ms, large.ms, stock), _difference(base.quiet_ms, large.quiet_ms, stock)
    )
    is_repeated = all(len(times) > 1 for times in (large.ms, *stock))
    limit_ms = max(budget_ms, _CPU_DRIFT * base.cpu_ms)
    if is_repeated and rise_ms - stdtrit(freedom, 1 - _FALSE_FAIL) * error_ms > limit_ms:
        return "over"
    high_ms = rise_ms + stdtrit(freedom, 1 - _FALSE_PASS) * error_ms
    # From one run, a small quiet time may be a timer's on a busy machine.
    is_checked = is_repeated or min(large.ms) - min(base.ms) <= budget_ms
    return "within" if is_checked and high_ms <= budget_ms else "open"


def _difference(
    base_ms: list[float], large_ms: list[float], stock: list[list[float]]
) -> tuple[float, int, float]:
    """The pooled standard error, its degrees of freedom, and the difference of the means."""
    groups = [base_ms, large_ms, *stock]
    freedom = sum(len(group) - 1 for group in groups)
    variance = sum((ms - fmean(group)) ** 2 for group in groups for ms in group) / freedom
    error_ms = math.sqrt(variance * sum(1 / len(group) for group in groups))
    return error_ms, freedom, fmean(large_ms) - fmean(base_ms)
