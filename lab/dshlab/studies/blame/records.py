"""What `blame` observes: the trace of each process, and how that differs from the first."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace as amend

from dshlab.recorder.trace import PluginInfo, ProcessTrace, Wait, WaitKind
from dshlab.records.store import RecordFile, Records
from dshlab.studies.blame.migration import from_format_1

WAITS: tuple[WaitKind, ...] = ("boot", "open", "cold", "warm", "long")
# How a process differs from the first, besides the plugins that it runs without.
Condition = Literal["same", "again", "held", "compacted", "newest"]
WRONG_GUESS = "DSHLAB_WRONG_GUESS"  # `MISMATCH`, on a release that stands in for the user's DSH.
# The `log_faults` that no repair removes, and what fails.
FAILING = {"failing-turns": "turns", "failing-compaction": "compactions"}


class Recorded(msgspec.Struct, frozen=True):
    """The longest preStep of one kind in the user's own log, less any compaction."""

    state: Literal["cold", "warm"]
    ms: float | None  # None if it stalled for an unknown time.
    finished: bool
    turn: int


class Settings(msgspec.Struct, frozen=True):
    session_id: str
    log_format: int
    release: str
    profile: str | None
    timeout_s: float
    sample_interval_ms: float
    network_isolated: bool
    adaptations: tuple[str, ...]
    build: str | None = None  # Which DSH ran, in words.
    has_workspace: bool = False
    not_measured: tuple[str, ...] = ()  # Sentences on what the copy lacks.
    recorded: tuple[Recorded, ...] = ()
    recent_turns: int = 0
    recent_parts_ms: dict[str, float] = {}  # Their time in the user's log: the model's, and so on.
    log_faults: tuple[str, ...] = ()  # Codes of `scan` that make the real session fail.
    is_build_guessed: bool = False  # The profile's own DSH was not found, so a release ran.
    has_plugin_events: bool = False  # Stock DSH refuses the log, but the user's own may not.
    missing_preset: str | None = None  # The session's agent preset, if the profile lacks it.
    data_left_out: tuple[str, ...] = ()  # Plugins' stored data that the copy lacks, by name.
    has_upgrade: bool = True  # Our newest release is newer than the user's DSH.


class Switch(msgspec.Struct, frozen=True):
    """The edit that disables a plugin in the user's own files."""

    file: str  # From the DSH home.
    action: Literal["create", "append", "replace", "insert"]
    line: int
    column: int
    text: str
    instruction: str
    patch: str | None  # The same as rows of a patch, where an id can reach the plugin.

    def instruction_for(self, file_name: str | None) -> str:
        return self.instruction.replace("{file}", file_name or f"`{self.file}` of your DSH home")


class RunVariant(NamedTuple):
    """How a process differs from the session as it was given."""

    without: tuple[str, ...] = ()  # The plugins disabled, as an intervention.
    condition: Condition = "same"

    @property
    def identity(self) -> tuple[frozenset[str], Condition]:
        return frozenset(self.without), self.condition


class BlameProcess(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    variant: RunVariant
    trace: ProcessTrace
    switch: Switch | None = None  # For the last plugin that it runs without.
    release: str | None = None  # If not that of the settings.
    # About what stock code needs with a log of this size: for each wait, and for the open session.
    usual_ms: dict[WaitKind, float] = {}
    usual_mib: float = 0

    @cached_property
    def waits(self) -> dict[WaitKind, Wait]:
        return {wait.kind: wait for wait in self.trace.waits}

    @cached_property
    def plugins(self) -> dict[str, PluginInfo]:
        return {plugin.key: plugin for plugin in self.trace.plugins}


BLAME: RecordFile[Settings, BlameProcess] = RecordFile(
    "blame", Settings, BlameProcess, from_format_1
)


def compared(records: Records[Settings, BlameProcess]) -> Iterator[tuple[str, ProcessTrace]]:
    """The processes that `compare` may set against those of another run, each with a name."""
    for row in records.rows:
        if row.variant == RunVariant():
            yield "", amend(row.trace, waits=[w for w in row.trace.waits if w.kind in WAITS])
