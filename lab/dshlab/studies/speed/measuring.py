"""The lab, bare decompression and the real harness, timed side by side on one log."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from statistics import median

from dshlab.experiment.timing import DSHLAB, time_calls, time_command
from dshlab.harness import Harness, HarnessError, Setup
from dshlab.log.errors import LabError, LabWarning
from dshlab.progress import progress
from dshlab.studies.speed.records import HarnessMissing, SpeedReading, SpeedRow, SpeedSettings

_CALLS = ("decompress", "meter", "trace", "scan", "generate", "cold")


def time_side_by_side(log: Path, settings: SpeedSettings) -> Iterator[SpeedRow]:
    def library() -> dict[str, float]:
        values_ms = time_calls(log, _CALLS, values=2)
        return {f"{name}_ms": median(values) for name, values in values_ms.items()}

    def command() -> dict[str, float]:
        timing = time_command([*DSHLAB, "meter", log])
        if timing.status:
            raise LabError(f"`dshlab meter` ended with status {timing.status} on {log}.")
        peak = {"meter_command_mib": timing.peak_mib} if timing.peak_mib else {}
        return {"meter_command_ms": timing.elapsed_ms, **peak}

    def harness() -> dict[str, float]:
        with Harness(Setup(release=settings.release)) as dsh:
            load_ms = dsh.resume(log).load_ms
            sync_ms = dsh.measure("bare").elapsed_ms
        return {"harness_sync_ms": sync_ms, "harness_resume_and_meter_ms": load_ms + sync_ms}

    arms: list[Callable[[], dict[str, float]]] = [library, command, harness]
    rng = Random(settings.seed)
    with progress("timing the lab", settings.blocks, "block") as bar:
        for block in range(settings.blocks):
            for arm in rng.sample(arms, len(arms)):
                try:
                    yield from (SpeedReading(name, block, value) for name, value in arm().items())
                except HarnessError as error:
                    warnings.warn(f"no ratios against the harness: {error}", LabWarning, 1)
                    arms.remove(arm)
                    yield HarnessMissing()
            bar.update()
