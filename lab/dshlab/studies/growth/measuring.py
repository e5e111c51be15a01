"""The runs of a sweep, within its time limit."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

from dshlab.engine.process import play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Instruments, Script
from dshlab.harness import Setup
from dshlab.progress import progress
from dshlab.studies.growth.analysis.sweep import GrowthArm, GrowthSweep
from dshlab.studies.growth.records import GrowthRun, GrowthSettings, SessionSize
from dshlab.synth import Recipe, generate

_HANG_S = 15  # Besides a few budgets.
_OPEN_S_PER_SEQ = 5e-5  # Five times what stock takes to open a session.
_NEXT_SIZE_FACTOR = 2  # How much longer a process is expected to take at the next size.


class SweepRunner:
    def __init__(self, settings: GrowthSettings, setup: Setup, scratch: Path) -> None:
        self.runs: list[GrowthRun] = []
        self.causes: dict[str, str] = {}  # By outcome, in the harness's words. Never recorded.
        self._settings, self._setup, self._scratch = settings, setup, scratch
        self._scheduler = Scheduler("growth", time_limit_s=settings.time_limit_s)
        self._hang_s = _HANG_S + 5 * settings.budget_ms / 1000

    def run(self, save: Callable[[GrowthRun], None]) -> None:
        """Until the sweep needs no more runs, or none that it needs fits in the time left."""
        with progress("growth", None) as bar:
            while True:
                needed = GrowthSweep(self._settings, self.runs).state().needed
                if (arm := next(filter(self._fits, needed), None)) is None:
                    return
                self.runs.append(self._play(arm))
                save(self.runs[-1])
                bar.update()

    def _fits(self, arm: GrowthArm) -> bool:
        """Whether it is likely to end within the time limit."""
        done = [run for run in self.runs if run.with_plugin >= arm.with_plugin]
        as_large = [run for run in done if run.size >= arm.size]
        if as_large:
            nearest = min(run.size for run in as_large)
            expected_s = median(run.duration_s for run in as_large if run.size == nearest)
        else:
            expected_s = _NEXT_SIZE_FACTOR * max((run.duration_s for run in done), default=0)
        return expected_s < self._scheduler.left_s

    def _log(self, size: SessionSize) -> Path:
        path = self._scratch / f"{size.seq}-{size.surface_nodes}.jsonl.zstd"
        if not path.exists():
            generate(Recipe.uniform(*size, format=self._settings.log_format), path)
        return path

    def _play(self, arm: GrowthArm) -> GrowthRun:
        log, started_s = self._log(arm.size), self._scheduler.elapsed_s
        setup = self._setup if arm.with_plugin else replace(self._setup, plugins=())
        hang_s = self._hang_s + _OPEN_S_PER_SEQ * arm.size.seq
        timeout_s = self._scheduler.timeout_s(hang_s)
        played = play(setup, log, Script(timeout_s=timeout_s, instruments=Instruments()))
        duration_s = round(self._scheduler.elapsed_s - started_s, 2)
        run = GrowthRun(*arm, played.trace.in_brief(), duration_s, is_hurried=timeout_s < hang_s)
        if played.cause:
            self.causes[run.outcome] = played.cause
        return run
