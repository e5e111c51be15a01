"""Whether a cost has grown by more than the budget, on a machine that may be busy.

Load only adds time, so a cost is its fastest run. It stretches a fixed amount of work, but not a
timer, so a difference is checked in quiet time too.
"""

from typing import Literal, NamedTuple

from dshlab.studies.growth.analysis.costs import Added

Standing = Literal["within", "over", "open"]

ENOUGH_RUNS = 3
_ENOUGH_RUNS_IF_FAR_OVER = 2
_FAR_OVER = 1.5  # Budgets.
_DWARFS = 2  # No load that is left after correction doubles a time.
_CPU_DRIFT = 0.15  # The same code can run this much slower in a process with a large heap.
_JITTER = 0.05  # Of a time. Even a timer varies this much.
_STEADY = 0.15  # Runs that differ by less than this share of the growth were not moved by load.


class Rise(NamedTuple):
    ms: float
    base_spread_ms: float
    spread_ms: float  # At both sizes together.

    @property
    def sure_ms(self) -> float:
        return self.ms - self.spread_ms


def rise(base_ms: list[float], large_ms: list[float]) -> Rise:
    base, large = (times[:ENOUGH_RUNS][-1] - times[0] for times in (base_ms, large_ms))
    return Rise(large_ms[0] - base_ms[0], base, base + large)


def standing(base: Added, large: Added, budget_ms: float) -> Standing:
    """`open` means that more runs are needed."""
    wall, quiet = rise(base.ms, large.ms), rise(base.quiet_ms, large.quiet_ms)
    if wall.ms + wall.base_spread_ms <= budget_ms:
        return "within"
    # A fixed amount of work shows itself: load moves its time, but not its quiet time.
    is_work = wall.base_spread_ms > 2 * quiet.base_spread_ms + _JITTER * base.ms[0]
    if is_work and (quiet.ms + quiet.base_spread_ms) * large.slowdown <= budget_ms:
        return "within"
    runs = min(len(base.ms), len(large.ms))
    if large.changes_stock:
        runs = min(runs, large.stock_runs) if base.stock_runs else 0
    dwarfs = large.quiet_ms[0] > _DWARFS * base.quiet_ms[:ENOUGH_RUNS][-1]
    is_steady = wall.spread_ms < _STEADY * wall.ms
    sure_ms = wall.sure_ms if is_steady and not large.spared_ms else quiet.ms
    is_far_over = dwarfs and sure_ms - large.caused_ms > _FAR_OVER * budget_ms
    if runs >= _ENOUGH_RUNS_IF_FAR_OVER and is_far_over:
        return "over"
    if runs < ENOUGH_RUNS:
        return "open"
    if wall.ms <= budget_ms:
        return "within"
    if dwarfs and not large.spared_ms:
        return "over"
    limit_ms = max(budget_ms, _CPU_DRIFT * base.cpu_ms) + _CPU_DRIFT * large.spared_ms
    if wall.sure_ms > limit_ms and (is_steady or quiet.sure_ms > limit_ms):
        return "over"
    return "within" if wall.sure_ms <= budget_ms and quiet.ms <= budget_ms else "open"
