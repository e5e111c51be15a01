"""Which session to run next, so that the answer is found and proved in few runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, geometric_mean, median_low
from typing import Protocol

import numpy as np

from dshlab.engine.scheduler import Scheduler
from dshlab.studies.calibration.analysis.compaction_effect import USABLE_SHARE, effect_in_trial
from dshlab.studies.calibration.analysis.decision import misses_budget
from dshlab.studies.calibration.analysis.stock import LEAST_SURFACE_TOKENS
from dshlab.studies.calibration.analysis.wait_model import fit_waits, scatter
from dshlab.studies.calibration.measuring.variants import Variant
from dshlab.studies.calibration.records import (
    NETWORK_TEST,
    THRESHOLD_SEARCH,
    TINY_TEST,
    Budgets,
    Level,
    Phase,
    Shape,
    SweepNote,
    SweepRow,
    SweepRun,
)

# As shares of the budget: what a typical turn at an emitted size takes, on a quiet machine and at
# the least on a noisy one; and what no run at that size may pass.
_AIM, _LOWEST_AIM, _CEILING = 0.78, 0.52, 0.96
_TOLERANCE = 1.15  # A run within this factor of the aim has found the size.
_TIMEOUT_BUDGETS = 1.5
_MAX_RUNS = 10  # In the search for one size.
_REPEATS: dict[Level, int] = {"warn": 2, "danger": 1}
_NOISY_SCATTER, _REPEATS_WHEN_NOISY = 0.1, 2
_DOUBT_IN_SCATTER = 1.2  # In standard deviations: a few repeats often understate it.
_MAX_PROOFS = 3
_STEP_DOWN = 0.9
_LARGEST_LEAP = 8
# A wait that has grown by less of the budget than this says little about how it grows.
_VISIBLE_SHARE = 0.08
_HEALTHY_ANSWER_S = 24.0


class RunFailed(Exception):
    """A run gave no observation. The message is fit for the records."""


class _OutOfTime(RunFailed):
    pass


class Rig(Protocol):
    """What runs a session: the real harness, or a model of it. It saves each run."""

    runs: list[SweepRun]
    overhead_s: float  # Of the latest run: all but its waits.
    save: Callable[[SweepRow], None]

    def cold_turn(self, variant: Variant, level: Level, phase: Phase, timeout_s: float) -> SweepRun:
        """Time the first turn of a fresh process."""


class Sessions(Protocol):
    """What there is to run."""

    present: Variant
    planned: Variant

    @property
    def prefixes(self) -> Sequence[Variant]: ...

    def contexts(self) -> Sequence[Variant]:
        """Sessions of the planned seq, with ever larger contexts."""

    def prove(self, largest: Shape) -> bool:
        """Try the rows that allow no larger context than this one's."""

    def controls(self) -> Sequence[Variant]:
        """The sessions of the last proof but the planned one, as they are without the rows."""


@dataclass(frozen=True, slots=True)
class _Path:
    """Sessions in ascending size, among which one search chooses."""

    variants: Sequence[Variant]
    sizes: Sequence[int]
    level: Level
    phase: Phase
    repeat_phase: Phase
    repeats: int  # At the size found.


