"""The lab, bare decompression and the real harness, timed side by side on one log."""

import os
import warnings
from pathlib import Path
from statistics import median

from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.timing import DSHLAB, time_calls, time_command
from dshlab.harness import Harness, install, release_for_format
from dshlab.log.errors import LabError, LabWarning
from dshlab.scratch import scratch_folder
from dshlab.studies.speed.records import SPEED, HarnessMissing, SpeedReading, SpeedSettings
from dshlab.synth.corpora import Corpus, content_sha256, ladder

_CALLS = ("decompress", "meter", "trace", "scan", "generate", "cold")
_SEED = 1
_READING_AT_MOST, _READING_ON_ONE_CORE_AT_MOST = 1.4, 2.5


def record_speed(folder: Path, blocks: int = 5, corpus: Corpus | None = None) -> None:
    """By default on the largest log of the ladder."""
    corpus = corpus or ladder()[-1]
    release = release_for_format(corpus.recipe.format).version
    has_two_cores = (os.cpu_count() or 1) > 1
    scheduler = Scheduler("timing the lab", seed=_SEED)
    with scratch_folder() as scratch:
        log = corpus.build(scratch)
        settings = SpeedSettings(
            blocks=blocks,
            seed=_SEED,
            release=release,
            events=corpus.recipe.seq,
            file_bytes=log.stat().st_size,
            sha256=content_sha256(log),
            reading_at_most=_READING_AT_MOST if has_two_cores else _READING_ON_ONE_CORE_AT_MOST,
        )
        with SPEED.create(folder, settings) as save:

            def note(missing: Failure) -> None:
                warnings.warn(f"The harness was not timed: {missing.error}", LabWarning, 3)
                save(HarnessMissing())

            arms = [_library, _command, _harness]
            if isinstance(missing := scheduler.attempt(lambda: install(release)), Failure):
                note(missing)
                arms.remove(_harness)
            for trial in scheduler.blocks(arms, lambda arm, _: arm(log), blocks):
                if isinstance(trial.result, Failure):
                    note(trial.result)
                    continue
                for quantity, value in trial.result.items():
                    save(SpeedReading(quantity, trial.block, value))


def _library(log: Path) -> dict[str, float]:
    values_ms = time_calls(log, _CALLS, values=2)
    return {f"{name}_ms": median(values) for name, values in values_ms.items()}


def _command(log: Path) -> dict[str, float]:
    timing = time_command([*DSHLAB, "meter", log])
    if timing.status:
        raise LabError(f"`dshlab meter` ended with status {timing.status} on {log}.")
    peak = {"meter_command_mib": timing.peak_mib} if timing.peak_mib else {}
    return {"meter_command_ms": timing.elapsed_ms, **peak}


def _harness(log: Path) -> dict[str, float]:
    with Harness() as dsh:
        load_ms = dsh.resume(log).load_ms
        sync_ms = dsh.measure("bare").elapsed_ms
    return {"harness_sync_ms": sync_ms, "harness_resume_and_meter_ms": load_ms + sync_ms}
