"""What is kept of a recording: the trace of each process of the user's DSH."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from dshlab.recorder.trace import ProcessTrace
from dshlab.records.store import RecordFile, Records
from dshlab.studies.blame.records import Switch


class MemoryReading(msgspec.Struct, frozen=True, array_like=True):
    at_ms: float
    rss_mib: int
    used_mib: float | None  # Heap and buffers, garbage included.


class RecordingSettings(msgspec.Struct, frozen=True):
    """A recording has none: nothing about it is decided beforehand."""


class ObservedProcess(msgspec.Struct, frozen=True, kw_only=True):
    started_epoch_ms: float
    length_ms: float
    state: Literal["ended", "running", "killed"]
    profile: str | None  # Its name.
    trace: ProcessTrace  # Only the worst stalls keep a timeline.
    memory: list[MemoryReading] = []
    instruments_off: tuple[str, ...] = ()
    switches: dict[str, Switch] = {}  # How to disable each plugin that caused a stall, by its key.


RECORDING: RecordFile[RecordingSettings, ObservedProcess] = RecordFile(
    "recording", RecordingSettings, ObservedProcess
)


def compared(
    records: Records[RecordingSettings, ObservedProcess],
) -> Iterator[tuple[str, ProcessTrace]]:
    return (("", row.trace) for row in records.rows)
