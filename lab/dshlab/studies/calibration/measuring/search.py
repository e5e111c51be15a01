"""Which prefix to run next, so that both crossings are found and confirmed within a time limit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dshlab.studies.calibration.analysis.compaction_effect import trial_arms
from dshlab.studies.calibration.analysis.sweep_threshold import (
    LocalFit,
    confirmed,
    confirming_runs,
    durations_of,
    fit_locally,
    monotone_curve,
    rough_size,
)
from dshlab.studies.calibration.analysis.threshold import bracket
from dshlab.studies.calibration.records import Budgets, Level, Phase, SweepNote, SweepRun

# With the report, a calibration stays under five minutes.
DEFAULT_TIME_LIMIT_S = 280.0
# The search works best with a cut at least every time the size grows by this factor.
CUT_SPACING = 1.03


class Rig(Protocol):
    """What runs a prefix: the real harness, or a model of it."""

    def cold_turn(
        self, level: Level, phase: Phase, seq: int, timeout_s: float, limit_s: float
    ) -> SweepRun:
        """Time a fresh process's first turn. The phase `after` runs the compacted prefix."""

    def compact(self, seq: int, limit_s: float) -> None:
        """Compact a prefix, for the runs of the phase `after`."""


class RunFailed(Exception):
    """A run gave no observation. The message is fit for the records."""


@dataclass(frozen=True, slots=True)
class _Plan:
    """How one level spends its runs. Danger's are slow, and its fit borrows warn's."""

    min_searches: int
    max_searches: int
    confirmations: int
    timeout_budgets: float
    search_until: float  # As a share of the time limit.


_PLANS: dict[Level, _Plan] = {
    "warn": _Plan(8, 16, confirmations=3, timeout_budgets=3, search_until=0.6),
    "danger": _Plan(3, 8, confirmations=2, timeout_budgets=1.5, search_until=1.0),
}
# Searches aim at these multiples of the budget, mostly below it, where the answer lies. The
# later ones are needed only on a noisy machine, and reach further to hold the slope.
_AIMS = (0.65, 1.2, 0.85, 0.3, 1.0, 0.5, 1.35, 0.75, 0.2, 0.6, 1.6, 0.25, 0.8, 0.4, 0.2, 1.1)
_FIRST_CUT = 3
_LADDER_GROWTH = (1.3, 4.0)
_TRIAL_RUNS = 3
_WORTH_CURING = 0.4  # Of the warn budget.
_MAX_STEP_DOWNS = 3
_STEP_DOWN = 0.9
# Stop searching once the interval's low end is expected to use this share of the budget.
_TIGHT_ENOUGH = 0.6


