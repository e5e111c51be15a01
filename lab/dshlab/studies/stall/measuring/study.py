"""Running a design: build the logs, then the blocks, saving each process as it ends."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from dshlab.engine.failure import Failure
from dshlab.engine.process import Player, Run, migrated
from dshlab.engine.scheduler import Scheduler
from dshlab.harness import Setup, install
from dshlab.log.errors import LabWarning
from dshlab.recorder.trace import ProcessTrace
from dshlab.scratch import scratch_folder
from dshlab.studies.stall.measuring.design import design_for
from dshlab.studies.stall.measuring.trial import TIMERS, script_of, setup_of
from dshlab.studies.stall.records import (
    REPORTED_RELEASE,
    STALL,
    Arm,
    BuiltLog,
    Design,
    Finished,
    Level,
    LogSize,
    Process,
    Row,
    Rules,
)
from dshlab.synth import Recipe, generate
from dshlab.synth.corpora import content_sha256

Save = Callable[[Row], None]


def record_stall(folder: Path, level: Level) -> Path:
    """Run the stall study into a results folder, with no report, and return the record file.

    An arm that cannot be run is recorded as missing, with a warning, and the rest go on.
    """
    return run_design(design_for(level), folder)


def run_design(design: Design, folder: Path) -> Path:
    scheduler = Scheduler("stall study", seed=design.seed)
    with STALL.create(folder, design) as save, scratch_folder() as scratch:
        log_of = _build_logs(design, scratch, scheduler, save)
        with closing(_Players(scheduler, log_of, design.rules)) as players:
            for trial in scheduler.blocks(
                list(log_of),
                players.play,
                design.blocks,
                runs_in=lambda arm, block: block in arm.blocks,
                prepare=players.boot,
            ):
                result = trial.result
                run = Run.failed(result) if isinstance(result, Failure) else result
                if run.cause:
                    _warn(f"A run of the stall study failed: {run.cause}")
                timers = run.answers.get(TIMERS) or {}
                save(Process(trial.arm.name, trial.block, run.trace.in_brief(), timers))
        save(Finished(round(scheduler.elapsed_s, 1)))
    return STALL.path(folder)


class _Players:
    """A boot is not judged and takes a second, so a few boot at once and then wait their turn."""

    def __init__(self, scheduler: Scheduler, log_of: Mapping[Arm, Path], rules: Rules) -> None:
        self._scheduler, self._log_of, self._rules = scheduler, log_of, rules
        self._waiting: dict[Arm, Player] = {}

    def boot(self, arms: Sequence[Arm]) -> None:
        self._waiting = {
            arm: Player(setup_of(arm, self._rules), self._log_of[arm], script_of(arm))
            for arm in arms
        }
        list(self._scheduler.together(player.boot for player in self._waiting.values()))

    def play(self, arm: Arm, _block: int) -> Run:
        return self._waiting[arm].play()

    def close(self) -> None:
        for player in self._waiting.values():
            player.close()


def _build_logs(design: Design, scratch: Path, scheduler: Scheduler, save: Save) -> dict[Arm, Path]:
    """The log of each arm that can be run. The others are saved as failures."""
    releases = dict.fromkeys(arm.release for arm in design.arms)
    not_installed = {each: scheduler.attempt(partial(_install, each)) for each in releases}
    generated: dict[LogSize, Path] = {}
    for size in sorted({arm.size for arm in design.arms if not not_installed[arm.release]}):
        recipe = Recipe(size.seq, seed=design.seed, surface_nodes=size.surface_nodes)
        log = generate(recipe, scratch / f"{size.seq}x{size.surface_nodes}/session.jsonl.zstd").path
        save(BuiltLog(size, content_sha256(log)))
        generated[size] = log

    def log_for(size: LogSize, release: str) -> Path | Failure:
        if failure := not_installed[release]:
            return failure
        log = generated[size]
        is_newer = release != REPORTED_RELEASE
        return migrated(log, Setup(release=release), log.parent) if is_newer else log

    wanted = dict.fromkeys((arm.size, arm.release) for arm in design.arms)
    built = scheduler.together(partial(log_for, *key) for key in wanted)
    logs = dict(zip(wanted, built, strict=True))
    log_of = {}
    for arm in design.arms:
        if isinstance(found := logs[arm.size, arm.release], Failure):
            save(Process(arm.name, None, ProcessTrace(failure=found.kind)))
        else:
            log_of[arm] = found
    for failure in dict.fromkeys(log for log in logs.values() if isinstance(log, Failure)):
        _warn(f"Some arms are left out, as {failure.reason}: {failure.error}")
    return log_of


def _install(release: str) -> None:
    install(release)
    if release != REPORTED_RELEASE:
        install(release, stock_node=True)  # For the migration.


def _warn(message: str) -> None:
    warnings.warn(message, LabWarning, stacklevel=4)
