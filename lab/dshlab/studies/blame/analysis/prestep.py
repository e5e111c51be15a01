"""A turn's preStep alone, by listener, by plugin and by phase."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace as amend

from dshlab.recorder.attribution import ListenerTime, Sums
from dshlab.recorder.ledger import Ledger
from dshlab.recorder.trace import PluginInfo, PluginTime, Running, Wait

_STAGES = {"boot": "start", "open": "load"}


class TurnBlame(msgspec.Struct, frozen=True, kw_only=True):
    returned: bool
    outcome: str
    stage: str = "turn"  # How far the process got.
    prestep_ms: float | None = None
    lower_bound_ms: float | None = None
    window_ms: float = 0  # What the figures below add up to.
    compaction_ms: float = 0
    listeners: tuple[ListenerTime, ...] = ()
    plugins: tuple[PluginTime, ...] = ()
    phases: dict[str, float] = {}
    unattributed_ms: float = 0
    calls_truncated: bool = False
    running: Running | None = None
    thrown_by: str | None = None  # The key of the plugin whose error ended the turn.

    @property
    def got_through(self) -> bool:
        return self.returned and self.prestep_ms is not None


NOT_RUN = TurnBlame(returned=False, outcome="not-run")


def prestep_of(wait: Wait, plugins: Sequence[PluginInfo]) -> TurnBlame:
    plain = TurnBlame(
        returned=wait.returned,
        outcome=wait.outcome,
        stage=_STAGES.get(wait.kind, "turn"),
        prestep_ms=wait.prestep_ms,
        lower_bound_ms=wait.lower_bound_ms if wait.is_turn or wait.returned else wait.ms,
        compaction_ms=wait.compaction_ms,
        running=wait.running,
        thrown_by=wait.thrown_by,
    )
    if (timeline := wait.timeline) is None:
        return amend(plain, window_ms=wait.ms, unattributed_ms=wait.ms)
    start_ms, end_ms = window = timeline.prestep or (0, timeline.length_ms)
    sums = Sums(Ledger(timeline, plugins), window, slowdown=wait.slowdown)
    return amend(
        plain,
        window_ms=round(end_ms - start_ms, 3),
        listeners=sums.listeners(),
        plugins=sums.plugins(),
        phases=sums.phases(),
        unattributed_ms=sums.unattributed_ms,
        calls_truncated=timeline.calls_truncated,
    )
