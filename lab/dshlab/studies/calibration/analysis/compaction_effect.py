"""Whether compacting helps. It shrinks the surface and never seq, so cost must follow surface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from dshlab.stats.bootstrap import Estimate
from dshlab.studies.calibration.analysis.predictors import PredictorComparison
from dshlab.studies.calibration.analysis.sweep_threshold import durations_of, monotone_curve
from dshlab.studies.calibration.records import SweepRun
from dshlab.text import number

# Compaction helps if it at least halves the part of the wait that grows with size.
HELPS_BELOW_RATIO = 0.5
_GROWN_TIMES = 1.5
# With this exponent on surface, shrinking it tenfold halves the wait.
HELPS_ABOVE_EXPONENT = math.log(HELPS_BELOW_RATIO) / math.log(0.1)


@dataclass(frozen=True, slots=True)
class CompactionEffect:
    verdict: Literal["helps", "does not help", "unknown"]
    reason: str
    # Set by a measured trial.
    seq: int | None = None
    before_ms: float | None = None
    after_ms: float | None = None
    ratio: Estimate | None = None


def effect_in_history(comparison: PredictorComparison | None) -> CompactionEffect:
    """Read it from the exponents. This is an association; only a trial shows the cause."""
    if comparison is None:
        return CompactionEffect("unknown", "Too few cold turns to tell seq from surface.")
    by_seq, by_surface = comparison.seq_exponent, comparison.surface_exponent
    if by_seq is None or by_surface is None:
        return CompactionEffect("unknown", "Seq and surface never vary apart in these turns.")
    evidence = (
        f"Cold preStep grows as surface to the power {by_surface.text()} "
        f"and seq to the power {by_seq.text()}."
    )
    if by_surface.low > HELPS_ABOVE_EXPONENT:
        return CompactionEffect("helps", f"{evidence} That is an association, not a trial.")
    if by_surface.high < HELPS_ABOVE_EXPONENT and by_seq.low > 0:
        return CompactionEffect("does not help", f"{evidence} The cost follows seq alone.")
    return CompactionEffect("unknown", f"{evidence} That does not settle it.")


def effect_in_trial(runs: Sequence[SweepRun]) -> CompactionEffect:
    """Compare cold turns on one prefix before and after a compaction, each in a fresh process."""
    before, after = trial_arms(runs)
    if min(len(before), len(after)) < 2:
        return CompactionEffect("unknown", "The trial of compaction did not get two runs an arm.")
    logs = [np.log([max(run.net_ms, 0.5) for run in arm]) for arm in (before, after)]
    freedom = len(before) + len(after) - 2
    variance = sum(float(arm.var()) * len(arm) for arm in logs) / freedom
    margin = stdtrit(freedom, 0.975) * math.sqrt(variance * (1 / len(before) + 1 / len(after)))
    before_ms, after_ms = (math.exp(arm.mean()) for arm in logs)
    value = after_ms / before_ms
    ratio = Estimate(value, value / math.exp(margin), value * math.exp(margin))
    # A run that timed out took longer than it says, which can only work against one verdict.
    before_exact, after_exact = (all(run.returned for run in arm) for arm in (before, after))
    reason = (
        f"At {before[0].seq:,} seq, compacting took the surface from {before[0].surface_nodes:,} "
        f"nodes to {after[0].surface_nodes:,}, and the cold preStep after a restart from "
        f"{'' if before_exact else 'over '}{number(before_ms)} ms to "
        f"{'' if after_exact else 'over '}{number(after_ms)} ms, a ratio of {ratio.text()}."
    )
    # Compaction can only touch the part of the wait that grows with size.
    fixed_ms = math.exp(monotone_curve(durations_of(runs))[1][0])
    halved_ms = fixed_ms + HELPS_BELOW_RATIO * (before_ms - fixed_ms)
    verdict: Literal["helps", "does not help", "unknown"] = "unknown"
    if before_ms < _GROWN_TIMES * fixed_ms:
        reason += " The smallest session waits nearly as long, so size is not the cause."
    elif ratio.high * before_ms < halved_ms and after_exact:
        verdict = "helps"
    elif after[0].surface_nodes > HELPS_BELOW_RATIO * before[0].surface_nodes:
        reason += " It removed too little of the surface to tell."
    elif ratio.low * before_ms > halved_ms and before_exact:
        verdict = "does not help"
        reason += " The cost follows seq, not the surface."
    else:
        reason += " That neither shows nor rules out a halving."
    return CompactionEffect(verdict, reason, before[0].seq, before_ms, after_ms, ratio)


def trial_arms(runs: Sequence[SweepRun]) -> tuple[list[SweepRun], list[SweepRun]]:
    """The runs before and after compaction. Confirming runs at the same size count as before."""
    after = [run for run in runs if run.phase == "after"]
    sizes = {run.seq for run in after}
    return [run for run in runs if run.phase in ("before", "confirm") and run.seq in sizes], after
