"""Where a cold preStep goes, from the medians of the arms that isolate each part."""

from dataclasses import dataclass

from dshlab.stats.length import Length
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.records import CONTROL_OF, SIZE_BOUND_CAUSES, Cause, LogSize, arm_name


@dataclass(frozen=True, slots=True)
class Breakdown:
    cause: Cause
    size: LogSize
    total: Length
    bare_replay_ms: float
    proxy_ms: float
    plugin_ms: float
    compaction_ms: float
    rest_ms: float


def breakdowns(observed: Observed) -> list[Breakdown]:
    design = observed.design
    wanted: list[tuple[Cause, LogSize]] = [("stock", design.large)]
    wanted += [(cause, design.anchor) for cause in SIZE_BOUND_CAUSES]
    return [found for key in dict.fromkeys(wanted) if (found := _split(observed, *key))]


def _split(observed: Observed, cause: Cause, size: LogSize) -> Breakdown | None:
    timed = arm_name("meter-bound-sham", size)
    # The stock bar is the timed arm's own window, so that its parts come from the same turns.
    arm = timed if cause == "stock" else arm_name(cause, size)
    total = observed.typical(arm)
    without_plugin = (
        total if cause == "stock" else observed.typical(arm_name(CONTROL_OF[cause], size))
    )
    bare_ms = observed.typical_part_ms(arm_name("meter-bound", size), "replay_ms")
    replay_ms = observed.typical_part_ms(timed, "replay_ms")
    if total is None or without_plugin is None or bare_ms is None or replay_ms is None:
        return None
    parts_ms = (
        bare_ms,
        max(0, replay_ms - bare_ms),
        max(0, total.ms - without_plugin.ms),
        observed.typical_part_ms(arm, "compaction_ms") or 0,
    )
    return Breakdown(cause, size, total, *parts_ms, max(0, total.ms - sum(parts_ms)))
