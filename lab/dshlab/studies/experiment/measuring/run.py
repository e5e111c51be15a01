"""Preparing the copies, running the blocks, and saving each process as it ends."""

import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import msgspec

from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.experiment.process import ProcessRun, migrated, run_process
from dshlab.harness import Build, Setup, TurnResult, build_of, choose_build
from dshlab.harness.copies import prepared_copy
from dshlab.log.errors import LabWarning
from dshlab.log.text import LogText
from dshlab.scratch import scratch_folder
from dshlab.studies.experiment.records import (
    EXPERIMENT,
    ArmInfo,
    CopyNote,
    Ended,
    ExperimentPlan,
    LogInfo,
    Measure,
    ProcessRow,
)
from dshlab.synth import Recipe, generate

_LEAST_START_TIMEOUT_S = 30  # A short timeout for turns must not fail a healthy boot.
_HOPELESS_AFTER_RUNS = 2


@dataclass(frozen=True, slots=True)
class RunOptions:
    blocks: int
    warm_turns: int
    timeout_s: float
    time_limit_s: float | None
    seed: int


@dataclass(frozen=True, slots=True)
class _Cell:
    """One arm on one log."""

    arm: str
    log: str
    setup: Setup
    version: str
    copy: Path | Failure
    adaptations: tuple[str, ...]


def record_experiment(
    arms: Mapping[str, Setup], logs: Mapping[str, Recipe | Path], options: RunOptions, folder: Path
) -> None:
    with ExitStack() as held:
        scratch = held.enter_context(scratch_folder())
        paths = {
            name: generate(log, scratch / f"{n}.zstd").path if isinstance(log, Recipe) else log
            for n, (name, log) in enumerate(logs.items())
        }
        plan = _plan(arms, logs, paths, options)
        scheduler = Scheduler("experiment", seed=options.seed, time_limit_s=options.time_limit_s)
        with_control = {**arms, plan.control: arms[plan.arms[0].name]}
        cells = _prepare(with_control, paths, scheduler, held)
        runner = _Runner(scheduler, options)
        noted: set[str] = set()
        with EXPERIMENT.create(folder, plan) as save:
            for trial in scheduler.blocks(cells, runner.run, options.blocks):
                if trial.result is not None:
                    save(runner.row(trial.arm, trial.block, trial.result))
                if isinstance(trial.result, ProcessRun):
                    for note in (*trial.arm.adaptations, *trial.result.not_measured):
                        if note not in noted:
                            noted.add(note)
                            save(CopyNote(note))
            save(Ended(round(scheduler.elapsed_s, 1), scheduler.ran_out_of_time))


def _plan(
    arms: Mapping[str, Setup],
    logs: Mapping[str, Recipe | Path],
    paths: Mapping[str, Path],
    options: RunOptions,
) -> ExperimentPlan:
    control = next(iter(arms))
    while control in arms:
        control += " again"
    headers = {name: LogText(path).header for name, path in paths.items()}
    return ExperimentPlan(
        arms=tuple(
            ArmInfo(
                name,
                tuple(plugin.path.name for plugin in setup.plugins),
                setup.profile.name if setup.profile else None,
            )
            for name, setup in arms.items()
        ),
        control=control,
        logs=tuple(
            LogInfo(name, header.id, header.version, isinstance(logs[name], Recipe))
            for name, header in headers.items()
        ),
        blocks=options.blocks,
        seed=options.seed,
        warm_turns=options.warm_turns,
        timeout_s=options.timeout_s,
        time_limit_s=options.time_limit_s,
    )


def _prepare(
    arms: Mapping[str, Setup], paths: Mapping[str, Path], scheduler: Scheduler, held: ExitStack
) -> list[_Cell]:
    """One copy of each log for each build, already in that build's format."""
    cells = []
    ready: dict[tuple[str, Build], tuple[Path | Failure, tuple[str, ...]]] = {}
    for name, path in paths.items():
        log_format = LogText(path).header.version
        for arm, setup in arms.items():
            chosen = choose_build(setup, log_format)
            build = build_of(chosen)
            if (name, build) not in ready:
                prepared = held.enter_context(prepared_copy(path, chosen))
                copy: Path | Failure = prepared.path
                if log_format < build.log_format:
                    copy = scheduler.attempt(
                        partial(migrated, prepared.path, chosen, prepared.scratch)
                    )
                ready[name, build] = copy, prepared.adaptations
            # Only the migration needed stock Node.
            timed = replace(chosen, stock_node=setup.stock_node)
            cells.append(_Cell(arm, name, timed, build.version, *ready[name, build]))
    return cells


