"""Whether a cost has grown by more than the budget, on a machine that may be busy.

Load only adds time, so a cost is its fastest run. It stretches a fixed amount of work, but not a
timer, so a difference is checked in quiet time too.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from dshlab.studies.growth.analysis.costs import Added

Standing = Literal["within", "over", "open"]

ENOUGH_RUNS = 3
_ENOUGH_RUNS_IF_FAR_OVER = 2
_FAR_OVER = 1.5  # Budgets.
_DWARFS = 2  # No load that is left after correction doubles a time.
_CPU_DRIFT = 0.15  # The same code can run this much slower in a process with a large heap.
_MOST_STRETCH = 2  # A timer looks shorter in quiet time. This much of that is undone.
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


def standing(smaller: Sequence[Added], large: Added, budget_ms: float) -> Standing:
    """`large` against the first of the smaller sizes. `open` means that more runs are needed."""
    base = smaller[0]
    wall, quiet = rise(base.ms, large.ms), rise(base.quiet_ms, large.quiet_ms)
    runs = min(len(base.ms), len(large.ms))
    if large.changes_stock:
        runs = min(runs, large.stock_runs) if base.stock_runs else 0
    dwarfs = large.quiet_ms[0] > _DWARFS * base.quiet_ms[:ENOUGH_RUNS][-1]
    by_quiet_time = not dwarfs and _is_fixed_work(smaller)
    judged = quiet if by_quiet_time else wall
    stretch = min(large.slowdown, _MOST_STRETCH) if by_quiet_time else 1
    doubt_ms = judged.base_spread_ms if runs < ENOUGH_RUNS else 0
    if (judged.ms + doubt_ms) * stretch <= budget_ms:
        return "within"

    is_steady = wall.spread_ms < _STEADY * wall.ms and not large.spared_ms
    own_rise_ms = (wall.sure_ms if is_steady else quiet.ms) - large.caused_ms
    if runs >= _ENOUGH_RUNS_IF_FAR_OVER and dwarfs and own_rise_ms > _FAR_OVER * budget_ms:
        return "over"
    if runs < ENOUGH_RUNS:
        return "open"
    if dwarfs and not large.spared_ms:
        return "over"
    limit_ms = max(budget_ms, _CPU_DRIFT * base.cpu_ms) + _CPU_DRIFT * large.spared_ms
    if judged.sure_ms > limit_ms and (is_steady or quiet.sure_ms > limit_ms):
        return "over"
    return "within" if wall.sure_ms <= budget_ms and quiet.ms <= budget_ms else "open"


def _is_fixed_work(costs: Sequence[Added]) -> bool:
    """It shows itself on a busy machine: load moves its time, but not its quiet time."""
    ms = [one for cost in costs for one in cost.ms]
    quiet_ms = [one for cost in costs for one in cost.quiet_ms]
    return max(ms) - min(ms) > 2 * (max(quiet_ms) - min(quiet_ms)) + _JITTER * min(ms)
