"""The guard's sizes from a measured sweep: fresh processes resuming prefixes of one session."""

import math
from collections.abc import Sequence
from statistics import NormalDist, geometric_mean

import numpy as np

from dshlab.studies.calibration.analysis.threshold import (
    Durations,
    Threshold,
    bracket,
    bracket_or_refuse,
)
from dshlab.studies.calibration.analysis.wait_model import WaitModel, scatter
from dshlab.studies.calibration.records import Budgets, Level, Shape, SweepRun
from dshlab.text import count

# A size whose turns take less of the budget than this lies below a cliff, not on a slope.
_LEAST_USEFUL_SHARE = 0.25
_UNTESTED = "Larger sizes were not tested. A longer --time-limit lets the search go further."
_LEAST_SCATTER = 0.05
_GROWTHS = np.geomspace(1, 16, 400).tolist()


def run_durations(runs: Sequence[SweepRun]) -> Durations:
    """Each run is its own unit."""
    return Durations(
        size=np.array([run.seq for run in runs], dtype=np.float64),
        ms=np.array([run.net_ms for run in runs], dtype=np.float64),
        finished=np.array([run.returned for run in runs], dtype=bool),
        unit=np.arange(len(runs)),
    )


def confirming_runs(runs: Sequence[SweepRun], level: Level) -> list[SweepRun]:
    """The fresh runs at the last size tried for a level, which is the size emitted."""
    fresh = [run for run in runs if run.phase == "confirm" and run.level == level]
    return [run for run in fresh if run.seq == fresh[-1].seq]


def sweep_threshold(
    runs: Sequence[SweepRun], model: WaitModel, level: Level, budgets: Budgets
) -> Threshold:
    """`low` is the size that fresh runs confirmed. The fit says how far above it the budget is."""
    budget_ms = budgets.of(level)
    seen = bracket(run_durations([run for run in runs if run.is_prefix]), budget_ms)
    fresh = confirming_runs(runs, level)
    more_time = "A longer --time-limit or a quieter machine may settle it."

    def unsettled(cause: str, advice: str) -> Threshold:
        return bracket_or_refuse(seen, budget_ms, cause, advice)

    if seen.within_count + seen.over_count == 0:
        return unsettled("No run ended within the budget or outlasted it.", more_time)
    if seen.within_count == 0:
        advice = "No threshold on size can help. `dshlab blame SESSION` names the cause."
        return unsettled("Even the smallest size measured missed the budget.", advice)
    if not fresh and seen.over_count == 0:
        return unsettled("No size measured reached the budget.", _UNTESTED)
    if not fresh:
        return unsettled("No fresh run confirmed a size.", more_time)
    if not all(run.is_within(budget_ms) for run in fresh):
        return unsettled("Fresh runs at the fitted size missed the budget.", more_time)
    typical_ms = geometric_mean(max(run.net_ms, 0.5) for run in fresh)
    if typical_ms < _LEAST_USEFUL_SHARE * budget_ms or not model.ms_a_unit:
        return unsettled("The wait jumps at one size and does not grow steadily.", "")
    spread = max(_LEAST_SCATTER, scatter(runs, budget_ms))
    crossing, high = (
        _seq_at(model, fresh[0].shape, budget_ms * math.exp(-z * spread) / typical_ms)
        for z in (NormalDist().inv_cdf(budgets.quantile), -2)
    )
    times = ", ".join(run.length.text() for run in fresh)
    reason = f"{count(len(fresh), 'fresh run')} at {fresh[0].seq:,} seq took {times}."
    return Threshold("calibrated", crossing, fresh[0].seq, high, reason, budget_ms, seen)


def _seq_at(model: WaitModel, start: Shape, times_longer: float) -> int:
    """The seq at which a session that grows evenly from `start` waits this many times longer."""
    for growth in _GROWTHS:
        sizes = (start.seq, start.nodes, start.surface_tokens, start.context_tokens)
        grown = Shape(*(round(growth * size) for size in sizes))
        if model.ms(grown) >= times_longer * model.ms(start):
            break
    return grown.seq
