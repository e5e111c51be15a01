"""Timing the meter's replay over a set of logs, in interleaved blocks of fresh processes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Literal

from dshlab.experiment.timing import time_calls
from dshlab.log.text import LogText
from dshlab.meter import measure_log
from dshlab.progress import progress
from dshlab.studies.replay.records import ReplaySettings, ReplayTiming, TimedLog
from dshlab.synth.corpora import content_sha256

MAX_EXPANDED_EVENTS = 3_000_000  # An expanded event takes about 300 bytes.


def describe(log: Path, name: str, role: Literal["ladder", "control", "user"]) -> TimedLog:
    header = LogText(log).header
    events = measure_log(log).log_revision  # This also finds a log that cannot be metered.
    return TimedLog(name, header.id, role, header.version, events, content_sha256(log))


def time_replays(
    logs: Sequence[tuple[TimedLog, Path]], settings: ReplaySettings, expanded: bool
) -> Iterator[ReplayTiming]:
    rng = Random(settings.seed)
    with progress("timing the replay", settings.blocks * len(logs)) as bar:
        for block in range(settings.blocks):
            for log, path in rng.sample(logs, len(logs)):
                operations = ["load", "cold", "warm"]
                if expanded and log.events <= MAX_EXPANDED_EVENTS:
                    operations += ["cold-expanded", "warm-expanded"]
                for operation, values_ms in time_calls(path, operations, settings.values).items():
                    yield ReplayTiming(log.name, block, operation, values_ms)
                bar.update()
