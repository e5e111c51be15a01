"""Preparing the copies, running the blocks, and saving each process as it ends."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import starmap
from pathlib import Path

from dshlab.engine.failure import Failure
from dshlab.engine.process import Run, migrated, play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Script, ScriptStep
from dshlab.harness import Build, Setup, build_of, choose_build
from dshlab.harness.copies import prepared_copy
from dshlab.log.errors import LabWarning
from dshlab.log.text import LogText
from dshlab.scratch import scratch_folder
from dshlab.studies.experiment.records import (
    EXPERIMENT,
    ArmInfo,
    ArmProcess,
    CopyNote,
    Ended,
    ExperimentPlan,
    LogInfo,
)
from dshlab.synth import Recipe, generate

_HOPELESS_AFTER_RUNS = 2  # That did not start. Each further try could cost minutes.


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
        control = baseline = next(iter(arms))
        while control in arms:
            control += " again"
        scheduler = Scheduler("experiment", seed=options.seed, time_limit_s=options.time_limit_s)
        cells = _prepare({**arms, control: arms[baseline]}, paths, held)
        plan = ExperimentPlan(
            arms=tuple(starmap(_arm_info, arms.items())),
            control=control,
            logs=tuple(_log_info(name, logs[name], path) for name, path in paths.items()),
            releases=tuple(sorted({cell.version for cell in cells})),
            **asdict(options),
        )
        with EXPERIMENT.create(folder, plan) as save:
            for row in _rows(cells, scheduler, options):
                save(row)
            save(Ended(round(scheduler.elapsed_s, 1), scheduler.ran_out_of_time))


def _arm_info(name: str, setup: Setup) -> ArmInfo:
    plugins = tuple(plugin.path.name for plugin in setup.plugins)
    return ArmInfo(name, plugins, setup.profile.name if setup.profile else None)


def _log_info(name: str, source: Recipe | Path, path: Path) -> LogInfo:
    header = LogText(path).header
    return LogInfo(name, header.id, header.version, isinstance(source, Recipe))


def _prepare(arms: Mapping[str, Setup], paths: Mapping[str, Path], held: ExitStack) -> list[_Cell]:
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
                    copy = migrated(prepared.path, chosen, prepared.scratch)
                ready[name, build] = copy, prepared.adaptations
            # Only the migration needed stock Node.
            timed = replace(chosen, stock_node=setup.stock_node)
            cells.append(_Cell(arm, name, timed, build.version, *ready[name, build]))
    return cells


def _rows(
    cells: list[_Cell], scheduler: Scheduler, options: RunOptions
) -> Iterator[ArmProcess | CopyNote]:
    turns: list[ScriptStep] = ["turn"] * (1 + options.warm_turns)
    script = Script(steps=("open", *turns), timeout_s=options.timeout_s)
    opened: dict[tuple[str, str], list[bool]] = defaultdict(list)  # Whether each run got so far.
    noted: set[str] = set()
    warned: set[tuple[str, str]] = set()

    def run(cell: _Cell, _block: int) -> Run | Failure | None:
        if opened[cell.arm, cell.log] == [False] * _HOPELESS_AFTER_RUNS:
            return None
        return cell.copy if isinstance(cell.copy, Failure) else play(cell.setup, cell.copy, script)

    for trial in scheduler.blocks(cells, run, options.blocks):
        if trial.result is None:
            continue
        cell = trial.arm
        result = Run.failed(trial.result) if isinstance(trial.result, Failure) else trial.result
        row = ArmProcess(cell.arm, cell.log, trial.block, cell.version, result.trace.in_brief())
        yield row
        if row.trace.waits:
            opened[cell.arm, cell.log].append(row.trace.wait("open") is not None)
        if (row.failed or row.trace.failure) and (cell.arm, row.outcome) not in warned:
            warned.add((cell.arm, row.outcome))
            text = f"With {cell.arm} on {cell.log}, a run failed: {result.cause or row.outcome}"
            warnings.warn(text, LabWarning, stacklevel=4)
        notes = [note for note in (*cell.adaptations, *result.not_measured) if note not in noted]
        noted.update(notes)
        yield from map(CopyNote, notes)
