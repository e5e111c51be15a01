"""Running a design: build the logs, then the blocks, saving each process as it ends."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from dshlab.experiment.process import migrated
from dshlab.experiment.scheduler import Missing, Scheduler
from dshlab.harness import Setup, install
from dshlab.log.errors import LabWarning
from dshlab.scratch import scratch_folder
from dshlab.studies.stall.measuring.design import design_for, expected_s
from dshlab.studies.stall.measuring.trial import run_trial
from dshlab.studies.stall.records import (
    REPORTED_RELEASE,
    STALL,
    Arm,
    BuiltLog,
    Design,
    FailedArm,
    Finished,
    Level,
    LogSize,
    Row,
)
from dshlab.synth import Recipe, generate
from dshlab.synth.corpora import content_sha256

Save = Callable[[Row], None]


def record_stall(directory: Path | str, level: Level = "full", *, seed: int = 0) -> Path:
    """Run the stall study into a results folder, with no report, and return the record file.

    An arm that cannot be run is recorded as missing, with a warning, and the rest go on.
    """
    return run_design(design_for(level, seed), directory)


def run_design(design: Design, directory: Path | str) -> Path:
    folder = Path(directory).expanduser()
    scheduler = Scheduler("stall study", seed=design.seed)
    with STALL.create(folder, design) as save, scratch_folder() as scratch:
        arms = _installed(design.arms, scheduler, save)
        log_of = _build_logs(arms, design.seed, scratch, scheduler, save)
        for trial in scheduler.blocks(
            [arm for arm in arms if arm.name in log_of],
            lambda arm, block: list(run_trial(arm, block, log_of[arm.name], design.rules)),
            design.blocks,
            runs_in=lambda arm, block: block in arm.blocks,
            cost=partial(expected_s, rules=design.rules),
        ):
            if isinstance(trial.result, Missing):
                _warn("A run of the stall study is missing", trial.result)
                is_ours = trial.result.kind == "not-launched"
                save(FailedArm(trial.arm.name, "not-launched" if is_ours else "harness-failed"))
            else:
                for row in trial.result:
                    save(row)
        save(Finished(round(scheduler.elapsed_s, 1)))
    return STALL.path(folder)


def _installed(arms: Sequence[Arm], scheduler: Scheduler, save: Save) -> list[Arm]:
    unavailable = set()
    for release in dict.fromkeys(arm.release for arm in arms):
        if isinstance(missing := scheduler.attempt(partial(_install, release)), Missing):
            _warn(f"Release {release} is left out", missing)
            unavailable.add(release)
    for arm in arms:
        if arm.release in unavailable:
            save(FailedArm(arm.name, "not-installed"))
    return [arm for arm in arms if arm.release not in unavailable]


def _install(release: str) -> None:
    install(release)
    if release != REPORTED_RELEASE:
        install(release, stock_node=True)  # For the migration.


def _build_logs(
    arms: Sequence[Arm], seed: int, scratch: Path, scheduler: Scheduler, save: Save
) -> dict[str, Path]:
    """The log of each arm that has one. Newer releases get a migrated copy of the same session."""
    logs: dict[tuple[LogSize, str], Path | Missing] = {}
    for size in sorted({arm.size for arm in arms}):
        recipe = Recipe(size.seq, seed=seed, surface_nodes=size.surface_nodes)
        log = generate(recipe, scratch / f"{size.seq}x{size.surface_nodes}/session.jsonl.zstd").path
        save(BuiltLog(size, content_sha256(log)))
        logs[size, REPORTED_RELEASE] = log
        for release in sorted({a.release for a in arms if a.size == size} - {REPORTED_RELEASE}):
            copy = scheduler.attempt(partial(migrated, log, Setup(release=release), log.parent))
            if isinstance(copy, Missing):
                _warn(f"A log could not be migrated to {release}", copy)
            logs[size, release] = copy
    log_of = {}
    for arm in arms:
        if isinstance(found := logs[arm.size, arm.release], Path):
            log_of[arm.name] = found
        else:
            save(FailedArm(arm.name, "not-migrated"))
    return log_of


def _warn(what: str, missing: Missing) -> None:
    warnings.warn(f"{what}: {missing.error}", LabWarning, stacklevel=4)
