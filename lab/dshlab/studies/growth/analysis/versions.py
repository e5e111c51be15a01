"""Where a comparison of two versions stands. The old one takes the place of stock DSH."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace as amend

from dshlab.studies.growth.analysis.costs import (
    WAITS,
    Added,
    WaitName,
    added,
)
from dshlab.studies.growth.analysis.rule import Standing, standing_of_wait
from dshlab.studies.growth.analysis.sweep import MAX_REPEATS, GrowthArm, GrowthSweep, SweepState
from dshlab.studies.growth.records import GrowthRun, GrowthSettings, SessionSize

_LEAST_RUNS = 2


@dataclass(frozen=True)
class VersionSweep(GrowthSweep):
    """Its growth is from the old version to the new, at one size."""

    @property
    def old_runs(self) -> list[GrowthRun]:
        return [amend(run, with_plugin=True) for run in self.runs if not run.with_plugin]

    def as_judged(self) -> GrowthSweep:
        return self

    def reference(self, size: SessionSize, wait: WaitName) -> Added:
        return added(self.old_runs, size, WAITS[wait])

    def state(self) -> SweepState:
        for size in self.settings.sizes:
            if state := self._unusable(size) or self._compared(size):
                return state
        return SweepState("pass", size, wait=self._steepest(size, self.waits))

    def _unusable(self, size: SessionSize) -> SweepState | None:
        """Only a hang that recurs is worse. A version that does not work has no speed."""
        for run in self.runs:
            outcome = amend(run, with_plugin=True).outcome
            if outcome != "completed" and not (outcome == "hangs" and run.with_plugin):
                return SweepState("inconclusive", run.size, broken=run)
        return self._trouble(size)

    def _compared(self, size: SessionSize) -> SweepState | None:
        arms = sorted(
            (GrowthArm(size, is_new) for is_new in (True, False)), key=lambda a: self._count(*a)
        )
        if (runs := self._count(*arms[0])) < _LEAST_RUNS:
            return SweepState("inconclusive", size, arms[:1])
        standings = {wait: self._standing(size, wait) for wait in self.waits}
        if over := [wait for wait, stands in standings.items() if stands == "over"]:
            return SweepState("fail", size, wait=self._steepest(size, over))
        if unsure := [wait for wait, stands in standings.items() if stands == "open"]:
            needed = arms[:1] * (runs < MAX_REPEATS)
            return SweepState("inconclusive", size, needed, self._steepest(size, unsure))
        return None

    def _standing(self, size: SessionSize, wait: WaitName) -> Standing:
        old, new = (partial(added, runs, size) for runs in (self.old_runs, self.runs))
        stands = standing_of_wait(old, new, wait, self.settings.budget_ms)
        return self._unless_cut(stands, size, wait)


def sweep_of(settings: GrowthSettings, runs: Sequence[GrowthRun]) -> GrowthSweep:
    return (VersionSweep if settings.against else GrowthSweep)(settings, runs)
