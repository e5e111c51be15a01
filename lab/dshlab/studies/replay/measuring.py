"""Timing the meter's replay over a set of logs, in interleaved blocks of fresh processes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.timing import time_calls
from dshlab.log.errors import EventError
from dshlab.log.reader import LogReader
from dshlab.log.turns import Turn, TurnTracer
from dshlab.meter import TokenMeter
from dshlab.studies.replay.records import ReplaySettings, ReplayTiming, TimedLog
from dshlab.synth.corpora import content_sha256


def describe(
    log: Path, role: Literal["ladder", "control", "user"], name: str | None = None
) -> tuple[TimedLog, list[Turn]]:
    """The log's record and its turns. Refuses a log that cannot be metered."""
    reader = LogReader(log)
    header = reader.header
    meter, tracer = TokenMeter(header.version), TurnTracer(header)
    reader.fold(meter.fold, tracer.feed)
    reader.warn_if_torn()
    try:
        meter.measure()
    except EventError as error:
        raise error.in_file(log) from None
    timed = TimedLog(
        name or header.id, header.id, role, header.version, reader.event_count, content_sha256(log)
    )
    return timed, tracer.turns()


def time_replays(
    logs: Sequence[tuple[TimedLog, Path]], settings: ReplaySettings, expanded: bool
) -> Iterator[ReplayTiming]:
    operations = ["load", "cold", "warm", *(["cold-expanded", "warm-expanded"] * expanded)]
    for trial in Scheduler("timing the replay", seed=settings.seed).blocks(
        logs, lambda arm, _: time_calls(arm[1], operations, settings.values), settings.blocks
    ):
        assert not isinstance(trial.result, Failure)  # Only the harness can be missing.
        for operation, values_ms in trial.result.items():
            yield ReplayTiming(trial.arm[0].name, trial.block, operation, values_ms)
