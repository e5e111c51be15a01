"""Whether compacting helps. It shrinks the surface and never seq, so cost must follow surface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dshlab.stats.censored_fit import Floats, fit_censored
from dshlab.stats.crossing import slope
from dshlab.studies.calibration.analysis.history_threshold import HistoryModel
from dshlab.studies.calibration.analysis.threshold import Durations, log_size
from dshlab.studies.calibration.analysis.wait_model import SMALL_SHARE
from dshlab.studies.calibration.records import SweepRun
from dshlab.text import count

# A turn that takes more of the budget than this would miss it now and then.
USABLE_SHARE = 0.9
_CLEARLY_LONGER_TIMES = 1.5
_BEYOND_NOISE = 1.2  # Times the largest change that noise was seen to make.
# With this exponent on surface, shrinking it tenfold halves the wait.
HELPS_ABOVE_EXPONENT = math.log10(2)


@dataclass(frozen=True, slots=True)
class CompactionEffect:
    verdict: Literal["helps", "does not help", "unknown"]
    reason: str
    # Set by a measured trial.
    seq: int | None = None
    before_ms: float | None = None
    after_ms: float | None = None
    cause: Literal["seq", "fixed"] | None = None  # Of a wait that compaction leaves.


def effect_in_history(cold: Durations, surface_nodes: Floats) -> CompactionEffect:
    """Read it from the exponents. This is an association; only a trial shows the cause."""
    usable = cold.known & ~np.isnan(surface_nodes)
    cold, surface_nodes = cold.select(usable), surface_nodes[usable]
    if HistoryModel(cold).shortage:
        return CompactionEffect("unknown", "Too few cold turns to tell seq from surface.")
    fit = fit_censored(cold.sample(log_size(cold.size), log_size(surface_nodes)))
    if fit is None:
        return CompactionEffect("unknown", "Seq and surface never vary apart in these turns.")
    by_seq, by_surface = slope(fit, 0), slope(fit, 1)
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
    start = _fastest([run for run in runs if run.phase == "ladder"])
    if start and not start.is_within(USABLE_SHARE * budget_ms):
        reason = (
            f"Even at {start.seq:,} seq the cold turn waits {start.length.text()}, so the size "
            "of the session is not the cause. A fixed wait like this often means that a plugin "
            "waits for a server on the network."
        )
        return CompactionEffect("does not help", reason, cause="fixed")
    after = _fastest([run for run in runs if run.phase == "after"])
    smaller = [run for run in runs if run.is_prefix and after and run.seq <= after.seq]
    before = _fastest([run for run in smaller if run.seq == max(each.seq for each in smaller)])
    if not (start and before and after):
        return CompactionEffect("unknown", "No compacted session was measured.")
    reason = (
        f"At {before.seq:,} seq and {count(before.shape.nodes, 'surface node')}, the cold turn "
        f"waits {before.length.text()}. At {after.seq:,} seq, compacted to "
        f"{count(after.shape.nodes, 'node')}, it waits {after.length.text()}."
    )
    seen = after.seq, before.net_ms, after.net_ms
    if before.returned and before.net_ms < _CLEARLY_LONGER_TIMES * start.net_ms:
        reason += " The smallest session waits nearly as long, so size is not the cause."
        return CompactionEffect("does not help", reason, *seen, "fixed")
    if not after.is_within(min(USABLE_SHARE * budget_ms, before.net_ms / _CLEARLY_LONGER_TIMES)):
        reason += " So even the smallest context is too slow at this seq, and seq never falls."
        return CompactionEffect("does not help", reason, *seen, "seq")
    if before.net_ms < _BEYOND_NOISE * _noise_times(runs, budget_ms) * after.net_ms:
        reason += " But other runs differed as much by chance, so the machine was too busy to tell."
        return CompactionEffect("unknown", reason, *seen)
    return CompactionEffect("helps", reason, *seen)


def _noise_times(runs: Sequence[SweepRun], budget_ms: float) -> float:
    """The most by which a run was slower than another that was at least as large."""
    grown = [run for run in runs if run.is_prefix or run.phase == "control"]
    pairs = ((slow, fast) for slow in grown for fast in grown if fast.shape.covers(slow.shape))
    least_ms = SMALL_SHARE * budget_ms
    return max(
        (slow.net_ms / max(fast.net_ms, least_ms) for slow, fast in pairs if fast.returned),
        default=1,
    )


def _fastest(runs: Sequence[SweepRun]) -> SweepRun | None:
    return min(runs, key=lambda run: (not run.returned, run.net_ms), default=None)
