"""The trace of one process: its waits and, if the instruments were on, each plugin's share.

A *quiet* time is what a time would be with a core to itself, and can be compared across runs.
"""

from collections.abc import Iterable
from typing import Literal, Self

import msgspec
from msgspec.structs import replace as amend

from dshlab.recorder.timeline import Timeline
from dshlab.text import listed

Origin = Literal["stock", "file", "profile", "lab"]
WaitKind = Literal[
    "boot",  # From the launch until DSH is ready.
    "open",  # From asking for a session until it is open.
    "cold",  # From the first prompt after opening until the model has the request.
    "warm",  # The same for a later prompt.
    "long",  # From the prompt until the end of a scripted turn of many steps.
    "reopen",  # Opening the log that a process has left. It is tried only if `scan` doubts it.
    "compact",  # From asking for a compaction until it has ended.
    "freeze",  # In a recording: outside those waits, DSH is busy, or in a long service call.
]
TURNS: tuple[WaitKind, ...] = ("cold", "warm", "long")
# Why the lab has no trace of a process. None of these says anything about a plugin or a size.
FailureKind = Literal[
    "not-installed", "not-migrated", "not-launched", "not-started", "refused", "failed"
]
FAILURE_WORDS: dict[FailureKind, str] = {
    "not-installed": "the release could not be installed",
    "not-migrated": "the log could not be migrated",
    "not-launched": "the lab could not launch the harness",
    "not-started": "the harness did not start",
    "refused": "the harness refused the log",
    "failed": "the harness failed",
}
REQUESTS = ("local", "remote")  # All that is kept of the address of a refused request.
WITHHELD = "DSHLAB_WITHHELD"  # Stands for an error that speaks of a key, a server or a file.
MISMATCH = "DSHLAB_MISMATCH"  # For a failed start that speaks of an interface which DSH lacks.
# The codes with which the lab refuses a plugin, and those of a model that the copy does not have.
WALL_ERRORS = ("ERR_ACCESS_DENIED", "EROFS", WITHHELD, "NO_ADAPTER", "MISSING_CREDENTIAL")


def not_measured(instruments_off: Iterable[str]) -> str:
    return f"The lab could not measure this on your DSH: {listed(sorted(set(instruments_off)))}."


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
    def package(self) -> str:
        """Its one name for people: what the user installed. All parts of a package share it.

        A lone file and a part of DSH have only the name that they export.
        """
        if self.origin == "lab":
            return "the lab"
        if self.part_of and not self.is_of_a_preset:
            return self.part_of
        is_lone_file = self.version is None and "/" not in self.module
        if is_lone_file or not self.is_foreign:
            return self.name
        return "/".join(self.module.split("/")[: 1 + self.module.startswith("@")])

    @property
    def is_of_a_preset(self) -> bool:
        return (self.part_of or "").startswith("the agent preset ")


class CallTime(msgspec.Struct, frozen=True):
    call: str
    count: int
    ms: float  # During which at least one was under way.


class PluginTime(msgspec.Struct, frozen=True, kw_only=True):
    """A plugin's share of a wait, under whichever listener it was spent."""

    plugin: str
    key: str
    stock: bool
    charged_ms: float
    cpu_ms: float = 0
    wait_ms: float = 0
    quiet_ms: float = 0
    background_ms: float = 0  # The part of `charged_ms` that came after the wait.
    longest_ms: float = 0  # Its longest stretch.
    outside_listeners_ms: float = 0  # In timers, wrappers and prompt sections.
    import_ms: float = 0
    apply_ms: float = 0
    loading_ms: float = 0  # Of both, from start to end, whatever else DSH did meanwhile.
    grown_mib: int = 0  # How much resident memory grew while it ran. It is only a hint.
    mostly_under: str | None = None  # The other listener, or the phase, that hides its time.
    where: str | None = None  # Its costliest function or listener.
    calls: tuple[CallTime, ...] = ()
    replaces: tuple[str, ...] = ()

    @property
    def is_work(self) -> bool:
        return self.cpu_ms >= self.wait_ms


class Running(msgspec.Struct, frozen=True):
    """The state of a process whose wait never ended."""

    plugin: str | None
    listener: str | None  # The plugin whose listener held the turn.
    event: str | None
    location: str | None  # Of that listener.
    blocked: bool  # The event loop was held; otherwise it was idle, awaiting a promise.
    stack: tuple[str, ...]  # Innermost first.
    open_calls: tuple[str, ...]


class Reach(msgspec.Struct, frozen=True):
    """A plugin wanted something that the copy does not have."""

    plugin: str | None
    what: Literal[
        "local",  # A refused request, as is "remote".
        "remote",
        "denied",  # A refused signal.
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
        "route",  # It has a route, which its web page may call.
        "provider",  # It supplies the session's provider, which the mock replaces.
    ]


