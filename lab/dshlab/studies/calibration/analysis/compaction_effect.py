"""Whether compacting helps. It shrinks the surface and never seq, so cost must follow surface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dshlab.studies.calibration.analysis.predictors import PredictorComparison
from dshlab.studies.calibration.analysis.sweep_threshold import wait_of
from dshlab.studies.calibration.records import SweepRun
from dshlab.text import count

# Compaction helps if it at least halves the part of the wait that grows with size.
HELPS_BELOW_RATIO = 0.5
_GROWN_TIMES = 1.5
_MUCH_SHORTER = 4  # Times, in seq.
# A turn that takes more of the budget than this would miss it now and then.
USABLE_SHARE = 0.9
_CLEARLY_WITHIN_SHARE = 0.7
_BEYOND_NOISE = 1.2  # Times the largest change that noise was seen to make.
_SHORT_SHARE = 0.15  # Of the budget. Shorter waits differ many times over, and it means nothing.
# With this exponent on surface, shrinking it tenfold halves the wait.
HELPS_ABOVE_EXPONENT = math.log(HELPS_BELOW_RATIO) / math.log(0.1)
WITHIN_NOISE = "But other runs differed as much for no reason, so the machine was too busy to tell."


@dataclass(frozen=True, slots=True)
class CompactionEffect:
    verdict: Literal["helps", "does not help", "unknown"]
    reason: str
    # Set by a measured trial.
    seq: int | None = None
    before_ms: float | None = None
    after_ms: float | None = None
    cause: Literal["seq", "fixed"] | None = None  # Of a wait that compaction leaves.


def effect_in_history(comparison: PredictorComparison | None) -> CompactionEffect:
    """Read it from the exponents. This is an association; only a trial shows the cause."""
    if comparison is None:
        return CompactionEffect("unknown", "Too few cold turns to tell seq from surface.")
    by_seq, by_surface = comparison.seq_exponent, comparison.surface_exponent
    if by_seq is None or by_surface is None:
        return CompactionEffect("unknown", "Seq and surface never vary apart in these turns.")
    evidence = (
        f"The cold wait grows with surface to the power {by_surface.text()} "
        f"and with seq to the power {by_seq.text()}."
    )
    if by_surface.low > HELPS_ABOVE_EXPONENT:
        return CompactionEffect("helps", f"{evidence} The logs show this link; it is untested.")
    if by_surface.high < HELPS_ABOVE_EXPONENT and by_seq.low > 0:
        return CompactionEffect("does not help", f"{evidence} It follows seq alone.", cause="seq")
    return CompactionEffect("unknown", f"{evidence} That does not settle it.")


def effect_in_trial(runs: Sequence[SweepRun], budget_ms: float) -> CompactionEffect:
    """Compare a large session with itself after a compaction, and with its own beginning.

    A busy machine only ever adds time, so each size is judged by its fastest run.
    """
    grown = [run for run in runs if run.is_prefix]
    start = _fastest([run for run in grown if run.seq == min(each.seq for each in grown)])
    if start and start.phase == "ladder" and not start.is_within(USABLE_SHARE * budget_ms):
        reason = (
            f"Even at {start.seq:,} seq the cold turn waits {wait_of(start).text()}, so the size "
            "of the session is not the cause. A fixed wait like this often means that a plugin "
            "waits for a server on the network."
        )
        return CompactionEffect("does not help", reason, cause="fixed")
    after = _fastest([run for run in runs if run.phase == "after"])
    smaller = [run for run in grown if after and run.seq <= after.seq]
    before = _fastest([run for run in smaller if run.seq == max(each.seq for each in smaller)])
    if not (start and before and after):
        return CompactionEffect("unknown", "No compacted session was measured.")
    reason = (
        f"At {before.seq:,} seq and {count(before.surface_nodes, 'surface node')}, the cold turn "
        f"waits {wait_of(before).text()}. At {after.seq:,} seq, compacted to "
        f"{count(after.surface_nodes, 'node')}, it waits {wait_of(after).text()}."
    )
    # Compaction can only touch the part of the wait that grows with size.
    halved_ms = start.net_ms + HELPS_BELOW_RATIO * (before.net_ms - start.net_ms)
    effect = CompactionEffect("helps", reason, after.seq, before.net_ms, after.net_ms)
    if before.net_ms < _BEYOND_NOISE * _noise_times(grown, budget_ms) * after.net_ms:
        effect = replace(effect, verdict="unknown", reason=f"{reason} {WITHIN_NOISE}")
    if before.returned and before.net_ms < _GROWN_TIMES * start.net_ms:
        reason += " The smallest session waits nearly as long, so size is not the cause."
        return replace(effect, verdict="does not help", reason=reason, cause="fixed")
    if not before.returned:  # The true half is higher, by an unknown amount.
        halved_ms = max(halved_ms, _CLEARLY_WITHIN_SHARE * budget_ms)
        if after.returned and _a_much_shorter_session_is_slower(grown, after):
            if after.is_within(USABLE_SHARE * budget_ms):
                return effect
            reason += " So a smaller context shortens the wait, but at this seq not enough."
            return replace(effect, verdict="does not help", reason=reason, cause="seq")
    if not after.is_within(min(halved_ms, USABLE_SHARE * budget_ms)):
        reason += " So the wait follows seq, which compaction never lowers."
        return replace(effect, verdict="does not help", reason=reason, cause="seq")
    return effect


def _noise_times(grown: Sequence[SweepRun], budget_ms: float) -> float:
    """The most by which a run was slower than another that was at least as large."""
    return max(
        slow.net_ms / max(fast.net_ms, min(slow.net_ms, _SHORT_SHARE * budget_ms), 1)
        for slow in grown
        for fast in grown
        if (fast.returned and fast.shape.covers(slow.shape)) or fast is slow
    )


def _a_much_shorter_session_is_slower(grown: Sequence[SweepRun], after: SweepRun) -> bool:
    """Then the wait cannot follow seq alone."""
    return any(
        min(run.net_ms for run in grown if run.seq == seq) > after.net_ms
        for seq in {run.seq for run in grown if _MUCH_SHORTER * run.seq <= after.seq}
    )


def _fastest(runs: Sequence[SweepRun]) -> SweepRun | None:
    return min(runs, key=lambda run: (not run.returned, run.net_ms), default=None)