class Search:
    """One sweep. Work that the answer does not need is begun only within `extras_until_s`."""

    def __init__(
        self,
        rig: Rig,
        sessions: Sessions,
        budgets: Budgets,
        scheduler: Scheduler,
        extras_until_s: float | None,
    ) -> None:
        self._rig, self._budgets, self._scheduler = rig, budgets, scheduler
        self._sessions, self._extras_until_s = sessions, extras_until_s
        self._is_extra = False
        self._tried: dict[Shape, tuple[Variant, list[SweepRun]]] = {}
        self._ruled_out: set[Shape] = set()

    def run(self) -> None:
        rig, budget_ms = self._rig, self._budgets.warn_ms
        if self._is_fast(self._sessions.present, "present"):
            self._stage(
                "The test at the planned size", self._is_fast, self._sessions.planned, "planned"
            )
        if not misses_budget(rig.runs, budget_ms):
            self._stage(NETWORK_TEST, self._hold_network)
            self._look_further()
            return
        if self._stage(TINY_TEST, self._is_fast, self._sessions.prefixes[0], "ladder"):
            self._stage("The search for the warn size", self._find_guard_size, "warn")
            self._stage(THRESHOLD_SEARCH, self._find_threshold)
        self._stage(NETWORK_TEST, self._hold_network)
        self._is_extra = True
        if any(run.phase == "confirm" for run in rig.runs):
            self._stage("The search for the danger size", self._find_guard_size, "danger")

    def _stage(self, name: str, work: Callable[..., object], *arguments: object) -> object:
        try:
            return work(*arguments)
        except RunFailed as failure:
            if not (self._is_extra and isinstance(failure, _OutOfTime)):
                self._rig.save(SweepNote(f"{name} stopped: {failure}."))
            return None

    def _look_further(self) -> None:
        """A healthy session is answered quickly, but a wait that clearly grows is followed."""
        waits_ms = [min(run.net_ms for run in runs) for _, runs in self._tried.values()]
        if np.ptp(waits_ms) >= _VISIBLE_SHARE * self._budgets.warn_ms:
            self._is_extra = True
            if self._extras_until_s:
                self._extras_until_s = _HEALTHY_ANSWER_S
            if self._stage("The search for the warn size", self._find_guard_size, "warn"):
                self._stage("The search for the danger size", self._find_guard_size, "danger")

    def _is_fast(self, variant: Variant, phase: Phase) -> bool:
        """A slow run is repeated, in case the machine was busy, unless later runs will test it."""
        limit_ms = USABLE_SHARE * self._budgets.warn_ms
        run = self._time(variant, "warn", phase)
        if not run.is_within(limit_ms) and (run.returned or phase == "ladder"):
            run = self._time(variant, "warn", phase)
        return run.is_within(limit_ms)

    def _hold_network(self) -> None:
        if any(run.network_users for run in self._rig.runs):
            smallest, budget_ms = self._sessions.prefixes[0], self._budgets.warn_ms
            if not any(run.phase == "ladder" for run in self._rig.runs):
                self._time(smallest, "warn", "ladder")
            if not self._run(smallest, "warn", "network", 1.1).is_within(budget_ms / 4):
                self._run(smallest, "warn", "network", 1.1)

    def _control(self, variant: Variant, phase: Phase) -> None:
        if variant.shape not in self._tried:
            self._time(variant, "warn", phase, timeout_budgets=1.1)

    def _find_guard_size(self, level: Level) -> Variant | None:
        prefixes = self._sessions.prefixes
        sizes = [each.shape.seq for each in prefixes]
        return self._settle(_Path(prefixes, sizes, level, "search", "confirm", _REPEATS[level]))

    def _find_threshold(self) -> None:
        rig, budget_ms = self._rig, self._budgets.warn_ms
        was_a_busy_moment = not misses_budget(rig.runs, budget_ms)
        if was_a_busy_moment and self._is_fast(self._sessions.planned, "planned"):
            return
        contexts, planned = self._sessions.contexts(), self._sessions.planned
        self._time(contexts[0], "warn", "after")
        if effect_in_trial(rig.runs, budget_ms).verdict != "helps":
            self._time(contexts[0], "warn", "after")
            self._control(planned, "planned")
        # One slow run may be a busy moment. The slow session must still be slow after the fast one.
        while effect_in_trial(rig.runs, budget_ms).verdict == "helps":
            if rig.runs[-1].phase == "planned" and len(self._tried[planned.shape][1]) > 1:
                break
            self._time(planned, "warn", "planned", timeout_budgets=1.1)
        else:
            return
        usable = [each for each in contexts if each.shape.surface_tokens >= LEAST_SURFACE_TOKENS]
        usable = usable or list(contexts[-1:])
        sizes = [each.shape.surface_tokens for each in usable]
        path = _Path(usable, sizes, "warn", "context", "context", repeats=0)  # The proof is one.
        for _ in range(_MAX_PROOFS):
            largest = self._settle(path)
            if largest is None or largest.shape.surface_tokens < LEAST_SURFACE_TOKENS:
                return
            self._require_time(4 * budget_ms)
            if self._sessions.prove(largest.shape):
                for control in self._sessions.controls():
                    self._control(control, "control")
                return
            if rig.runs[-1].is_within(budget_ms):  # It did not fail by being slow.
                return
            self._ruled_out.add(largest.shape)

    def _settle(self, path: _Path) -> Variant | None:
        """Find the largest session of the path whose typical turn takes what is aimed at."""
        budget_ms, trusts_fit = self._budgets.of(path.level), True
        for _ in range(_MAX_RUNS):
            fast, slow, blocker = self._bracket(path)
            is_close = slow < len(path.sizes) and path.sizes[fast] >= _STEP_DOWN * path.sizes[slow]
            is_close = fast >= 0 and (is_close or fast + 1 == slow)
            if (is_close or slow == 0) and blocker and self._is_doubtful(blocker, path, fast):
                self._time(blocker, path.level, self._tried[blocker.shape][1][0].phase)
                continue
            if slow == 0 or (fast + 1 == len(path.sizes) and path.phase == "search"):
                return None
            model = fit_waits(self._rig.runs, budget_ms)
            expected_ms = [model.ms(each.shape) for each in path.variants]
            index = fast if is_close else self._choose(path, expected_ms, fast, slow, trusts_fit)
            variant = path.variants[index]
            if variant.shape not in self._tried:
                run = self._time(variant, path.level, path.phase)
                trusts_fit = run.returned and 2 / 3 < run.net_ms / max(1, expected_ms[index]) < 1.5
            if not is_close and self._is_short_of_aim(variant.shape, budget_ms):
                continue
            if self._confirm(variant, path):
                return variant
        raise RunFailed("the runs did not settle on a size")

    def _confirm(self, variant: Variant, path: _Path) -> bool:
        budget_ms, repeats = self._budgets.of(path.level), path.repeats
        if path.level == "warn" and scatter(self._rig.runs, budget_ms) > _NOISY_SCATTER:
            repeats = max(repeats, _REPEATS_WHEN_NOISY)
        for _ in range(repeats):
            if not self._is_too_slow(variant.shape, budget_ms):
                self._time(variant, path.level, path.repeat_phase)
        return not self._is_too_slow(variant.shape, budget_ms)

    def _bracket(self, path: _Path) -> tuple[int, int, Variant | None]:
        """The last place known to be short of the aim, the first that is too slow, and why."""
        budget_ms = self._budgets.of(path.level)
        shapes = [variant.shape for variant in path.variants]
        fast, slow, blocker = -1, len(shapes), None
        for tried, (variant, _) in self._tried.items():
            if self._is_too_slow(tried, budget_ms):
                first = next((at for at, each in enumerate(shapes) if each.covers(tried)), slow)
                slow, blocker = (first, variant) if first < slow else (slow, blocker)
            elif self._is_short_of_aim(tried, budget_ms):
                fast = max([fast, *(at for at, each in enumerate(shapes) if tried.covers(each))])
        return min(fast, slow - 1), slow, blocker

    def _choose(
        self, path: _Path, expected_ms: list[float], fast: int, slow: int, trusts_fit: bool
    ) -> int:
        """Go where the fit points. While it knows little or has just been wrong, halve the gap."""
        budget_ms, sizes = self._budgets.of(path.level), np.array(path.sizes)
        returned_ms = [run.net_ms for run in self._rig.runs if run.returned]
        sees_growth = np.ptp(returned_ms or [0]) >= _VISIBLE_SHARE * self._budgets.warn_ms
        within = np.maximum.accumulate(expected_ms) <= self._aim_ms(budget_ms)
        size = float(sizes[max(0, int(within.sum()) - 1)])
        lower = float(sizes[max(0, fast)])
        if slow < len(sizes):
            halfway = max(math.sqrt(lower * sizes[slow]), sizes[slow] / 4)
            is_inside = lower < size < 1.2 * sizes[slow]
            size = size if sees_growth and (is_inside or trusts_fit) else halfway
            size = min(size, _STEP_DOWN * sizes[slow]) if trusts_fit or is_inside else size
        elif path.phase == "search":
            size = min(size, _LARGEST_LEAP * lower)
        index = int(np.searchsorted(sizes, max(size, lower / _STEP_DOWN * (fast >= 0)), "right"))
        return min(max(index - 1, fast + 1), slow - 1)

    def _aim_ms(self, budget_ms: float) -> float:
        margin = NormalDist().inv_cdf(self._budgets.quantile) + _DOUBT_IN_SCATTER
        share = math.exp(-margin * scatter(self._rig.runs, self._budgets.warn_ms))
        return budget_ms * min(_AIM, max(_LOWEST_AIM, share))

    def _typical_ms(self, shape: Shape) -> float:
        runs = self._tried[shape][1]
        return geometric_mean(
            max(0.5, run.net_ms) for run in [r for r in runs if r.returned] or runs
        )

    def _is_short_of_aim(self, shape: Shape, budget_ms: float) -> bool:
        returned = any(run.returned for run in self._tried[shape][1])
        is_short = returned and self._typical_ms(shape) < self._aim_ms(budget_ms) / _TOLERANCE
        return is_short and not self._is_too_slow(shape, budget_ms)

    def _is_too_slow(self, shape: Shape, budget_ms: float) -> bool:
        """One slow run rules a size out, unless it was only a probe and a repeat was fast."""
        runs = self._tried[shape][1]
        limit_ms = min(_CEILING * budget_ms, _TOLERANCE * self._aim_ms(budget_ms))
        return (
            shape in self._ruled_out
            or median_low(run.net_ms for run in runs) > limit_ms
            or any(run.phase == "confirm" and run.net_ms > _CEILING * budget_ms for run in runs)
        )

    def _is_doubtful(self, blocker: Variant, path: _Path, fast: int) -> bool:
        """Whether one slow run stands just above much faster ones: a cliff, or a busy moment."""
        if len(self._tried[blocker.shape][1]) > 1 or blocker.shape in self._ruled_out:
            return False
        below = path.variants[max(0, fast)].shape
        waits_ms = [self._typical_ms(shape) for shape in self._tried if shape.covers(below)]
        return fast < 0 or min(waits_ms) < self._typical_ms(blocker.shape) / 2

    def _time(
        self,
        variant: Variant,
        level: Level,
        phase: Phase,
        timeout_budgets: float = _TIMEOUT_BUDGETS,
    ) -> SweepRun:
        run = self._run(variant, level, phase, timeout_budgets)
        self._tried.setdefault(variant.shape, (variant, []))[1].append(run)
        return run

    def _run(
        self, variant: Variant, level: Level, phase: Phase, timeout_budgets: float
    ) -> SweepRun:
        budget_ms = self._budgets.of(level)
        timeout_ms = timeout_budgets * budget_ms
        if level == "danger":  # A size is of no use without the run that confirms it.
            timeout_ms = 1.05 * budget_ms
        self._require_time(
            timeout_ms + (budget_ms if (level, phase) == ("danger", "search") else 0)
        )
        return self._rig.cold_turn(variant, level, phase, timeout_ms / 1000)

    def _require_time(self, wait_ms: float) -> None:
        """A run that is cut off before the budget would prove nothing."""
        left_s = self._scheduler.left_s
        if self._is_extra and self._extras_until_s:
            left_s = min(left_s, self._extras_until_s - self._scheduler.elapsed_s)
        if self._rig.runs and left_s < self._rig.overhead_s + wait_ms / 1000:
            raise _OutOfTime("it reached the time limit")
