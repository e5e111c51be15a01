"""What `growth` observes: a row for each process."""

from typing import Literal, NamedTuple

import msgspec

from dshlab.records.store import RecordFile
from dshlab.studies.blame.records import State

# `missing` is a failure of the lab, and says nothing about the plugin.
RunOutcome = Literal["completed", "did-not-load", "hangs", "fails", "missing"]
AFTER_THE_REQUEST = "after the request"  # A part of `Charge.stock_quiet_ms`.


class SessionSize(NamedTuple):
    seq: int
    surface_nodes: int


class GrowthSettings(msgspec.Struct, frozen=True):
    plugin: str  # The name of its file or folder.
    release: str
    build: str  # The same in words.
    log_format: int
    budget_ms: float
    sizes: tuple[SessionSize, ...]  # Ascending. The others are compared with the first.
    time_limit_s: float


class Charge(msgspec.Struct, frozen=True, omit_defaults=True):
    """One wait of one process. A quiet time is what it would be with a core to itself."""

    own_ms: float = 0  # The plugin's, with its calls and its background work.
    own_quiet_ms: float = 0
    own_cpu_ms: float = 0
    calls_ms: float = 0  # The part of `own_ms` that is spent in calls to stock services.
    stock_quiet_ms: dict[str, float] = {}  # The rest, by the stock plugin or the part of the wait.
    slowdown: float = 1
    call: str | None = None  # The service call that takes most of `own_ms`, if one does.
    call_count: int = 0
    where: str | None = None  # The plugin's costliest function or listener.


class GrowthRun(msgspec.Struct, frozen=True, omit_defaults=True):
    size: SessionSize
    with_plugin: bool
    outcome: RunOutcome
    duration_s: float
    charges: dict[State, Charge] = {}
    stopped_in: State | None = None
    reason: str | None = None  # In the lab's words, or an error code.
    plugin_name: str | None = None  # The one it exports.
    was_refused: bool = False  # It asked for the network, or to write outside its folders.


GROWTH: RecordFile[GrowthSettings, GrowthRun] = RecordFile("growth", GrowthSettings, GrowthRun)
