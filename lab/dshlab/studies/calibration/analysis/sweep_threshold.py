"""A threshold from a measured sweep: fresh processes resuming prefixes of one session."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.censored_fit import CensoredFit, Floats, fit_censored
from dshlab.stats.crossing import find_crossing, no_slope, outside_range
from dshlab.studies.calibration.analysis.threshold import (
    Durations,
    Threshold,
    bracket,
    bracket_or_refuse,
    log_size,
)
from dshlab.studies.calibration.records import Level, SweepRun
from dshlab.text import count, number

# A power law holds only locally, so a crossing is fitted on the runs that typically take within
# this factor of the budget.
_NEAR_BUDGET_FACTOR = 8.0
# A size whose turns take less of the budget than this would discard context for nothing.
_LEAST_USEFUL_SHARE = 0.25
_MIN_RUNS = 6
# Only for steering: the fit itself treats a timeout as the lower bound that it is.
_GUESS_PAST_TIMEOUT = 1.5


@dataclass(frozen=True, slots=True)
class LocalFit:
    fit: CensoredFit
    crossing: Estimate
    sizes: Floats
    budget_share_at_low: float  # What a typical turn takes at the interval's low end.


def durations_of(runs: Sequence[SweepRun]) -> Durations:
    """The runs on uncompacted prefixes."""
    return all_durations([run for run in runs if run.phase != "after"])


def all_durations(runs: Sequence[SweepRun]) -> Durations:
    """Each run is its own unit."""
    return Durations(
        size=np.array([run.seq for run in runs], dtype=np.float64),
        ms=np.array([run.net_ms for run in runs], dtype=np.float64),
        finished=np.array([run.returned for run in runs], dtype=bool),
        unit=np.arange(len(runs)),
    )


def monotone_curve(runs: Durations) -> tuple[Floats, Floats]:
    """Log sizes in order, and the closest log times that never fall (isotonic regression)."""
    order = np.argsort(runs.size, kind="stable")
    log_ms = (runs.sample().log_ms + math.log(_GUESS_PAST_TIMEOUT) * ~runs.finished)[order]
    sums = np.concatenate([[0.0], np.cumsum(log_ms)])
    first, last = np.ogrid[: len(log_ms), : len(log_ms)]
    means = (sums[last + 1] - sums[first]) / np.maximum(last - first + 1, 1)
    means = np.where(first <= last, means, np.inf)
    lowest_ahead = np.minimum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    return log_size(runs.size[order]), np.where(first <= last, lowest_ahead, -np.inf).max(axis=0)


def rough_size(runs: Durations, target_ms: float) -> float:
    """The size at which a typical run takes `target_ms`, kept within the sizes measured."""
    log_sizes, log_ms = monotone_curve(runs)
    return math.exp(np.interp(math.log(target_ms), log_ms, log_sizes))


def fit_locally(runs: Durations, budget_ms: float, quantile: float) -> LocalFit | str:
    """Fit the runs round one crossing, or say what rules that out."""
    if not runs.over(budget_ms).any() or not runs.within(budget_ms).any():
        return "All runs are on one side of the budget."
    smallest = rough_size(runs, budget_ms / _NEAR_BUDGET_FACTOR)
    # Where a fixed cost fills much of the budget, the smallest sizes lie on a plateau.
    smallest = max(smallest, rough_size(runs, budget_ms) / _NEAR_BUDGET_FACTOR)
    largest = rough_size(runs, budget_ms * _NEAR_BUDGET_FACTOR)
    near = runs.select((runs.size >= round(smallest)) & (runs.size <= round(largest)))
    if near.finished.sum() < _MIN_RUNS:
        return f"Fewer than {_MIN_RUNS} runs near the crossing returned."
    fit = fit_censored(near.sample(log_size(near.size)))
    if fit is None:
        return "The fit did not converge."
    crossing = find_crossing(fit, budget_ms, quantile)
    if crossing is None:
        return no_slope(fit)
    if objection := outside_range(crossing, runs.size):
        return objection
    intercept, exponent, _ = fit.estimate
    share = math.exp(intercept + exponent * (math.log(crossing.low) - fit.center[0])) / budget_ms
    if share < _LEAST_USEFUL_SHARE:
        return "The runs scatter too widely, or jump too sharply, to place the crossing."
    return LocalFit(fit, crossing, near.size, share)


def confirmed(fresh: Sequence[SweepRun], budget_ms: float, quantile: float) -> bool:
    """Whether runs at one size keep to the budget as often as the quantile promises."""
    within = int(durations_of(fresh).within(budget_ms).sum())
    return within >= max(1, len(fresh) * quantile - 1e-9)


def confirming_runs(runs: Sequence[SweepRun], level: Level) -> list[SweepRun]:
    """The fresh runs at the last size tried for a level, which is the size emitted."""
    fresh = [run for run in runs if run.phase == "confirm" and run.level == level]
    return [run for run in fresh if run.seq == fresh[-1].seq]


def sweep_threshold(
    runs: Sequence[SweepRun], level: Level, budget_ms: float, quantile: float
) -> tuple[Threshold, LocalFit | None]:
    """Give a level's threshold. Its fit never sees the runs that confirm it."""
    seen = bracket(durations_of(runs), budget_ms)

    def without_fit(cause: str, advice: str) -> tuple[Threshold, None]:
        return bracket_or_refuse(seen, budget_ms, cause, advice), None

    more_time = "A longer --time-limit or a quieter machine may settle it."
    if seen.within_count + seen.over_count == 0:
        return without_fit("No run ended within the budget or outlasted it.", more_time)
    if seen.over_count == 0:
        return without_fit("No size measured reached the budget.", "Larger sizes are untested.")
    if seen.within_count == 0:
        advice = "No threshold on size can help; `dshlab blame LOG` names the cause."
        return without_fit("Even the smallest size measured missed the budget.", advice)
    confirming = (i for i, run in enumerate(runs) if (run.phase, run.level) == ("confirm", level))
    local = fit_locally(durations_of(runs[: next(confirming, len(runs))]), budget_ms, quantile)
    if isinstance(local, str):
        return without_fit(local, more_time)
    fresh = confirming_runs(runs, level)
    if not fresh:
        return without_fit("No fresh run confirmed the fitted size.", more_time)
    if not confirmed(fresh, budget_ms, quantile):
        return without_fit("Fresh runs at the fitted size missed the budget.", more_time)
    low, crossing = fresh[0].seq, local.crossing
    times = "; ".join(f"{'' if run.returned else 'over '}{number(run.net_ms)}" for run in fresh)
    reason = (
        f"Fitted on {len(local.sizes)} runs. {count(len(fresh), 'fresh run')} at {low:,} seq "
        f"took {times} ms."
    )
    high = math.ceil(crossing.high)
    return Threshold("calibrated", round(crossing.value), low, high, reason, budget_ms, seen), local
