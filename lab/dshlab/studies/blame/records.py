"""What `blame` observes. Times in a trace are milliseconds from the start of its window."""

from typing import Literal

import msgspec

from dshlab.records.store import RecordFile

Origin = Literal["stock", "file", "profile", "lab"]
State = Literal["cold", "warm"]


class Settings(msgspec.Struct, frozen=True):
    session_id: str
    log_format: int
    release: str
    profile: str | None
    timeout_s: float
    sample_interval_ms: float
    network_isolated: bool
    adaptations: tuple[str, ...]


class PluginInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything else refers to a plugin by `key`, since names need not be unique."""

    key: str
    name: str  # The one it exports, else that of its file or package.
    row: str  # Its id in a patch.
    origin: Origin
    module: str  # A package or a file's name; no folder.
    replaces: tuple[str, ...] = ()  # Stock methods, as `service.method`.

    @property
    def is_foreign(self) -> bool:
        return self.origin in ("file", "profile")


class Site(msgspec.Struct, frozen=True, omit_defaults=True):
    """A listener, a service call or a phase, as it runs under another site."""

    label: str  # The event, `service.method`, or the phase.
    parent: int | None
    plugin: str | None  # Whose listener it is, or who made the call.
    is_listener: bool = False
    location: str | None = None


class Hold(msgspec.Struct, frozen=True, array_like=True):
    """From `start_ms` until the next hold, the turn is running or waiting for this site."""

    site: int | None
    start_ms: float


class ServiceCall(msgspec.Struct, frozen=True, array_like=True):
    site: int
    start_ms: float
    end_ms: float | None  # None if it had not returned.


class Frame(msgspec.Struct, frozen=True, array_like=True):
    """A node of the profile's call tree. A parent comes before its children."""

    parent: int | None
    function: str
    file: str  # From its package down.
    line: int
    plugin: str | None


class StackSample(msgspec.Struct, frozen=True, array_like=True):
    frame: int
    at_ms: float


class TurnTrace(msgspec.Struct, frozen=True):
    """The preStep window or, of a turn that never returned, all that was seen."""

    length_ms: float
    sites: list[Site]
    holds: list[Hold]
    calls: list[ServiceCall]
    frames: list[Frame]
    samples: list[StackSample]  # None at all if the thread was stuck in native code.
    thrower: int | None  # The site where the last error arose.
    calls_truncated: bool


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    """One turn in one process."""

    state: State
    without: tuple[str, ...] = ()  # The plugins disabled, as an intervention.
    stage: Literal["start", "load", "turn"]  # How far the process got.
    outcome: str  # The `turn/end` reason, or timeout, crashed, or refused (an intervention).
    seq: int | None = None
    surface_nodes: int | None = None
    load_ms: float | None = None
    prestep_ms: float | None = None
    lower_bound_ms: float | None = None
    compaction_ms: float = 0
    error_code: str | None = None
    plugins: list[PluginInfo] = []
    plugins_left_out: list[str] = []  # By the harness itself, as failed or incompatible.
    trace: TurnTrace | None = None

    @property
    def returned(self) -> bool:
        return self.outcome not in ("timeout", "crashed", "refused")


BLAME: RecordFile[Settings, Observation] = RecordFile("blame", Settings, Observation)
