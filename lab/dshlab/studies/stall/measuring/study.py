"""Running a design: build the logs, then the blocks, saving each process as it ends."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.experiment.process import migrated
from dshlab.harness import Harness, Setup, install
from dshlab.log.errors import LabWarning
from dshlab.log.homes import expanded
from dshlab.scratch import scratch_folder
from dshlab.studies.stall.measuring.design import design_for, expected_s
from dshlab.studies.stall.measuring.trial import boot, run_trial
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
    Rules,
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
    folder = expanded(directory)
    scheduler = Scheduler("stall study", seed=design.seed)
    with STALL.create(folder, design) as save, scratch_folder() as scratch, ExitStack() as held:
        arms = _installed(design.arms, scheduler, save)
        log_of = _build_logs(arms, design.seed, scratch, scheduler, save)
        trials = held.enter_context(closing(_Trials(scheduler, log_of, design.rules)))
        for trial in scheduler.blocks(
            [arm for arm in arms if arm.name in log_of],
            trials.run,
            design.blocks,
            runs_in=lambda arm, block: block in arm.blocks,
            cost=partial(expected_s, rules=design.rules),
            prepare=trials.prepare,
        ):
            if isinstance(trial.result, Failure):
                _warn("A run of the stall study is missing", trial.result)
                is_ours = trial.result.kind == "not-launched"
                save(FailedArm(trial.arm.name, "not-launched" if is_ours else "harness-failed"))
            else:
                for row in trial.result:
                    save(row)
        save(Finished(round(scheduler.elapsed_s, 1)))
    return STALL.path(folder)


class _Trials:
    """A boot is not timed and takes a second, so a few boot at once and then wait their turn."""

    def __init__(self, scheduler: Scheduler, log_of: Mapping[str, Path], rules: Rules) -> None:
        self._scheduler, self._log_of, self._rules = scheduler, log_of, rules
        self._waiting: dict[Arm, Harness | Failure] = {}
        self._open: list[Harness] = []

    def prepare(self, arms: Sequence[Arm]) -> None:
        self.close()
        booted = self._scheduler.together(partial(self._boot, arm) for arm in arms)
        self._waiting = dict(zip(arms, booted, strict=True))

    def run(self, arm: Arm, block: int) -> Sequence[Row] | Failure:
        dsh = self._waiting.pop(arm, None) or self._boot(arm)  # A second attempt boots again.
        if isinstance(dsh, Failure):
            return dsh
        try:
            return list(run_trial(arm, block, dsh))
        finally:
            dsh.kill()

    def close(self) -> None:
        spent, self._open = self._open, []
        list(self._scheduler.together(dsh.close for dsh in spent))

    def _boot(self, arm: Arm) -> Harness:
        dsh = boot(arm, self._log_of[arm.name], self._rules)
        self._open.append(dsh)
        return dsh


def _installed(arms: Sequence[Arm], scheduler: Scheduler, save: Save) -> list[Arm]:
    unavailable = set()
    for release in dict.fromkeys(arm.release for arm in arms):
        if isinstance(missing := scheduler.attempt(partial(_install, release)), Failure):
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
    generated = {}
    for size in sorted({arm.size for arm in arms}):
        recipe = Recipe(size.seq, seed=seed, surface_nodes=size.surface_nodes)
        log = generate(recipe, scratch / f"{size.seq}x{size.surface_nodes}/session.jsonl.zstd").path
        save(BuiltLog(size, content_sha256(log)))
        generated[size] = log
    migrations = {
        (arm.size, arm.release): partial(migrated, log, Setup(release=arm.release), log.parent)
        for arm in arms
        if arm.release != REPORTED_RELEASE
        for log in [generated[arm.size]]
    }
    logs: dict[tuple[LogSize, str], Path | Failure] = {
        (size, REPORTED_RELEASE): log for size, log in generated.items()
    }
    for key, copy in zip(migrations, scheduler.together(migrations.values()), strict=True):
        if isinstance(copy, Failure):
            _warn(f"A log could not be migrated to {key[1]}", copy)
        logs[key] = copy
    log_of = {}
    for arm in arms:
        if isinstance(found := logs[arm.size, arm.release], Path):
            log_of[arm.name] = found
        else:
            save(FailedArm(arm.name, "not-migrated"))
    return log_of


def _warn(what: str, missing: Failure) -> None:
    warnings.warn(f"{what}: {missing.error}", LabWarning, stacklevel=4)
