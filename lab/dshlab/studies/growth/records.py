"""What `growth` observes: the trace of each process."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from dshlab.recorder.trace import WALL_ERRORS, ProcessTrace
from dshlab.records.store import RecordFile, Records
from dshlab.studies.growth.migration import from_format_1

# `missing` is a failure of the lab, and says nothing about the plugin.
RunOutcome = Literal["completed", "did-not-load", "hangs", "fails", "missing"]


class SessionSize(NamedTuple):
    seq: int
    surface_nodes: int

    def __str__(self) -> str:
        return f"{self.seq:,} seq and {self.surface_nodes:,} surface nodes"


BASE = SessionSize(160, 8)


class GrowthSettings(msgspec.Struct, frozen=True):
    plugin: str  # The name of its file or folder.
    release: str
    build: str  # The same in words.
    log_format: int
    budget_ms: float
    sizes: tuple[SessionSize, ...]  # Ascending. The others are compared with the first.
    time_limit_s: float
    against: str | None = None  # An older version. The runs "without the plugin" have that one.
    web: bool = False


class GrowthRun(msgspec.Struct, frozen=True, omit_defaults=True):
    size: SessionSize
    with_plugin: bool
    trace: ProcessTrace
    duration_s: float
    is_hurried: bool = False  # The time limit left it too little time to show a hang.
    warm_up: ProcessTrace | None = None  # Of the process before it, which found no stored data.

    @property
    def outcome(self) -> RunOutcome:
        trace, stopped = self.trace, self.trace.stopped
        if trace.failure:
            return "missing"
        if stopped is None:
            may_be_there = trace.foreign or "loading" in trace.instruments_off
            is_loaded = may_be_there and not trace.plugins_left_out
            return "completed" if is_loaded or not self.with_plugin else "did-not-load"
        if stopped.is_stuck:
            return "missing" if self.is_hurried else "hangs"
        if stopped.error_code in ("killed", *WALL_ERRORS):
            return "missing"
        return "did-not-load" if stopped.kind == "boot" else "fails"


GROWTH: RecordFile[GrowthSettings, GrowthRun] = RecordFile(
    "growth", GrowthSettings, GrowthRun, from_format_1
)


def compared(records: Records[GrowthSettings, GrowthRun]) -> Iterator[tuple[str, ProcessTrace]]:
    """The processes that `compare` may set against those of another run, each with a name."""
    rows = (row for row in records.rows if row.with_plugin and row.outcome != "missing")
    return ((str(row.size), row.trace) for row in rows)