class Wait(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: WaitKind
    ms: float  # A lower bound, unless it `returned`.
    outcome: str = "completed"  # The `turn/end` reason, or error, timeout or crashed.
    error_code: str | None = None
    seq: int | None = None
    surface_nodes: int | None = None
    # From `turn/start` until the first step. For a compaction, until `compaction/start`.
    prestep_ms: float | None = None
    lower_bound_ms: float | None = None  # Of the preStep, if no step started.
    compaction_ms: float = 0  # Of the preStep.
    total_ms: float | None = None  # Of a whole turn, with what follows the request.
    steps: int = 0
    cpu_ms: float | None = None  # The processor time of a whole turn, on all threads.
    peak_mib: float | None = None  # Resident.
    # Of a recording: when it began, from the start of the process, and in which session.
    at_ms: float | None = None
    session_id: str | None = None
    theirs_ms: dict[str, float] = {}  # Of a whole turn: the model's, the tools' and the user's.
    reaches: tuple[Reach, ...] = ()
    # The rest needs the instruments.
    shares: tuple[PluginTime, ...] = ()  # With their background parts. The costliest first.
    stock_calls: tuple[CallTime, ...] = ()
    busy_ms: float = 0  # The part of `ms` in which the event loop ran code.
    overlap_ms: float = 0  # Stock work during a foreign `apply`, which may have asked for it.
    slowdown: float = 1  # Running time over CPU time: above 1 on a busy machine.
    retained_mib: float | None = None  # Heap and buffers still in use afterwards.
    running: Running | None = None
    thrown_by: str | None = None  # The key of the plugin whose error ended it.
    timeline: Timeline | None = None
    background: list[Timeline] = []  # From its end until the next wait, and its leftover work.

    @property
    def returned(self) -> bool:
        return self.outcome not in ("timeout", "crashed")

    @property
    def is_stuck(self) -> bool:
        return self.outcome == "timeout"

    @property
    def is_turn(self) -> bool:
        return self.kind in TURNS

    @property
    def works(self) -> bool:
        return self.outcome == "completed" and (self.prestep_ms is not None or not self.is_turn)

    @property
    def background_ms(self) -> float:
        """What plugins add after it: work that they left behind, and holds on the turn's end."""
        return round(sum((share.background_ms for share in self.shares), 0.0), 3)

    @property
    def cost_ms(self) -> float:
        return round(self.ms + self.background_ms, 3)

    @property
    def stock_quiet_ms(self) -> float:
        """Of all in it that is no foreign plugin's."""
        return self.quiet_ms - sum(share.quiet_ms for share in self.foreign)

    @property
    def quiet_ms(self) -> float:
        later = (s.quiet_ms * s.background_ms / s.charged_ms for s in self.shares if s.charged_ms)
        return self.ms - self.busy_ms + self.busy_ms / self.slowdown + sum(later)

    @property
    def foreign(self) -> list[PluginTime]:
        return [share for share in self.shares if not share.stock]

    def share(self, key: str | None) -> PluginTime | None:
        return next((share for share in self.shares if share.key == key), None)

    def charged_ms(self, key: str | None) -> float:
        return share.charged_ms if (share := self.share(key)) else 0

    def asked_for(self, *kinds: str) -> set[str]:
        """The plugins that reached for any of these."""
        return {r.plugin for r in self.reaches if r.plugin and r.what in kinds}


class ProcessTrace(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    waits: list[Wait] = []  # In order. One that did not return is the last.
    failure: FailureKind | None = None  # Then there are no waits.
    plugins: list[PluginInfo] = []  # Known only to the instruments.
    plugins_left_out: tuple[str, ...] = ()  # By the harness itself, as failed or incompatible.
    stranded: tuple[str, ...] = ()  # Plugins that were disabled, as they need a disabled one.
    refusals: int = 0  # Requests, writes and programs that the walls stopped.
    instruments_off: tuple[str, ...] = ()  # What this DSH gave the lab no way to measure.

    def wait(self, kind: WaitKind) -> Wait | None:
        """The first of that kind."""
        return next((wait for wait in self.waits if wait.kind == kind), None)

    @property
    def stopped(self) -> Wait | None:
        """The first wait that did not work."""
        return next((wait for wait in self.waits if not wait.works), None)

    @property
    def ran_to_the_end(self) -> bool:
        return self.failure is None and all(wait.returned for wait in self.waits)

    @property
    def foreign(self) -> list[str]:
        return [p.key for p in self.plugins if p.is_foreign and p.key not in self.stranded]

    @property
    def peak_mib(self) -> float:
        return max((wait.peak_mib or 0 for wait in self.waits), default=0)

    @property
    def retained_mib(self) -> float:
        return max((wait.retained_mib or 0 for wait in self.waits), default=0)

    @property
    def packages(self) -> dict[str, str]:
        """What to call each plugin, by its key."""
        return {plugin.key: plugin.package for plugin in self.plugins}

    def asked_for(self, *kinds: str) -> set[str]:
        return {key for wait in self.waits for key in wait.asked_for(*kinds)}

    def in_brief(self) -> Self:
        """Without the timelines and the list of stock plugins, which are most of its size."""
        waits = [amend(wait, timeline=None, background=[]) for wait in self.waits]
        return amend(self, waits=waits, plugins=[p for p in self.plugins if p.is_foreign])
