"""One wait's time, summed by listener, by plugin and by phase."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import dropwhile
from typing import TypeVar

import msgspec

from dshlab.studies.blame.analysis.ledger import IDLE, LOADING, Ledger, Slice
from dshlab.studies.blame.records import Frame, Observation, PluginInfo

PRE_STEP = "agent/pre-step"
UNATTRIBUTED = "not attributed"
PHASES = (
    "inbox",
    "prompt assembly",
    "pre-step listeners",
    "flush",
    "other listeners",
    UNATTRIBUTED,
)
_LAST_MOMENTS_MS = 250  # What a stuck process was doing is read from these.
_MAX_STACK_FRAMES = 15

KeyT = TypeVar("KeyT", bound=Hashable)


class CallTime(msgspec.Struct, frozen=True):
    call: str
    count: int
    ms: float  # During which at least one was under way.


class ListenerTime(msgspec.Struct, frozen=True):
    """All of one plugin's listeners."""

    plugin: str
    self_ms: float
    cpu_ms: float
    wait_ms: float
    others_ms: float  # The part of `self_ms` that is charged to other plugins.
    events: tuple[str, ...]
    calls: tuple[CallTime, ...]
    stock: bool


class PluginTime(msgspec.Struct, frozen=True):
    """What a plugin is charged with, under whichever listener it was spent."""

    plugin: str
    key: str
    charged_ms: float
    cpu_ms: float
    wait_ms: float
    outside_listeners_ms: float  # In timers, wrappers and prompt sections.
    mostly_under: str | None  # The other plugin's listener, or the phase, that hides most of that.
    where: str | None  # Its costliest function or listener.
    calls: tuple[CallTime, ...]
    replaces: tuple[str, ...]
    stock: bool
    import_ms: float = 0  # Parts of `charged_ms`.
    apply_ms: float = 0
    loading_ms: float = 0  # Of both, from start to end, whatever else DSH did meanwhile.


class Running(msgspec.Struct, frozen=True):
    """The state of a process that had to be killed."""

    plugin: str | None
    listener: str | None  # The plugin whose listener held the turn.
    event: str | None
    location: str | None  # Of that listener.
    blocked: bool  # The event loop was held; otherwise it was idle, awaiting a promise.
    stack: tuple[str, ...]  # Innermost first.
    open_calls: tuple[str, ...]


class TurnBlame(msgspec.Struct, frozen=True, kw_only=True):
    returned: bool
    outcome: str
    stage: str = "turn"
    prestep_ms: float | None = None
    lower_bound_ms: float | None = None
    window_ms: float = 0  # What the figures below add up to.
    compaction_ms: float = 0
    listeners: tuple[ListenerTime, ...] = ()
    plugins: tuple[PluginTime, ...] = ()
    phases: dict[str, float] = {}
    unattributed_ms: float = 0
    calls_truncated: bool = False
    running: Running | None = None
    thrown_by: str | None = None  # The key of the plugin whose error ended the turn.

    @property
    def got_through(self) -> bool:
        return self.returned and self.prestep_ms is not None


NOT_RUN = TurnBlame(returned=False, outcome="not-run")


def attribute(observation: Observation, *, whole: bool = False) -> TurnBlame:
    """Of a turn's preStep or, with `whole`, of the entire wait."""
    plain = TurnBlame(
        returned=observation.returned,
        outcome=observation.outcome,
        stage=observation.stage,
        prestep_ms=observation.prestep_ms,
        lower_bound_ms=observation.lower_bound_ms,
        window_ms=observation.prestep_ms or observation.lower_bound_ms or 0,
        compaction_ms=observation.compaction_ms,
    )
    trace = observation.trace
    if trace is None:
        return msgspec.structs.replace(plain, unattributed_ms=plain.window_ms)
    window = (None if whole else trace.prestep) or (0, trace.length_ms)
    sums = _Sums(Ledger(trace, observation.plugins), observation.plugins, window)
    failed = observation.outcome in ("error", "crashed")
    return msgspec.structs.replace(
        plain,
        window_ms=round(window[1] - window[0], 3),
        listeners=sums.listeners(),
        plugins=sums.plugins(observation.loading_ms if whole else {}),
        phases=sums.phases(),
        unattributed_ms=_total(piece for piece in sums.slices if piece.plugin is None),
        calls_truncated=trace.calls_truncated,
        running=sums.running() if observation.outcome == "timeout" else None,
        thrown_by=sums.ledger.responsible(trace.thrower) if failed else None,
    )


