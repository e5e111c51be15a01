"""Whose time a wait was. Every study that names a plugin gets it from here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, dropwhile, pairwise
from typing import TypeVar

import msgspec
from msgspec.structs import replace as amend

from dshlab.recorder.journal import joined
from dshlab.recorder.ledger import IDLE, LOADING, Ledger, Slice
from dshlab.recorder.trace import CallTime, PluginInfo, PluginTime, Running, Wait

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
_UNNOTICED_GAP_MS = 20
_TRUNK_SHARE = 0.85  # Of a plugin's running time. A call with less is one branch among others.
_BRANCH_SHARE = 0.1
_MAX_TRUNK_FRAMES = 4
_SUMMED = (
    *("charged_ms", "cpu_ms", "wait_ms", "quiet_ms", "background_ms", "outside_listeners_ms"),
    "grown_mib",
)

KeyT = TypeVar("KeyT", bound=Hashable)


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


def attributed(
    wait: Wait, plugins: Sequence[PluginInfo], loading_ms: Mapping[str, float] | None = None
) -> Wait:
    """The wait, with the shares that its timelines show."""
    if wait.timeline is None:
        return wait
    sums = Sums(Ledger(wait.timeline, plugins), slowdown=wait.slowdown)
    shares = {share.key: share for share in sums.plugins(loading_ms)}
    for later in _background_shares(wait, plugins):
        shares[later.key] = _added(shares.get(later.key), later)
    busy = [piece for piece in sums.slices if piece.busy]
    last = Sums(Ledger(wait.background[-1], plugins)) if wait.is_stuck and wait.background else sums
    failed = wait.outcome in ("error", "crashed")
    return amend(
        wait,
        shares=tuple(sorted(shares.values(), key=lambda share: -share.charged_ms)),
        busy_ms=_total(busy),
        overlap_ms=_total(filter(sums.ledger.is_overlap, busy)),
        stock_calls=sums.stock_calls(),
        running=last.running() if wait.is_stuck else None,
        thrown_by=sums.ledger.responsible(wait.timeline.thrower) if failed else None,
    )


def _background_shares(wait: Wait, plugins: Sequence[PluginInfo]) -> Iterator[PluginTime]:
    """After a wait, idle time holds nobody up, unless the turn has not yet ended."""
    rest_of_turn_ms = (wait.total_ms or 0) - wait.ms
    for timeline in wait.background:
        ledger = Ledger(timeline, plugins)
        for share in Sums(ledger, slowdown=wait.slowdown, idle_until_ms=rest_of_turn_ms).plugins():
            if not share.stock:
                yield amend(share, background_ms=share.charged_ms)
        rest_of_turn_ms -= timeline.length_ms


def _added(one: PluginTime | None, other: PluginTime) -> PluginTime:
    """Two stretches of a plugin's time, described by the longer."""
    if one is None:
        return other
    sums = {name: round(getattr(one, name) + getattr(other, name), 3) for name in _SUMMED}
    sums |= {n: max(getattr(one, n), getattr(other, n)) for n in ("loading_ms", "longest_ms")}
    return amend(max(one, other, key=lambda share: share.charged_ms), **sums)


