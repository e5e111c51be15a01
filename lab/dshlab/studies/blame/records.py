"""What `blame` observes. Times in a trace are milliseconds from the start of its window."""

from typing import Literal

import msgspec

from dshlab.records.store import RecordFile

Origin = Literal["stock", "file", "profile", "lab"]
State = Literal["boot", "open", "cold", "warm"]  # The four waits, in order.
STATES: tuple[State, ...] = ("boot", "open", "cold", "warm")
# How a process differs from the first, besides the plugins that it runs without.
Condition = Literal["same", "again", "held", "compacted", "newest"]
REQUESTS = ("local", "remote")  # All that is kept of the address of a refused request.
WITHHELD = "DSHLAB_WITHHELD"  # Stands for an error that speaks of a key, a server or a file.
MISMATCH = "DSHLAB_MISMATCH"  # For a failed start that speaks of an interface which DSH lacks.
WRONG_GUESS = "DSHLAB_WRONG_GUESS"  # The same, on a release that stands in for the user's DSH.
# The codes with which the lab refuses a plugin, and those of a model that the copy does not have.
WALL_ERRORS = ("ERR_ACCESS_DENIED", "EROFS", WITHHELD, "NO_ADAPTER", "MISSING_CREDENTIAL")
FAILING = ("failing-turns", "failing-compaction")  # The `log_faults` that no repair removes.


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
    log_faults: tuple[str, ...] = ()  # Codes of `scan` that make the real session fail.
    is_build_guessed: bool = False  # The profile's own DSH was not found, so a release ran.
    has_plugin_events: bool = False  # Stock DSH refuses the log, but the user's own may not.
    missing_preset: str | None = None  # The session's agent preset, if the profile lacks it.
    data_left_out: tuple[str, ...] = ()  # Plugins' stored data that the copy lacks, by name.


class PluginInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything else refers to a plugin by `key`, since names need not be unique."""

    key: str
    name: str  # The one it exports, else that of its file or package.
    row: str  # Its id in a patch. Empty if it has none.
    origin: Origin
    module: str  # A package or a file's name; no folder.
    replaces: tuple[str, ...] = ()  # Stock methods, as `service.method`.
    version: str | None = None
    part_of: str | None = None  # The installed package or the agent preset that brings it.

    @property
    def is_foreign(self) -> bool:
        return self.origin in ("file", "profile")

    @property
    def is_of_a_preset(self) -> bool:
        return (self.part_of or "").startswith("the agent preset ")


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
    """One wait or, if it never ended, all that was seen. The first release kept only preSteps."""

    length_ms: float
    sites: list[Site]
    holds: list[Hold]
    calls: list[ServiceCall]
    frames: list[Frame]
    samples: list[StackSample]  # None at all if the thread was stuck in native code.
    thrower: int | None  # The site where the last error arose.
    calls_truncated: bool
    prestep: tuple[float, float] | None = None  # Where it lies, if it is not the whole window.
    rss_mib: list[tuple[float, int]] = []  # At the start, then each change with its time.


class Reach(msgspec.Struct, frozen=True):
    """A plugin wanted something that the copy does not have."""

    plugin: str | None
    what: Literal[
        "local",  # A refused request, as is "remote".
        "remote",
        "denied",  # A refused program. In older records, a refused write too.
        "unwritten",  # A refused write.
        "listed",  # A look at the workspace, as is "read".
        "read",
        "ran",  # A program that it ran there.
        "started",  # One that it started elsewhere.
        "home",  # A look at data that the user's own home folder has, and the copy has not.
        "later",  # A timer that is too far off to be waited for.
        "presets",  # It read or wrote the files of agent presets during the boot.
        "slept",  # A long timer that fired while the boot was waiting for it to load.
        "leftover",  # Work that it began in the boot ran during this wait.
        "model",  # An answer of the model that DSH waited for.
        "provider",  # It supplies the session's provider, which the mock replaces.
    ]


class Switch(msgspec.Struct, frozen=True):
    """The edit that disables a plugin in the user's own files."""

    file: str  # From the DSH home.
    action: Literal["create", "append", "replace", "insert"]
    line: int
    column: int
    text: str
    instruction: str
    patch: str | None  # The same as rows of a patch, where an id can reach the plugin.


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    """One wait in one process."""

    state: State
    without: tuple[str, ...] = ()  # The plugins disabled, as an intervention.
    condition: Condition = "same"
    stage: Literal["start", "load", "turn"]  # How far the process got.
    # The `turn/end` reason, or completed, error, timeout or crashed. Also refused (the plugins
    # cannot be disabled) and missing (the lab failed), which are no evidence.
    outcome: str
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
    total_ms: float | None = None  # Of a whole turn, with what follows the request.
    background: list[TurnTrace] = []  # Time after the wait, in which its leftover work could run.
    slowdown: float = 1  # Running time over CPU time: above 1 on a busy machine.
    peak_mib: float | None = None  # Resident.
    retained_mib: float | None = None  # Heap and buffers still in use afterwards.
    reaches: tuple[Reach, ...] = ()
    stranded: tuple[str, ...] = ()  # Plugins that went too, as they need a disabled one.
    switch: Switch | None = None  # For the last plugin of `without`.
    release: str | None = None  # If not that of the settings.
    # How long each foreign plugin's asynchronous import and `apply` were under way.
    loading_ms: dict[str, float] = {}
    usual_ms: float = 0  # About what stock code needs for this wait, with a log of this size.
    usual_mib: float = 0  # And about what the open session keeps.

    @property
    def returned(self) -> bool:
        return self.outcome not in ("timeout", "crashed", "refused", "missing")

    @property
    def is_as_given(self) -> bool:
        """Of the first process, which runs the session with every plugin."""
        return not self.without and self.condition == "same"


BLAME: RecordFile[Settings, Observation] = RecordFile("blame", Settings, Observation)