class _Runner:
    def __init__(self, scheduler: Scheduler, options: RunOptions) -> None:
        self._scheduler, self._options = scheduler, options
        self._failed_starts: Counter[tuple[str, str]] = Counter()
        self._have_started: set[tuple[str, str]] = set()
        self._warned: set[tuple[str, str]] = set()

    def run(self, cell: _Cell, _block: int) -> ProcessRun | Failure | None:
        """None for an arm that has never started: each further try could cost minutes."""
        key = cell.arm, cell.log
        if isinstance(cell.copy, Failure):
            return cell.copy
        if self._failed_starts[key] >= _HOPELESS_AFTER_RUNS and key not in self._have_started:
            return None
        timeout_s = self._options.timeout_s
        return run_process(
            cell.setup,
            cell.copy,
            warm_turns=self._options.warm_turns,
            timeout_s=timeout_s,
            start_timeout_s=max(timeout_s, _LEAST_START_TIMEOUT_S),
        )

    def row(self, cell: _Cell, block: int, result: ProcessRun | Failure) -> ProcessRow:
        row = ProcessRow(cell.arm, cell.log, block, release=cell.version)
        if isinstance(result, Failure):
            self._failed_starts[cell.arm, cell.log] += result.kind == "not-started"
            self._warn(cell, result.kind, f"{result.reason}: {result.error}")
            outcome = "not-migrated" if result is cell.copy else result.kind
            return msgspec.structs.replace(row, outcome=outcome)
        self._have_started.add((cell.arm, cell.log))
        if result.outcome not in ("completed", "timeout"):
            cause = result.turns[-1].error_message or result.outcome
            self._warn(cell, result.outcome, f"a turn failed: {cause}")
        return _with_readings(row, result)

    def _warn(self, cell: _Cell, outcome: str, text: str) -> None:
        if (cell.arm, outcome) not in self._warned:
            self._warned.add((cell.arm, outcome))
            warnings.warn(f"With {cell.arm} on {cell.log}, {text}", LabWarning, stacklevel=5)


def _with_readings(row: ProcessRow, run: ProcessRun) -> ProcessRow:
    cold, loaded = run.cold, run.loaded
    waits_ms = [_wait_ms(turn) for turn in run.turns]
    # If a warm turn went wrong, it stands for them all: a median would hide it.
    warm_ms = waits_ms[1:] if run.outcome == "completed" else waits_ms[1:][-1:]
    finished_ms = [ms for ms in warm_ms if ms is not None]
    stages: tuple[Measure, ...] = ("open_ms", "cold_ms", "warm_ms")
    readings = {
        "boot_ms": run.boot_ms,
        "open_ms": run.open.ms,
        "cold_ms": waits_ms[0] if cold else None,
        "warm_ms": median(finished_ms) if finished_ms else None,
        "peak_mib": run.peak_mib,
        "cold_prestep_ms": cold.prestep_ms if cold else None,
        "cold_total_ms": cold.total_ms if cold and cold.outcome == "completed" else None,
    }
    return msgspec.structs.replace(
        row,
        **{name: round(value, 2) for name, value in readings.items() if value is not None},
        outcome=run.outcome,
        lower_bound=stages[min(len(run.turns), 2)] if run.outcome == "timeout" else None,
        seq=loaded.seq if loaded else None,
        surface_nodes=loaded.surface_nodes if loaded else None,
        plugins_left_out=len(run.plugins_left_out),
        refusals=len(run.refusals),
    )


def _wait_ms(turn: TurnResult) -> float | None:
    if turn.timed_out:
        return max(turn.total_ms, turn.request_lower_bound_ms or 0)
    return turn.request_ms if turn.outcome == "completed" else None
