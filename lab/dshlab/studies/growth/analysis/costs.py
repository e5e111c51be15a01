"""What the plugin adds at one size: its shares of the waits, and what it changes in stock's."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from dshlab.recorder.attribution import UNATTRIBUTED
from dshlab.recorder.trace import PluginTime, WaitKind
from dshlab.studies.growth.records import GrowthRun, SessionSize

WaitName = Literal["boot", "first-turn", "later-turn", "long-turn"]
WAITS: dict[WaitName, tuple[WaitKind, ...]] = {
    "boot": ("boot",),
    "first-turn": ("open", "cold"),  # Work can move between the two, and the user waits for both.
    "later-turn": ("warm",),
    "long-turn": ("long",),
}
AFTER_THE_REQUEST = "after the request"
# All of stock's time at a large size varies by more than a budget, so only the parts that have
# clearly changed are counted.
_CLEAR_RATIO = 1.5
_CLEAR_MS = 25
_LONG_TURN_NOISE = 0.2  # A constant cost is paid at every step, and so is its noise.

_Parts = dict[tuple[WaitKind, str], float]


class Added(NamedTuple):
    ms: list[float]  # In each run with the plugin.
    quiet_ms: list[float]
    stock_ms: list[float]  # The changed parts of stock's work, in each run without the plugin.
    changes_ms: _Parts  # How much longer each of those takes with the plugin.


def completed(runs: Sequence[GrowthRun], size: SessionSize, with_plugin: bool) -> list[GrowthRun]:
    arm = (run for run in runs if (run.size, run.with_plugin) == (size, with_plugin))
    return [run for run in arm if run.outcome == "completed"]


def own_shares(run: GrowthRun, kinds: Sequence[WaitKind]) -> list[PluginTime]:
    return [share for wait in run.trace.waits if wait.kind in kinds for share in wait.foreign]


def own_ms(*shares: PluginTime) -> float:
    """An import is as long at any size, and its noise could hide the rest of the boot."""
    return sum(share.charged_ms - share.import_ms for share in shares)


def one_time_ms(run: GrowthRun) -> float:
    """How much more the plugin took in the warm-up, when it had no stored data yet."""
    if run.warm_up is None:
        return 0
    shares = [share for wait in run.warm_up.waits for share in wait.foreign]
    later = own_shares(run, [wait.kind for wait in run.warm_up.waits])
    return _own_quiet_ms(shares) - _own_quiet_ms(later)


def _own_quiet_ms(shares: Sequence[PluginTime]) -> float:
    return sum(s.quiet_ms * own_ms(s) / s.charged_ms for s in shares if own_ms(s) > 0)


def long_steps(runs: Sequence[GrowthRun]) -> list[int]:
    return [wait.steps for run in runs if (wait := run.trace.wait("long"))]


def added(runs: Sequence[GrowthRun], size: SessionSize, kinds: Sequence[WaitKind]) -> Added:
    mine = completed(runs, size, True)
    parts_with = [_stock_parts(run, kinds) for run in mine]
    parts_without = [_stock_parts(run, kinds) for run in completed(runs, size, False)]
    changes_ms = _clear_changes(parts_with, parts_without)
    stock_ms = [sum(parts.get(p, 0) for p in changes_ms) for parts in parts_without if changes_ms]
    ms, quiet_ms = [], []
    for run, parts in zip(mine, parts_with, strict=True):
        shares = [share for share in own_shares(run, kinds) if own_ms(share) > 0]
        own_quiet_ms = _own_quiet_ms(shares)
        stretch = own_ms(*shares) / own_quiet_ms if own_quiet_ms else 1
        change_ms = sum(parts.get(part, 0) for part in changes_ms) - fmean(stock_ms or [0])
        # Only a call can do stock's work. Any other saving is noise in a run without the plugin.
        calls_ms = min(own_ms(*shares), sum(call.ms for share in shares for call in share.calls))
        moved_ms, caused_ms = min(max(0, -change_ms) * stretch, calls_ms), max(0, change_ms)
        ms.append(own_ms(*shares) - moved_ms + caused_ms)
        quiet_ms.append(max(0, own_quiet_ms - moved_ms / stretch) + caused_ms)
    return Added(ms, quiet_ms, stock_ms, changes_ms)


def allowed_ms(budget_ms: float, wait: WaitName, base: Added) -> float:
    return budget_ms + (_LONG_TURN_NOISE * min(base.ms) if wait == "long-turn" else 0)


def _stock_parts(run: GrowthRun, kinds: Sequence[WaitKind]) -> _Parts:
    """The quiet time of each stock plugin, and of what is nobody's. A boot reads no session."""
    parts: _Parts = defaultdict(float)
    for wait in run.trace.waits:
        if wait.kind in kinds and wait.kind != "boot":
            for share in wait.shares:
                parts[wait.kind, share.plugin] += share.quiet_ms if share.stock else 0
            nobodys_ms = wait.cost_ms - sum(share.charged_ms for share in wait.shares)
            parts[wait.kind, UNATTRIBUTED] = max(0, nobodys_ms) / wait.slowdown
            rest_ms = (wait.total_ms or 0) - wait.cost_ms
            parts[wait.kind, AFTER_THE_REQUEST] = max(0, rest_ms) / wait.slowdown
    return parts


def _clear_changes(mine: Sequence[_Parts], stock: Sequence[_Parts]) -> _Parts:
    changes_ms = {}
    for part in sorted(set().union(*mine, *stock)) if mine and stock else ():
        with_ms, without_ms = ([parts.get(part, 0) for parts in arm] for arm in (mine, stock))
        is_longer = min(with_ms) > _CLEAR_RATIO * max(without_ms) + _CLEAR_MS
        is_shorter = min(without_ms) > _CLEAR_RATIO * min(with_ms) + _CLEAR_MS
        if is_longer or is_shorter:
            changes_ms[part] = fmean(with_ms) - fmean(without_ms)
    return changes_ms
