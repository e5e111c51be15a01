"""The one way to run a process: a fresh harness plays a script on a copy of a log."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dshlab.engine import instruments
from dshlab.engine.causes import with_cause
from dshlab.engine.failure import Failure, attempt
from dshlab.engine.script import KeepLog, Script
from dshlab.engine.steps import Stage
from dshlab.harness import Harness, HarnessError, Setup
from dshlab.harness.own_names import row_name
from dshlab.harness.quoting import code_files, fixed_words
from dshlab.recorder.trace import ProcessTrace, Wait

_SHORTEST_PATIENCE_S = 5  # For booting and opening, which take seconds on a busy machine.
_OPEN_ALLOWANCE_S_PER_MB = 2  # Of compressed log: several times what loading takes.
SLOW_MACHINE_ALLOWANCE_S = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """All that one process showed. Only its traces are fit for records."""

    trace: ProcessTrace
    warm_up: ProcessTrace | None = None  # A warm-up that did not work is the `trace` instead.
    error: Exception | None = None  # Why there is no trace, or what ended the process.
    cause: str | None = None  # The words of the first error, without what they quote.
    answers: Mapping[str, Any] = field(default_factory=dict)  # Of the script's calls.
    build: str = ""  # Which DSH ran, in words.
    network_isolated: bool = False
    not_measured: tuple[str, ...] = ()  # Sentences on what the copy lacks.
    data_left_out: tuple[str, ...] = ()
    missing_preset: str | None = None  # The web app mounted its default in place of this one.

    @classmethod
    def failed(cls, failure: Failure) -> "Run":
        trace = ProcessTrace(failure=failure.kind)
        return cls(trace=trace, error=failure.error, cause=str(failure.error))


def play(setup: Setup, log: Path, script: Script) -> Run:
    """A hang or an error is a wait in the trace. A fault of the lab is the trace's `failure`."""
    return Player(setup, log, script).play()


def migrated(log: Path, setup: Setup, folder: Path) -> Path | Failure:
    """A copy in the format of the setup's build, so that no timed run pays for the migration."""
    copy = folder / f"migrated-{setup.release or 'own'}.zstd"
    run = play(
        Setup(release=setup.release, dsh=setup.dsh), log, Script(steps=("open", KeepLog(copy)))
    )
    return copy if copy.exists() else Failure("not-migrated", HarnessError(run.cause or ""))


class Player:
    """`play`, for a study that boots a few processes at once and then times them one by one."""

    def __init__(self, setup: Setup, log: Path, script: Script) -> None:
        self._setup, self._log, self._script = setup, log, script
        self._boot_s = max(script.timeout_s, script.patience_s, _SHORTEST_PATIENCE_S)
        self._open_s = self._boot_s + _OPEN_ALLOWANCE_S_PER_MB * log.stat().st_size / 1e6
        self._booted: Stage | None = None
        self._held = ExitStack()

    def boot(self) -> None:
        """If this fails, `play` tries again."""
        booted = attempt(self._boot, attempts=1)
        self._booted = booted if isinstance(booted, Stage) else None

    def close(self) -> None:
        self._booted = None
        self._held.close()

    def play(self) -> Run:
        run = self._attempt()
        if run.trace.waits and _may_be_the_machine(run.trace):
            self._boot_s += SLOW_MACHINE_ALLOWANCE_S
            return self._attempt()
        if self._script.instruments and run.answers.get(instruments.CRASHED_AHEAD):
            # A plugin's watchdog may have fired before the work that would have cleared it.
            in_real_time = replace(self._script.instruments, skips_ahead=False)
            self._script = replace(self._script, instruments=in_real_time)
            return self._attempt()
        return run

    def _attempt(self) -> Run:
        run = attempt(self._play)
        return Run.failed(run) if isinstance(run, Failure) else run

    def _boot(self) -> Stage:
        self.close()
        setup, script = self._setup, self._script
        if script.instruments:
            setup = instruments.loaded_by(setup, script.instruments, self._boot_s)
        dsh = self._held.enter_context(Harness(setup))
        dsh.place(self._log)
        return self._started(dsh, replace(script, steps=script.warm_up or script.steps))

    def _started(self, dsh: Harness, script: Script) -> Stage:
        stage = Stage(dsh, script, boot_s=self._boot_s, open_s=self._open_s)
        stage.boot()
        return stage

    def _play(self) -> Run:
        try:
            stage = self._booted or self._boot()
            try:
                stage.play()
                run = self._run_of(stage)
                if not self._script.warm_up or run.trace.stopped:
                    return run
                stage.dsh.stop()
                instruments.forget(stage)
                stage = self._started(stage.dsh, self._script)
                stage.play()
                return replace(self._run_of(stage), warm_up=run.trace)
            except HarnessError as error:
                error.args = (fixed_words(str(error), code_files(self._setup, stage.dsh.build)),)
                raise
        finally:
            self.close()

    def _run_of(self, stage: Stage) -> Run:
        dsh = stage.dsh
        trace = ProcessTrace(
            waits=stage.waits,
            plugins_left_out=tuple(dsh.plugins_left_out),
            refusals=len(dsh.refusals),
        )
        if self._script.instruments:
            trace = instruments.read(stage, trace)
        cause, error = stage.words, stage.error
        if cause and self._setup.runs_foreign_code:
            trace = with_cause(trace, cause, dsh)
        if cause := cause or (dsh.why_left_out if dsh.plugins_left_out else None):
            code = list(code_files(self._setup, dsh.build))
            rows = [row_name(row) for row in getattr(error, "rows", ())]
            cause = fixed_words(cause, code, rows)
            if error:
                error.args = (fixed_words(str(error), code, rows),)
        is_mounted = stage.loaded is None or stage.loaded.preset == dsh.wanted_preset
        return Run(
            trace=trace,
            error=error,
            cause=cause,
            answers=stage.answers,
            build=dsh.build.label,
            network_isolated=dsh.network_isolated,
            not_measured=tuple(dsh.not_measured),
            data_left_out=dsh.copied.data_left_out,
            missing_preset=None if is_mounted else dsh.wanted_preset,
        )


def _may_be_the_machine(trace: ProcessTrace) -> bool:
    """Whether the boot ended for no reason that DSH gave, with no plugin seen at it."""
    boot: Wait = trace.waits[0]
    is_unexplained = boot.is_stuck or boot.error_code in ("unknown", "killed")
    holder = next(
        (s for s in boot.foreign if boot.running and s.plugin == boot.running.plugin), None
    )
    return is_unexplained and holder is None and boot.thrown_by not in trace.foreign
