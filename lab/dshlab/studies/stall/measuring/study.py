"""Running a design: install, build the logs, then the blocks, saving each row as it comes."""

import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

from dshlab.harness import (
    Harness,
    HarnessError,
    HarnessUnavailable,
    OperationFailed,
    Setup,
    install,
)
from dshlab.log.errors import LabWarning
from dshlab.progress import progress
from dshlab.studies.stall.measuring.design import design_for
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
    Row,
    Size,
)
from dshlab.synth import Recipe, generate
from dshlab.synth.corpora import content_sha256

_HARNESS_FAULTS = (HarnessError, HarnessUnavailable, OperationFailed)

Save = Callable[[Row], None]


def record_stall(directory: Path | str, level: Level = "full", *, seed: int = 0) -> Path:
    """Run the stall study into a results folder, with no report, and return the record file.

    An arm that cannot be run is recorded as missing, with a warning, and the rest go on.
    """
    return run_design(design_for(level, seed), directory)


def run_design(design: Design, directory: Path | str) -> Path:
    folder = Path(directory).expanduser()
    started_s = time.perf_counter()
    with STALL.create(folder, design) as save, tempfile.TemporaryDirectory("-dshlab") as scratch:
        arms = _installed(design.arms, save)
        log_of = _build_logs(arms, design.seed, Path(scratch), save)
        trials = [(block, arm) for block, arm in schedule(design) if arm.name in log_of]
        with progress("stall study", len(trials)) as bar:
            for block, arm in trials:
                try:
                    for row in run_trial(arm, block, log_of[arm.name], design.rules):
                        save(row)
                except _HARNESS_FAULTS as error:
                    warnings.warn(f"Arm {arm.name} failed: {error}", LabWarning, stacklevel=2)
                    save(FailedArm(arm.name, "harness-failed"))
                bar.update()
        save(Finished(round(time.perf_counter() - started_s, 1)))
    return STALL.path(folder)


def schedule(design: Design) -> Iterator[tuple[int, Arm]]:
    """Block after block, the arms of each in seeded random order."""
    rng = Random(design.seed)
    for block in range(design.blocks):
        arms = [arm for arm in design.arms if block in arm.blocks]
        for arm in sorted(arms, key=lambda _: rng.random()):
            yield block, arm


def _installed(arms: Sequence[Arm], save: Save) -> list[Arm]:
    unavailable = set()
    for release in dict.fromkeys(arm.release for arm in arms):
        try:
            install(release)
            if release != REPORTED_RELEASE:
                install(release, stock_node=True)
        except HarnessUnavailable as error:
            warnings.warn(str(error), LabWarning, stacklevel=3)
            unavailable.add(release)
    for arm in arms:
        if arm.release in unavailable:
            save(FailedArm(arm.name, "not-installed"))
    return [arm for arm in arms if arm.release not in unavailable]


def _build_logs(arms: Sequence[Arm], seed: int, scratch: Path, save: Save) -> dict[str, Path]:
    """The log of each arm that has one. Newer releases get a migrated copy of the same session."""
    logs: dict[tuple[Size, str], Path | None] = {}
    for size in sorted({arm.size for arm in arms}):
        recipe = Recipe(size.seq, seed=seed, surface_nodes=size.surface_nodes)
        log = generate(recipe, scratch / f"{size.seq}x{size.surface_nodes}.jsonl.zstd").path
        save(BuiltLog(size, content_sha256(log)))
        for release in sorted({arm.release for arm in arms if arm.size == size}):
            logs[size, release] = log if release == REPORTED_RELEASE else _migrated(log, release)
    log_of = {}
    for arm in arms:
        if found := logs[arm.size, arm.release]:
            log_of[arm.name] = found
        else:
            save(FailedArm(arm.name, "not-migrated"))
    return log_of


def _migrated(log: Path, release: str) -> Path | None:
    """Migrate once on stock Node, so that every release is timed in its own executable."""
    try:
        with Harness(Setup(release=release)) as dsh:
            dsh.resume(log)
            return Path(shutil.copyfile(dsh.log_path(), log.with_name(f"{release}-{log.name}")))
    except _HARNESS_FAULTS as error:
        warnings.warn(f"Cannot migrate to {release}: {error}", LabWarning, stacklevel=4)
        return None
