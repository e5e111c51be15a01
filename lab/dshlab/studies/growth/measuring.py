"""The runs of a sweep, within its time limit."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from dshlab.engine.process import play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Instruments, LongTurn, Script
from dshlab.harness import Setup
from dshlab.progress import progress
from dshlab.recorder.timeline import Timeline
from dshlab.recorder.trace import WaitKind
from dshlab.studies.growth.analysis.costs import own_ms
from dshlab.studies.growth.analysis.sweep import GrowthArm
from dshlab.studies.growth.analysis.versions import sweep_of
from dshlab.studies.growth.records import BASE, GrowthRun, GrowthSettings, SessionSize
from dshlab.synth import Recipe, generate

_HANG_S = 15  # Besides a few budgets.
_OPEN_S_PER_SEQ = 5e-5  # Five times what stock takes to open a session.
_NEXT_SIZE_FACTOR = 2  # How much longer a process is expected to take at the next size.
_LONG_TURN_MS = 1500  # A plugin that is slow at any size gets only as many steps as fit in this.
_FEWEST_STEPS = 2  # So that there is a tool call.


class SweepRunner:
    def __init__(
        self, settings: GrowthSettings, setup: Setup, without: Setup, scratch: Path
    ) -> None:
        self.timelines: dict[tuple[SessionSize, WaitKind], Timeline] = {}  # With the plugin.
        self.runs: list[GrowthRun] = []
        self.causes: dict[str, str] = {}  # By outcome, in the harness's words. Never recorded.
        self._settings, self._setup, self._scratch = settings, setup, scratch
        self._without = without
        self._scheduler = Scheduler("growth", time_limit_s=settings.time_limit_s)
        self._hang_s = _HANG_S + 5 * settings.budget_ms / 1000

    def run(self, save: Callable[[GrowthRun], None]) -> None:
        """Until the sweep needs no more runs, or none that it needs fits in the time left."""
        with progress("growth", None) as bar:
            turn = self._long_turn()
            while True:
                needed = sweep_of(self._settings, self.runs).state().needed
                if (arm := next(filter(self._fits, needed), None)) is None:
                    return
                self.runs.append(self._play(arm, turn))
                save(self.runs[-1])
                bar.update()

    def _long_turn(self) -> LongTurn:
        """All runs take the same number of steps, so that their costs can be compared."""
        timeout_s = self._scheduler.timeout_s(self._hang_s)
        script = Script(timeout_s=timeout_s, instruments=Instruments(linger=False))
        warm = play(self._setup, self._log(BASE), script).trace.wait("warm")
        step_ms = own_ms(*warm.foreign) if warm else 0
        steps = min(LongTurn().steps, int(_LONG_TURN_MS / max(step_ms, 1)))
        return LongTurn(steps=max(steps, _FEWEST_STEPS))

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

    def _play(self, arm: GrowthArm, turn: LongTurn) -> GrowthRun:
        log, started_s = self._log(arm.size), self._scheduler.elapsed_s
        setup = self._setup if arm.with_plugin else self._without
        hang_s = self._hang_s + _OPEN_S_PER_SEQ * arm.size.seq
        timeout_s = self._scheduler.timeout_s(hang_s)
        script = Script(
            steps=("open", "turn", "turn", turn),
            warm_up=("open", "turn"),
            timeout_s=timeout_s,
            instruments=Instruments(),
        )
        played = play(setup, log, script)
        for wait in played.trace.waits:
            if arm.with_plugin and wait.timeline and wait.timeline.samples:
                self.timelines[arm.size, wait.kind] = wait.timeline
        duration_s = round(self._scheduler.elapsed_s - started_s, 2)
        warm_up = played.warm_up.in_brief() if played.warm_up else None
        run = GrowthRun(*arm, played.trace.in_brief(), duration_s, timeout_s < hang_s, warm_up)
        if played.cause:
            self.causes[run.outcome] = played.cause
        return run