def background_work(observation: Observation) -> tuple[PluginTime, ...]:
    """What plugins ran on the event loop after a wait. Idle time there holds nobody up."""
    rows: dict[str, PluginTime] = {}
    for trace in observation.background:
        ledger = Ledger(trace, observation.plugins)
        sums = _Sums(ledger, observation.plugins, (0, trace.length_ms), skip_idle=True)
        for row in sums.plugins({}):
            if not row.stock:
                rows[row.key] = added(rows.get(row.key), row)
    return tuple(rows.values())


def added(one: PluginTime | None, other: PluginTime) -> PluginTime:
    """Two stretches of a plugin's time, described by the longer."""
    if one is None:
        return other
    times = ("charged_ms", "cpu_ms", "wait_ms", "outside_listeners_ms")
    sums = {name: round(getattr(one, name) + getattr(other, name), 3) for name in times}
    sums["loading_ms"] = max(one.loading_ms, other.loading_ms)
    return msgspec.structs.replace(max(one, other, key=lambda row: row.charged_ms), **sums)


def describe_frame(frame: Frame) -> str:
    function = frame.function or "(anonymous)"
    return f"{function} ({frame.file}:{frame.line})" if frame.file else function


class _Sums:
    def __init__(
        self,
        ledger: Ledger,
        plugins: Sequence[PluginInfo],
        window: tuple[float, float],
        *,
        skip_idle: bool = False,
    ) -> None:
        self.ledger, self._window = ledger, window
        self.slices = [s for s in ledger.slices(window) if not (skip_idle and ledger.is_idle(s))]
        self._sites = ledger.trace.sites
        self._plugins = {plugin.key: plugin for plugin in plugins}
        self._calls = self._calls_by_plugin()

    def listeners(self) -> tuple[ListenerTime, ...]:
        rows = [
            ListenerTime(
                plugin=self._plugins[key].name,
                self_ms=_total(pieces),
                cpu_ms=_total(piece for piece in pieces if piece.busy),
                wait_ms=_total(piece for piece in pieces if not piece.busy),
                others_ms=_total(
                    piece
                    for piece in pieces
                    if piece.plugin != key and self.ledger.is_foreign(piece.plugin)
                ),
                events=tuple(sorted({self._sites[piece.listener or 0].label for piece in pieces})),
                calls=self._calls.get(key, ()),
                stock=not self.ledger.is_foreign(key),
            )
            for key, pieces in _grouped(self.slices, self._listening).items()
            if key is not None
        ]
        return tuple(sorted(rows, key=lambda row: -row.self_ms))

    def plugins(self, loading_ms: Mapping[str, float]) -> tuple[PluginTime, ...]:
        charged = _grouped(self.slices, lambda piece: piece.plugin)
        rows = [
            self._plugin_time(key, charged.get(key, []), loading_ms.get(key, 0))
            for key in dict.fromkeys((*charged, *loading_ms))
            if key is not None
        ]
        return tuple(sorted(rows, key=lambda row: -row.charged_ms))

    def phases(self) -> dict[str, float]:
        by_phase = _grouped(self.slices, self._phase)
        return {phase: _total(by_phase.get(phase, ())) for phase in PHASES}

    def running(self) -> Running:
        trace = self.ledger.trace
        last = [s for s in self.slices if s.end_ms > self._window[1] - _LAST_MOMENTS_MS]
        frame = _heaviest(last, lambda piece: piece.frame)
        is_idle = frame is not None and trace.frames[frame].function == IDLE
        stack = [describe_frame(step) for step in reversed(self.ledger.own_stack(frame))]
        held = _heaviest(last, lambda piece: piece.listener)
        listener = None if held is None else self._sites[held]
        plugin = _heaviest(last, lambda piece: piece.plugin)
        open_calls = {
            self._sites[call.site].label
            for call in trace.calls
            if call.end_ms is None and self.ledger.responsible(call.site) == plugin
        }
        return Running(
            plugin=self._name(plugin),
            listener=self._name(listener.plugin) if listener else None,
            event=listener.label if listener else None,
            location=listener.location if listener else None,
            blocked=not is_idle,
            stack=tuple(stack[:_MAX_STACK_FRAMES]),
            open_calls=tuple(sorted(open_calls)),
        )

    def _plugin_time(self, key: str, pieces: list[Slice], loading_ms: float) -> PluginTime:
        foreign = self.ledger.is_foreign(key)
        outside = [piece for piece in pieces if foreign and self._listening(piece) != key]
        by_load = _grouped(pieces, self._loading)
        imported, applied = by_load.get("import", []), by_load.get("apply", [])
        return PluginTime(
            plugin=self._plugins[key].name,
            key=key,
            charged_ms=_total(pieces),
            cpu_ms=_total(piece for piece in pieces if piece.busy),
            wait_ms=_total(piece for piece in pieces if not piece.busy),
            outside_listeners_ms=_total(outside),
            mostly_under=_heaviest(outside, self._cover),
            where=_heaviest(pieces, self._where),
            calls=self._calls.get(key, ()),
            replaces=self._plugins[key].replaces,
            stock=not foreign,
            import_ms=_total(imported),
            apply_ms=_total(applied),
            loading_ms=max(loading_ms, _total(imported + applied) if foreign else 0),
        )

    def _calls_by_plugin(self) -> dict[str | None, tuple[CallTime, ...]]:
        trace, (first_ms, last_ms) = self.ledger.trace, self._window
        tallies: dict[tuple[str | None, str], tuple[int, float, float]] = {}
        for call in trace.calls:  # In order of starting, so overlaps can be cut off as they come.
            end_ms = last_ms if call.end_ms is None else min(call.end_ms, last_ms)
            if end_ms < max(call.start_ms, first_ms):
                continue
            key = (self.ledger.responsible(call.site), self._sites[call.site].label)
            count, ms, covered_ms = tallies.get(key, (0, 0.0, first_ms))
            added_ms = max(0, end_ms - max(call.start_ms, covered_ms))
            tallies[key] = (count + 1, ms + added_ms, max(covered_ms, end_ms))
        calls: dict[str | None, tuple[CallTime, ...]] = {}
        for (caller, label), (count, ms, _) in sorted(tallies.items(), key=lambda t: -t[1][1]):
            calls[caller] = (*calls.get(caller, ()), CallTime(label, count, round(ms, 3)))
        return calls

    def _loading(self, piece: Slice) -> str | None:
        for _, site in self.ledger.lineage(piece.site):
            if site.plugin == piece.plugin and site.label in LOADING:
                return site.label
        return "import" if piece.frame and self.ledger.is_loading[piece.frame] else None

    def _listening(self, piece: Slice) -> str | None:
        return None if piece.listener is None else self._sites[piece.listener].plugin

    def _phase(self, piece: Slice) -> str:
        labels = [site.label for _, site in self.ledger.lineage(piece.site)]
        if "session/flush" in labels:
            return "flush"
        if labels and labels[-1] in PHASES:
            return labels[-1]
        if PRE_STEP in labels:
            return "pre-step listeners"
        return UNATTRIBUTED if piece.plugin is None else "other listeners"

    def _cover(self, piece: Slice) -> str | None:
        if piece.site is None:
            return None
        return self._name(self._listening(piece)) or self._phase(piece)

    def _where(self, piece: Slice) -> str | None:
        if author := piece.frame is not None and self.ledger.author(piece.frame):
            callers = dropwhile(lambda frame: frame is not author, self.ledger.stack(piece.frame))
            named = (f for f in callers if f.function and f.plugin == author.plugin)
            caller = author if author.function else next(named, author)
            return describe_frame(msgspec.structs.replace(author, function=caller.function))
        for _, site in self.ledger.lineage(piece.site):
            if site.plugin == piece.plugin and site.location:
                return f"its {site.label} listener ({site.location})"
            if site.plugin == piece.plugin and site.label in LOADING:
                return LOADING[site.label]
        return None

    def _name(self, key: str | None) -> str | None:
        return None if key is None else self._plugins[key].name


def _total(pieces: Iterable[Slice]) -> float:
    return round(sum((piece.ms for piece in pieces), 0.0), 3)


def _grouped(pieces: Iterable[Slice], key: Callable[[Slice], KeyT]) -> dict[KeyT, list[Slice]]:
    groups = defaultdict(list)
    for piece in pieces:
        groups[key(piece)].append(piece)
    return groups


def _heaviest(pieces: Iterable[Slice], key: Callable[[Slice], KeyT]) -> KeyT | None:
    groups = _grouped(pieces, key)
    return max(groups, key=lambda group: _total(groups[group]), default=None)
