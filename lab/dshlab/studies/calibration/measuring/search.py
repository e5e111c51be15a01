"""Which session to run next: a bisection on size, whose result fresh runs must then confirm."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import NormalDist, median_low
from typing import Protocol

from dshlab.engine.scheduler import Scheduler
from dshlab.recorder.trace import REQUESTS
from dshlab.studies.calibration.analysis.compaction_effect import USABLE_SHARE, effect_in_trial
from dshlab.studies.calibration.analysis.decision import misses_budget
from dshlab.studies.calibration.analysis.stock import LEAST_SURFACE_TOKENS, PROOF_TURNS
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

TIMEOUT_BUDGETS: dict[Level, float] = {"warn": 1.25, "danger": 1.05}
# The most of the budget that a typical turn may take: on a quiet machine, and on the noisiest.
_QUIET_SHARE, _NOISIEST_SHARE = 0.82, 0.58
_DOUBT_IN_SCATTER = 1.2  # In standard deviations: a few repeats often understate it.
_AIM, _NEAR = 0.9, 0.8  # Shares of that limit. A run that is near has found the size.
_MAX_RUNS = 20  # In the search for one size.
_REPEATS: dict[Level, int] = {"warn": 2, "danger": 1}
_MAX_PROOFS = 3
_PLANNED_TEST = "The test at the planned size"


class RunFailed(Exception):
    """A run gave no observation. The message is fit for the records."""


class _OutOfTime(Exception):
    """Work that the answer does not need is left out, with no note."""


class Rig(Protocol):
    """What runs a session: the real harness, or a model of it. It saves each run."""

    runs: list[SweepRun]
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


class Search:
    """One sweep. The danger size, which the answer does not need, must fit in `extras_until_s`.

    A busy machine only ever adds time, so a slow run that decides anything is repeated.
    """

    def __init__(
        self,
        rig: Rig,
        sessions: Sessions,
        budgets: Budgets,
        scheduler: Scheduler,
        extras_until_s: float | None,
    ) -> None:
        self._rig, self._budgets, self._scheduler = rig, budgets, scheduler
        self._sessions, self._extras_until_s = sessions, extras_until_s or math.inf
        self._tried: dict[Shape, tuple[Variant, list[SweepRun]]] = {}
        self._ruled_out: set[Shape] = set()
        self._overhead_s = 0.0  # Of the latest run: all but its turn.

    def run(self) -> None:
        sessions, runs, budget_ms = self._sessions, self._rig.runs, self._budgets.warn_ms
        if self._time(sessions.present, "present").is_within(USABLE_SHARE * budget_ms):
            self._stage(_PLANNED_TEST, lambda: self._time(sessions.planned, "planned"))
        self._stage(NETWORK_TEST, self._hold_network)
        if not misses_budget(runs, budget_ms):
            return
        if not self._stage(TINY_TEST, lambda: self._is_fast(sessions.prefixes[0], "ladder")):
            return
        helps = self._stage(THRESHOLD_SEARCH, self._compaction_helps)
        if not misses_budget(runs, budget_ms):
            return
        warn = self._stage("The search for the warn size", lambda: self._find_size("warn"))
        if helps and misses_budget(runs, budget_ms):
            self._stage(THRESHOLD_SEARCH, self._find_threshold)
        if warn:
            self._ruled_out.clear()  # They were too slow only for the warn budget.
            with suppress(_OutOfTime):
                self._stage("The search for the danger size", lambda: self._find_size("danger"))

    def _stage(self, name: str, work: Callable[[], object]) -> object:
        try:
            return work()
        except RunFailed as failure:
            self._rig.save(SweepNote(f"{name} stopped: {failure}."))
            return None

    def _is_fast(self, variant: Variant, phase: Phase) -> bool:
        limit_ms = USABLE_SHARE * self._budgets.warn_ms
        return any(self._time(variant, phase).is_within(limit_ms) for _ in range(2))

    def _hold_network(self) -> None:
        """Only the instruments tell a plugin that waits for its server from one that relays."""
        if any(run.trace.refusals for run in self._rig.runs):
            smallest = self._sessions.prefixes[0]
            if self._run(smallest, "refused", "warn").trace.asked_for(*REQUESTS):
                self._run(smallest, "network", "warn")

    def _compaction_helps(self) -> bool:
        """The planned session must still be slow after the compacted one was fast."""
        self._is_fast(self._sessions.contexts()[0], "after")
        self._is_fast(self._sessions.planned, "planned")
        return effect_in_trial(self._rig.runs, self._budgets.warn_ms).verdict == "helps"

    def _find_size(self, level: Level) -> Variant | None:
        prefixes = self._sessions.prefixes
        while (found := self._bisect(prefixes, "search", level)) not in (None, prefixes[-1]):
            assert found is not None
            limit_ms = USABLE_SHARE * self._budgets.of(level)
            fresh = (self._time(found, "confirm", level) for _ in range(_REPEATS[level]))
            if not all(run.is_within(limit_ms) for run in fresh):
                self._ruled_out.add(found.shape)
            if not self._is_too_slow(found.shape, level):
                return found
        return None

    def _find_threshold(self) -> None:
        rig, sessions, budget_ms = self._rig, self._sessions, self._budgets.warn_ms
        usable = [c for c in sessions.contexts() if c.shape.surface_tokens >= LEAST_SURFACE_TOKENS]
        for _ in range(_MAX_PROOFS):
            if (largest := self._bisect(usable, "context", "warn")) is None:
                return
            self._require_time(PROOF_TURNS * budget_ms)
            if sessions.prove(largest.shape):
                for control in sessions.controls():
                    if control.shape not in self._tried:
                        self._time(control, "control")
                return
            if rig.runs[-1].is_within(budget_ms):  # It did not fail by being slow.
                return
            self._ruled_out.add(largest.shape)

    def _bisect(self, variants: Sequence[Variant], phase: Phase, level: Level) -> Variant | None:
        """About the largest of these, which ascend, whose turn keeps the limit."""
        shapes, certain = [variant.shape for variant in variants], set(self._ruled_out)
        for _ in range(_MAX_RUNS):
            slow, blocker = len(shapes), None
            for tried in self._tried:
                if self._is_too_slow(tried, level):
                    first = next((at for at in range(slow) if shapes[at].covers(tried)), slow)
                    slow, blocker = first, tried if first < slow else blocker
            known = [at for at in range(slow) if self._has_returned(shapes[at])]
            fast = max(known, default=-1)
            if known and self._typical_ms(shapes[fast]) >= _NEAR * self._limit_ms(level):
                return variants[fast]
            if fast + 1 < slow:
                self._time(variants[self._between(shapes, fast, slow, level)], phase, level)
            elif blocker and blocker not in certain:  # A cliff, or a busy moment.
                certain.add(blocker)
                variant, runs = self._tried[blocker]
                self._time(variant, runs[0].phase, level)
            else:
                return variants[fast] if known else None
        raise RunFailed("the runs did not settle on a size")

    def _between(self, shapes: Sequence[Shape], fast: int, slow: int, level: Level) -> int:
        """Where the fit points, if that is in the gap. Halving alone ends nearer the limit."""
        model = fit_waits(self._rig.runs, self._budgets.warn_ms)
        guess = bisect(shapes, _AIM * self._limit_ms(level), key=model.ms)
        return guess if fast < guess < slow else (fast + slow) // 2

    def _limit_ms(self, level: Level) -> float:
        """For a typical turn, so that the quantile of all turns keeps the budget."""
        margin = NormalDist().inv_cdf(self._budgets.quantile) + _DOUBT_IN_SCATTER
        share = math.exp(-margin * scatter(self._rig.runs, self._budgets.warn_ms))
        return self._budgets.of(level) * min(_QUIET_SHARE, max(_NOISIEST_SHARE, share))

    def _has_returned(self, shape: Shape) -> bool:
        return shape in self._tried and any(run.returned for run in self._tried[shape][1])

    def _typical_ms(self, shape: Shape) -> float:
        runs = self._tried[shape][1]
        returned_ms = [run.net_ms for run in runs if run.returned]
        return median_low(returned_ms) if returned_ms else max(run.net_ms for run in runs)

    def _is_too_slow(self, shape: Shape, level: Level) -> bool:
        return shape in self._ruled_out or self._typical_ms(shape) > self._limit_ms(level)

    def _time(self, variant: Variant, phase: Phase, level: Level = "warn") -> SweepRun:
        run = self._run(variant, phase, level)
        self._tried.setdefault(variant.shape, (variant, []))[1].append(run)
        return run

    def _run(self, variant: Variant, phase: Phase, level: Level) -> SweepRun:
        timeout_ms = TIMEOUT_BUDGETS[level] * self._budgets.of(level)
        began_s = self._scheduler.elapsed_s
        if level == "danger" and began_s + timeout_ms / 1000 > self._extras_until_s:
            raise _OutOfTime
        self._require_time(timeout_ms)
        run = self._rig.cold_turn(variant, level, phase, timeout_ms / 1000)
        self._overhead_s = self._scheduler.elapsed_s - began_s - run.cold.ms / 1000
        return run

    def _require_time(self, wait_ms: float) -> None:
        """A run that is cut off before the budget would prove nothing."""
        if self._rig.runs and self._scheduler.left_s < self._overhead_s + wait_ms / 1000:
            raise RunFailed("it reached the time limit")