class Sums:
    """One window of a ledger, summed by plugin, by listener and by phase."""

    def __init__(
        self,
        ledger: Ledger,
        window: tuple[float, float] | None = None,
        *,
        slowdown: float = 1,
        idle_until_ms: float = float("inf"),
    ) -> None:
        self.ledger, self._slowdown = ledger, slowdown
        self._window = window or (0, ledger.timeline.length_ms)
        self.slices = [
            piece
            for piece in ledger.slices(self._window)
            if piece.start_ms < idle_until_ms or not ledger.is_idle(piece)
        ]
        self._sites, self._plugins = ledger.timeline.sites, ledger.plugins
        self._calls = self._calls_by_plugin()

    @property
    def unattributed_ms(self) -> float:
        return _total(piece for piece in self.slices if piece.plugin is None)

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

    def plugins(self, loading_ms: Mapping[str, float] | None = None) -> tuple[PluginTime, ...]:
        charged, loading_ms = _grouped(self.slices, lambda piece: piece.plugin), loading_ms or {}
        grown_mib = self._grown_mib()
        rows = [
            self._plugin_time(key, charged.get(key, []), loading_ms.get(key, 0), grown_mib[key])
            for key in dict.fromkeys((*charged, *loading_ms))
            if key is not None
        ]
        return tuple(sorted(rows, key=lambda row: -row.charged_ms))

    def stock_calls(self) -> tuple[CallTime, ...]:
        """The costliest of those that no foreign plugin made."""
        made = (calls for key, calls in self._calls.items() if not self.ledger.is_foreign(key))
        return tuple(sorted(chain(*made), key=lambda call: -call.ms)[:1])

    def phases(self) -> dict[str, float]:
        by_phase = _grouped(self.slices, self._phase)
        return {phase: _total(by_phase.get(phase, ())) for phase in PHASES}

    def running(self) -> Running:
        timeline = self.ledger.timeline
        last = [s for s in self.slices if s.end_ms > self._window[1] - _LAST_MOMENTS_MS]
        frame = _heaviest(last, lambda piece: piece.frame)
        is_idle = frame is not None and timeline.frames[frame].function == IDLE
        stack = [step.describe() for step in reversed(self.ledger.own_stack(frame))]
        held = _heaviest(last, lambda piece: piece.listener)
        listener = None if held is None else self._sites[held]
        plugin = _heaviest(last, lambda piece: piece.plugin)
        open_calls = {
            self._sites[call.site].label
            for call in timeline.calls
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

    def _plugin_time(
        self, key: str, pieces: list[Slice], loading_ms: float, grown_mib: int
    ) -> PluginTime:
        foreign = self.ledger.is_foreign(key)
        outside = [piece for piece in pieces if foreign and self._listening(piece) != key]
        by_load = _grouped(pieces, self._loading)
        imported, applied = by_load.get("import", []), by_load.get("apply", [])
        cpu_ms = _total(piece for piece in pieces if piece.busy)
        wait_ms = _total(piece for piece in pieces if not piece.busy)
        return PluginTime(
            plugin=self._plugins[key].name,
            key=key,
            charged_ms=_total(pieces),
            cpu_ms=cpu_ms,
            wait_ms=wait_ms,
            quiet_ms=round(wait_ms + cpu_ms / self._slowdown, 3),
            longest_ms=_longest_ms(pieces),
            grown_mib=grown_mib,
            outside_listeners_ms=_total(outside),
            mostly_under=_heaviest(outside, self._cover),
            where=self._hot_spot(key, pieces),
            calls=self._calls.get(key, ()),
            replaces=self._plugins[key].replaces,
            stock=not foreign,
            import_ms=_total(imported),
            apply_ms=_total(applied),
            loading_ms=max(loading_ms, _total(imported + applied) if foreign else 0),
        )

    def _grown_mib(self) -> Counter[str | None]:
        """Each change of resident memory goes to whoever was running when it came."""
        grown: Counter[str | None] = Counter()
        running = (piece for piece in self.slices if piece.busy)
        piece = next(running, None)
        for (from_ms, before), (until_ms, after) in pairwise(self.ledger.timeline.rss_mib):
            while piece and piece.end_ms < (from_ms + until_ms) / 2:
                piece = next(running, None)
            if piece and self._window[0] <= until_ms:
                grown[piece.plugin] += after - before
        return grown

    def _calls_by_plugin(self) -> dict[str | None, tuple[CallTime, ...]]:
        timeline, (first_ms, last_ms) = self.ledger.timeline, self._window
        tallies: dict[tuple[str | None, str], tuple[int, float, float]] = {}
        # They are in order of starting, so overlaps can be cut off as they come.
        for call in timeline.calls:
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

    def _hot_spot(self, key: str, pieces: list[Slice]) -> str | None:
        """The hottest function is often a helper. The cause is whichever caller gives it work."""
        where = _heaviest(pieces, self._where)
        if where is None or not self.ledger.is_foreign(key):
            return where
        ms_by_path: defaultdict[tuple[str, ...], float] = defaultdict(float)
        for leaf, group in _grouped(pieces, lambda piece: piece.frame).items():
            own = (f.function for f in self.ledger.own_stack(leaf) if f.plugin == key)
            ms_by_path[tuple(dict.fromkeys(filter(None, own)))] += _total(group)
        if ms_by_path.pop((), 0) > _total(pieces) / 2:  # Mostly waiting, which has no stack.
            return where
        callers = main_calls(ms_by_path)
        return (
            where if where.startswith(f"{callers} (") or not callers else f"{where}, via {callers}"
        )

    def _where(self, piece: Slice) -> str | None:
        if author := piece.frame is not None and self.ledger.author(piece.frame):
            callers = dropwhile(lambda frame: frame is not author, self.ledger.stack(piece.frame))
            named = (f for f in callers if f.function and f.plugin == author.plugin)
            caller = author if author.function else next(named, author)
            return amend(author, function=caller.function).describe()
        for _, site in (*self.ledger.lineage(piece.site), *self.ledger.lineage(piece.call)):
            if site.plugin == piece.plugin and site.location:
                what = f"its {site.label}" + " listener" * site.is_listener
                return f"{what.replace('its a ', 'a ')} ({site.location})"
            if site.plugin == piece.plugin and site.label in LOADING:
                return LOADING[site.label]
        return None

    def _name(self, key: str | None) -> str | None:
        return None if key is None else self._plugins[key].name


def main_calls(ms_by_path: Mapping[tuple[str, ...], float]) -> str:
    """The chain of calls that holds nearly all the time, then the branches into which it parts."""
    total_ms = sum(ms_by_path.values())
    shares: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for path, ms in ms_by_path.items():
        for depth in range(len(path) if ms else 0):
            shares[path[: depth + 1]] += ms / total_ms
    trunk = max((path for path in shares if shares[path] >= _TRUNK_SHARE), key=len, default=())
    branches = " and ".join(
        f"{path[-1]} {shares[path]:.0%}"
        for path in sorted(shares, key=lambda path: -shares[path])
        if path[:-1] == trunk and shares[path] >= _BRANCH_SHARE
    )
    return " > ".join(filter(None, (*trunk[-_MAX_TRUNK_FRAMES:], branches)))


def _total(pieces: Iterable[Slice]) -> float:
    return round(sum((piece.ms for piece in pieces), 0.0), 3)


def _longest_ms(pieces: Iterable[Slice]) -> float:
    stretches = joined(((piece.start_ms, piece.end_ms) for piece in pieces), _UNNOTICED_GAP_MS)
    return round(max((end_ms - start_ms for start_ms, end_ms in stretches), default=0), 3)


def _grouped(pieces: Iterable[Slice], key: Callable[[Slice], KeyT]) -> dict[KeyT, list[Slice]]:
    groups = defaultdict(list)
    for piece in pieces:
        groups[key(piece)].append(piece)
    return groups


def _heaviest(pieces: Iterable[Slice], key: Callable[[Slice], KeyT]) -> KeyT | None:
    groups = _grouped(pieces, key)
    return max(groups, key=lambda group: _total(groups[group]), default=None)
