"""Where a sweep stands: what its runs have shown, and which are needed next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from dshlab.studies.growth.analysis.costs import (
    WAITS,
    Added,
    WaitName,
    added,
    allowed_ms,
    completed,
    long_steps,
)
from dshlab.studies.growth.analysis.law import telling_sizes
from dshlab.studies.growth.analysis.rule import Standing, has_doubled, standing_of_wait
from dshlab.studies.growth.records import GrowthRun, GrowthSettings, SessionSize

GateVerdict = Literal["pass", "fail", "inconclusive"]

_BASE_RUNS = 2
_BROKEN_RUNS = 2  # One could be an accident.
_MAX_MISSING = 2
MAX_REPEATS = 6
_MAX_REPEATS_ON_THE_WAY = 3  # What is still unclear then is clearer at the next size.


class GrowthArm(NamedTuple):
    size: SessionSize
    with_plugin: bool


class SweepState(NamedTuple):
    verdict: GateVerdict  # If no more runs are made.
    size: SessionSize  # At which it was decided, or got stuck.
    needed: Sequence[GrowthArm] = ()
    wait: WaitName | None = None  # That grew the most.
    broken: GrowthRun | None = None  # A run that did not complete, and decides the verdict.


@dataclass(frozen=True)
class GrowthSweep:
    settings: GrowthSettings
    runs: Sequence[GrowthRun]
    shows_quiet_time: bool = False

    @property
    def base(self) -> SessionSize:
        return self.settings.sizes[0]

    def as_judged(self) -> "GrowthSweep":
        """If it passed only once load was allowed for, its times are best shown so."""
        verdict, size, _, wait, _ = self.state()
        by_quiet_time = wait and self.growth_ms(size, wait) > self.limit_ms(size, wait)
        return replace(self, shows_quiet_time=verdict == "pass" and bool(by_quiet_time))

    @property
    def waits(self) -> list[WaitName]:
        """Earlier releases played no long turn."""
        return [wait for wait in WAITS if wait != "long-turn" or long_steps(self.runs)]

    def reference(self, size: SessionSize, wait: WaitName) -> Added:
        """What the cost at a size is set against."""
        return self.cost(self.base, wait)

    def limit_ms(self, size: SessionSize, wait: WaitName) -> float:
        return allowed_ms(self.settings.budget_ms, wait, self.reference(size, wait))

    def cost(self, size: SessionSize, wait: WaitName) -> Added:
        return added(self.runs, size, WAITS[wait])

    def times_ms(self, size: SessionSize, wait: WaitName) -> list[float]:
        """The fastest first."""
        cost = self.cost(size, wait)
        return sorted(cost.quiet_ms if self.shows_quiet_time else cost.ms)

    def growth_ms(self, size: SessionSize, wait: WaitName) -> float:
        before = self.reference(size, wait)
        before_ms = min(before.quiet_ms if self.shows_quiet_time else before.ms)
        return self.times_ms(size, wait)[0] - before_ms

    def measured_sizes(self) -> list[SessionSize]:
        return sorted({run.size for run in self.runs if self._count(run.size, True)})

    def costs_by_size(self, wait: WaitName) -> dict[SessionSize, float]:
        """If the plugin changes stock's work, its cost is known only where stock ran too."""
        sizes = self.measured_sizes()
        if self.cost(sizes[-1], wait).changes_ms:
            sizes = [size for size in sizes if size == self.base or self._count(size, False)]
        return {size: self.times_ms(size, wait)[0] for size in sizes}

    def state(self) -> SweepState:
        """Climb through the sizes, and stop at the first clear failure."""
        for size in self.settings.sizes:
            if state := self._trouble(size) or self._judged(size):
                break
        else:
            state = SweepState("pass", size, wait=self._steepest(size, self.waits))
        missing = [run for run in self.runs if run.outcome == "missing"]
        if len(missing) >= _MAX_MISSING and state.needed:
            return state._replace(needed=(), broken=missing[-1])
        return state

    def _count(self, size: SessionSize, with_plugin: bool) -> int:
        return len(completed(self.runs, size, with_plugin))

    def _broken(self, size: SessionSize, with_plugin: bool) -> list[GrowthRun]:
        arm = [run for run in self.runs if (run.size, run.with_plugin) == (size, with_plugin)]
        return [run for run in arm if run.outcome not in ("completed", "missing")]

    def _trouble(self, size: SessionSize) -> SweepState | None:
        """A run that broke is the plugin's fault if that recurs, and stock gets through."""
        if in_stock := self._broken(size, False):
            return SweepState("inconclusive", size, broken=in_stock[-1])
        if not (broken := self._broken(size, True)):
            return None
        needed = [GrowthArm(size, False)] * (not self._count(size, False))
        recurred = len(broken) >= _BROKEN_RUNS
        if not recurred and self._count(size, True) < _MAX_REPEATS_ON_THE_WAY:
            needed.append(GrowthArm(size, True))
        verdict: GateVerdict = "fail" if recurred and not needed else "inconclusive"
        return SweepState(verdict, size, needed, broken=broken[-1])

    def _judged(self, size: SessionSize) -> SweepState | None:
        if self._count(size, True) < (_BASE_RUNS if size == self.base else 1):
            return SweepState("inconclusive", size, [GrowthArm(size, True)])
        if size == self.base:
            return None
        standings = {wait: self._standing(size, wait) for wait in self.waits}
        if over := [wait for wait, stands in standings.items() if stands == "over"]:
            return self._failure(size, self._steepest(size, over))
        is_largest = size == self.settings.sizes[-1]
        if unsure := [wait for wait, stands in standings.items() if stands == "open"]:
            wait = self._steepest(size, unsure)
            is_steep = has_doubled(self.cost(self.base, wait), self.cost(size, wait))
            most = MAX_REPEATS if is_largest else _MAX_REPEATS_ON_THE_WAY if is_steep else 0
            if (needed := self._repeats(size, most)) or is_largest:
                return SweepState("inconclusive", size, needed, wait)
        if is_largest and not self._count(size, False):
            return SweepState("inconclusive", size, [GrowthArm(size, False)])
        return None

    def _standing(self, size: SessionSize, wait: WaitName) -> Standing:
        base, large = (partial(added, self.runs, one) for one in (self.base, size))
        stands = standing_of_wait(base, large, wait, self.settings.budget_ms)
        return self._unless_cut(stands, size, wait)

    def _unless_cut(self, stands: Standing, size: SessionSize, wait: WaitName) -> Standing:
        """A long turn that ran out of time shows only a part of the cost."""
        fewest = min(long_steps(completed(self.runs, size, True)), default=0)
        is_cut = wait == "long-turn" and fewest < max(long_steps(self.runs), default=0)
        return "open" if is_cut and stands == "within" else stands

    def _repeats(self, size: SessionSize, most: int) -> list[GrowthArm]:
        """The arms take turns, so that they meet the same load."""
        wanted = {GrowthArm(size, True): most, GrowthArm(self.base, True): most}
        if any(self.cost(size, one).changes_ms for one in WAITS):
            wanted |= {GrowthArm(size, False): most, GrowthArm(self.base, False): min(most, 2)}
        else:
            wanted[GrowthArm(size, False)] = min(most, 1)
        needed = (arm for arm, runs in wanted.items() if self._count(*arm) < runs)
        return sorted(needed, key=lambda arm: self._count(*arm))

    def _failure(self, size: SessionSize, wait: WaitName) -> SweepState:
        if not self._count(size, False):  # It may be work that stock would have done anyway.
            return SweepState("inconclusive", size, [GrowthArm(size, False)], wait)
        kinds = (True, False) if self.cost(size, wait).changes_ms else (True,)
        needed = [
            GrowthArm(other, with_plugin)
            for other in telling_sizes(size)
            for with_plugin in kinds
            if not self._count(other, with_plugin) and not self._broken(other, with_plugin)
        ]
        return SweepState("fail", size, needed[:1], wait)

    def _steepest(self, size: SessionSize, waits: Sequence[WaitName]) -> WaitName:
        return max(waits, key=lambda wait: self.growth_ms(size, wait) / self.limit_ms(size, wait))
