"""The waits of a recording that were too long, and whose they were."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from dshlab.recorder.ledger import SERVER
from dshlab.recorder.trace import PluginInfo, PluginTime, Wait
from dshlab.studies.blame.analysis.symptoms import SLOW_FROM, is_noticed
from dshlab.studies.recording.records import MemoryReading, ObservedProcess

_GROWN_FROM_MIB = 200
_PARTS = 4


class FoundStall(NamedTuple):
    ms: float
    process: ObservedProcess
    wait: Wait
    share: PluginTime | None  # None if it is DSH's own.

    @property
    def plugin(self) -> PluginInfo | None:
        key = self.share.key if self.share else None
        return next((plugin for plugin in self.process.trace.plugins if plugin.key == key), None)

    @property
    def never_ended(self) -> bool:
        """It was still going on when DSH was last seen."""
        running, is_early = self.wait.running, self.wait.total_ms in (None, self.wait.ms)
        if self.share:
            return running is not None and running.plugin == self.share.plugin
        return self.wait.is_stuck and is_early


def find_stalls(processes: Sequence[ObservedProcess]) -> list[FoundStall]:
    """Plugins' first, since the user can do most about those. Then the longest first."""
    found = (
        FoundStall(ms, process, wait, share)
        for process in processes
        for wait in process.trace.waits
        for ms, share in _stalls_in(wait)
    )
    return sorted(found, key=lambda stall: (stall.share is None, -stall.ms))


def _stalls_in(wait: Wait) -> Iterator[tuple[float, PluginTime | None]]:
    """Nothing is run again here, so only quiet time counts: load alone must accuse nobody."""
    limits = SLOW_FROM[wait.kind]
    for share in wait.foreign:
        if share.quiet_ms >= limits.plugin_ms and is_noticed(share, wait):
            yield share.charged_ms, share
    theirs_ms = wait.compaction_ms  # It is the model's time.
    if wait.kind == "freeze" and _is_in_plugins_calls(wait):
        theirs_ms = wait.ms - wait.busy_ms  # The disk's time, in reads that a plugin asked for.
    if wait.stock_quiet_ms - theirs_ms >= limits.stock_ms:
        foreign_ms = sum(share.charged_ms for share in wait.foreign)
        yield round(wait.cost_ms - foreign_ms - theirs_ms, 3), None


def _is_in_plugins_calls(wait: Wait) -> bool:
    calls = (call for share in wait.foreign for call in share.calls if call.call != SERVER)
    return 2 * sum(call.ms for call in calls) > wait.ms


def steady_growth_mib(memory: Sequence[MemoryReading]) -> float | None:
    """How much memory rose, if it rose to the end. The least of a stretch is without garbage."""
    size = len(memory) // _PARTS
    if size == 0:
        return None
    for levels in ([r.used_mib or r.rss_mib for r in memory], [r.rss_mib for r in memory]):
        lows = [min(levels[part * size : (part + 1) * size]) for part in range(_PARTS)]
        steps = [after - before for before, after in pairwise(lows)]
        if sum(steps) >= _GROWN_FROM_MIB and min(steps) >= sum(steps) / (3 * _PARTS):
            return round(sum(steps))
    # A leak may begin late. Few readings cannot tell it from one large piece of work.
    return steady_growth_mib(memory[2 * size :]) if size >= 2 * _PARTS else None