class Search:
    """One sweep. `cuts` are the sizes at which the session can be cut, ascending."""

    def __init__(
        self,
        rig: Rig,
        cuts: Sequence[int],
        budgets: Budgets,
        time_limit_s: float,
        clock: Callable[[], float],
        save: Callable[[SweepRun | SweepNote], None],
    ) -> None:
        self._rig, self._budgets, self._clock, self._save = rig, budgets, clock, save
        self._cuts = np.asarray(cuts)
        self._started_s, self._time_limit_s = clock(), time_limit_s
        self._overhead_s = 0.0  # Of the latest run: all but its preStep.
        self.runs: list[SweepRun] = []

    def run(self) -> None:
        """Work in order of importance, so that running out of time costs the least."""
        stages: dict[str, Callable[[], None]] = {
            "The search for the warn size": lambda: self._calibrate("warn"),
            "The trial of compaction": self._try_compaction,
            "The search for the danger size": lambda: self._calibrate("danger"),
        }
        for name, stage in stages.items():
            try:
                stage()
            except RunFailed as failure:
                if not self.runs:
                    raise
                self._save(SweepNote(f"{name} stopped: {failure}."))

    def _calibrate(self, level: Level) -> None:
        plan, budget_ms = _PLANS[level], self._budgets.of(level)
        searches = 0
        while searches < plan.max_searches:
            seq, phase = self._next_run(budget_ms, searches)
            if seq is None or (searches >= plan.min_searches and self._is_tight(budget_ms)):
                break
            # Keep back the time for this run and one to confirm.
            spare_s = self._left_s() - (1 - plan.search_until) * self._time_limit_s
            if self.runs and spare_s < 2 * self._overhead_s + 2.2 * budget_ms / 1000:
                self._save(SweepNote(f"The time limit cut short the search for the {level} size."))
                break
            self._run(level, phase, seq)
            searches += phase == "search"
        if isinstance(local := self._fit(budget_ms), LocalFit):
            self._confirm(level, local.crossing.low)

    def _next_run(self, budget_ms: float, searches: int) -> tuple[int | None, Phase]:
        """Climb or descend until the budget is straddled, then work round the crossing."""
        if not self.runs:
            return int(self._cuts[min(_FIRST_CUT, len(self._cuts) - 1)]), "ladder"
        seen = durations_of(self.runs)
        log_ms = monotone_curve(seen)[1]
        if log_ms[-1] < math.log(budget_ms):
            # Assume quadratic growth, the worst seen, so that a step seldom ends in a timeout.
            growth = np.clip(math.sqrt(1.1 * budget_ms / math.exp(log_ms[-1])), *_LADDER_GROWTH)
            larger = self._cuts[self._cuts > seen.size.max()]
            return _nearest(larger, seen.size.max() * growth), "ladder"
        if log_ms[0] >= math.log(budget_ms):
            # A timeout under an earlier, smaller budget says nothing about this one.
            told = seen.size[seen.finished | seen.over(budget_ms)]
            smaller = self._cuts[self._cuts < told.min(initial=math.inf)]
            return _nearest(smaller, seen.size.min() / _LADDER_GROWTH[1]), "ladder"
        aim_ms = budget_ms * _AIMS[searches % len(_AIMS)]
        return _nearest(self._cuts, rough_size(seen, aim_ms)), "search"

    def _fit(self, budget_ms: float) -> LocalFit | str:
        return fit_locally(durations_of(self.runs), budget_ms, self._budgets.quantile)

    def _is_tight(self, budget_ms: float) -> bool:
        local = self._fit(budget_ms)
        return isinstance(local, LocalFit) and local.budget_share_at_low >= _TIGHT_ENOUGH

    def _confirm(self, level: Level, size: float) -> None:
        """Run the size to be emitted afresh, and step down if it misses the budget."""
        budget_ms = self._budgets.of(level)
        for _ in range(_MAX_STEP_DOWNS + 1):
            fitting = self._cuts[self._cuts <= size]
            if not len(fitting):
                return
            for _ in range(_PLANS[level].confirmations):
                self._run(level, "confirm", int(fitting[-1]))
            if confirmed(confirming_runs(self.runs, level), budget_ms, self._budgets.quantile):
                return
            size = fitting[-1] * _STEP_DOWN

    def _try_compaction(self) -> None:
        """Compare before and after at the warn size, or else where there is most to cure."""
        seen = bracket(durations_of(self.runs), self._budgets.warn_ms)
        if seen.largest_within is None:
            raise RunFailed("no size was within budget, so there is no size to compact at")
        seq = seen.smallest_over or seen.largest_within
        fresh = confirming_runs(self.runs, "warn")
        # Just below a cliff there is nothing to cure.
        if fresh and min(run.net_ms for run in fresh) >= _WORTH_CURING * self._budgets.warn_ms:
            seq = fresh[0].seq
        self._require_time(self._budgets.warn_ms)
        self._rig.compact(seq, self._left_s())
        for index in range(_TRIAL_RUNS):
            self._run("warn", "after", seq)
            if len(trial_arms(self.runs)[0]) <= index:
                self._run("warn", "before", seq)

    def _run(self, level: Level, phase: Phase, seq: int) -> None:
        budget_ms = self._budgets.of(level)
        self._require_time(budget_ms)
        began_s = self._clock()
        timeout_s = _PLANS[level].timeout_budgets * budget_ms / 1000
        run = self._rig.cold_turn(level, phase, seq, timeout_s, self._left_s())
        self._overhead_s = self._clock() - began_s - run.prestep_ms / 1000
        self.runs.append(run)
        self._save(run)

    def _require_time(self, budget_ms: float) -> None:
        """A run that is cut off before the budget would prove nothing."""
        if self.runs and self._left_s() < self._overhead_s + 1.05 * budget_ms / 1000:
            raise RunFailed("it reached the time limit")

    def _left_s(self) -> float:
        return self._time_limit_s - (self._clock() - self._started_s)


def _nearest(cuts: np.ndarray, size: float) -> int | None:
    return int(cuts[np.abs(np.log(cuts / size)).argmin()]) if len(cuts) else None
