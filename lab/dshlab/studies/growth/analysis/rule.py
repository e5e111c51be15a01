"""Whether a cost has grown by more than the budget: a t interval on the difference of two sizes."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from scipy.special import stdtrit

from dshlab.recorder.trace import WaitKind
from dshlab.studies.growth.analysis.costs import WAITS, Added, WaitName, allowed_ms

Standing = Literal["within", "open", "over"]  # `open` means that more runs are needed.

# The chance that one look is wrong about a cost that grows by just the budget.
_FALSE_FAIL = 0.01
_FALSE_PASS = 0.1
_RUNS_FOR_RANKS = 3  # So many lie above as many others by chance once in 20 times.


class _Rise(NamedTuple):
    ms: float
    error_ms: float  # The standard error.
    freedom: int

    def quantile_ms(self, chance: float) -> float:
        return self.ms + float(stdtrit(self.freedom, chance)) * self.error_ms


def standing(base: Added, large: Added, budget_ms: float) -> Standing:
    """`base` needs at least two runs."""
    if min(large.ms) <= budget_ms:  # Load only adds time, and no cost has grown by more than it is.
        return "within"
    # One run that load has stretched widens the interval, but leaves the order of the runs clear.
    is_apart = has_doubled(base, large) and min(large.ms) - max(base.ms) > budget_ms
    if is_apart and min(len(base.ms), len(large.ms)) >= _RUNS_FOR_RANKS and not large.changes_ms:
        return "over"
    stock = [cost.stock_ms for cost in (base, large) if cost.stock_ms]
    wall, quiet = _rise(base.ms, large.ms, stock), _rise(base.quiet_ms, large.quiet_ms, stock)
    is_repeated = all(len(times) > 1 for times in (large.ms, *stock))
    # Load stretches a fixed amount of work, but not a timer, so the steadier clock is right.
    steadier = min(wall, quiet, key=lambda rise: rise.error_ms)
    rises = [steadier] if is_repeated and not has_doubled(base, large) else [wall, steadier]
    low_ms = max(rise.quantile_ms(_FALSE_FAIL) for rise in rises)
    if is_repeated and min(low_ms, wall.ms) > budget_ms:
        return "over"
    high_ms = max(rise.quantile_ms(1 - _FALSE_PASS) for rise in rises)
    return "within" if high_ms <= budget_ms else "open"


def standing_of_wait(
    base: Callable[[Sequence[WaitKind]], Added],
    large: Callable[[Sequence[WaitKind]], Added],
    wait: WaitName,
    budget_ms: float,
) -> Standing:
    """A timer's work lands in whichever wait is under way, so their sum must grow too."""
    limit_ms = allowed_ms(budget_ms, wait, base(WAITS[wait]))
    both = (WAITS[wait], sum(WAITS.values(), ()))
    standings = (standing(base(kinds), large(kinds), limit_ms) for kinds in both)
    return min(standings, key=get_args(Standing).index)


def has_doubled(base: Added, large: Added) -> bool:
    """By both clocks, so load does not explain it."""
    return min(large.ms) > 2 * max(base.ms) and min(large.quiet_ms) > 2 * max(base.quiet_ms)


def _rise(base_ms: list[float], large_ms: list[float], stock: Sequence[list[float]]) -> _Rise:
    """Stock's times have been subtracted from the others, so their noise counts too."""
    groups = [base_ms, large_ms, *stock]
    freedom = sum(len(group) - 1 for group in groups)
    variance = sum((ms - fmean(group)) ** 2 for group in groups for ms in group) / freedom
    error_ms = math.sqrt(variance * sum(1 / len(group) for group in groups))
    return _Rise(fmean(large_ms) - fmean(base_ms), error_ms, freedom)
