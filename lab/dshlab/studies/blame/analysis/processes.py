"""One process and its waits, with each plugin's share of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from dshlab.studies.blame.analysis.attribution import (
    PluginTime,
    TurnBlame,
    added,
    attribute,
    background_work,
)
from dshlab.studies.blame.analysis.ledger import Ledger
from dshlab.studies.blame.records import Condition, Observation, PluginInfo, State

NO_EVIDENCE = ("refused", "missing")
_STATE_OF_STAGE: dict[str, State] = {"start": "boot", "load": "open"}


class RunVariant(NamedTuple):
    """How a process differs from the session as it was given."""

    without: tuple[str, ...] = ()
    condition: Condition = "same"

    @property
    def identity(self) -> tuple[frozenset[str], Condition]:
        return frozenset(self.without), self.condition


class _RunningTime(NamedTuple):
    ms: float
    overlap_ms: float  # A part of that.


class TimedWait:
    """A *quiet* time is what it would be with a core to itself, and can be compared across runs."""

    def __init__(self, seen: Observation, boot_slowdown: float) -> None:
        self.seen = seen
        # The first release recorded a stuck boot or load as a stage of the cold turn.
        self.state: State = _STATE_OF_STAGE.get(seen.stage, seen.state)
        # Slow disks look like a busy machine too. The boot, which is mostly CPU, sets a limit.
        self._slowdown = min(seen.slowdown, 2 * boot_slowdown)

    @cached_property
    def whole(self) -> TurnBlame:
        return attribute(self.seen, whole=True)

    @cached_property
    def background(self) -> tuple[PluginTime, ...]:
        return background_work(self.seen)

    @cached_property
    def plugins(self) -> dict[str, PluginTime]:
        """With their background work, the costliest first."""
        rows = {row.key: row for row in self.whole.plugins}
        for row in self.background:
            rows[row.key] = added(rows.get(row.key), row)
        return dict(sorted(rows.items(), key=lambda item: -item[1].charged_ms))

    @property
    def foreign(self) -> list[PluginTime]:
        return [row for row in self.plugins.values() if not row.stock]

    @property
    def background_ms(self) -> float:
        return sum((row.charged_ms for row in self.background), 0.0)

    @property
    def ms(self) -> float:
        return round(self.whole.window_ms + self.background_ms, 3)

    @property
    def is_stuck(self) -> bool:
        return self.seen.outcome == "timeout"

    @property
    def works(self) -> bool:
        has_step = self.seen.stage != "turn" or self.seen.prestep_ms is not None
        return self.seen.outcome == "completed" and has_step

    def quiet_ms(self, row: PluginTime | None = None) -> float:
        """Of one plugin, or else of the whole wait."""
        if row is not None:
            return row.wait_ms + row.cpu_ms / self._slowdown
        running_ms = self._running.ms + sum(row.cpu_ms for row in self.background)
        return self.ms - running_ms + running_ms / self._slowdown

    @property
    def idle_ms(self) -> float:
        return self.whole.window_ms - self._running.ms

    @property
    def idle_to_the_end_ms(self) -> float:
        """Time not spent running. All of a turn after its request counts."""
        return max(self.whole.window_ms, self.seen.total_ms or 0) - self._running.ms

    @property
    def held_open_ms(self) -> dict[str, float]:
        """How long the rest of a turn, after its request, was idle for each foreign plugin."""
        held: defaultdict[str, float] = defaultdict(float)
        rest_ms = (self.seen.total_ms or 0) - self.whole.window_ms
        for trace in self.seen.background[:1] if rest_ms > 0 else ():
            ledger = Ledger(trace, self.seen.plugins)
            for piece in ledger.slices((0, min(rest_ms, trace.length_ms))):
                if piece.plugin and ledger.is_foreign(piece.plugin) and ledger.is_idle(piece):
                    held[piece.plugin] += piece.ms
        return held

    @property
    def overlap_quiet_ms(self) -> float:
        """Stock work during a foreign `apply`. That plugin may have asked for it."""
        return self._running.overlap_ms / self._slowdown

    @cached_property
    def _running(self) -> _RunningTime:
        if self.seen.trace is None:
            return _RunningTime(0, 0)
        ledger = Ledger(self.seen.trace, self.seen.plugins)
        busy = [piece for piece in ledger.slices() if piece.busy]
        overlaps = filter(ledger.is_overlap, busy)
        return _RunningTime(sum(piece.ms for piece in busy), sum(piece.ms for piece in overlaps))

    def asked_for(self, *kinds: str) -> set[str]:
        """The plugins that reached for any of these."""
        return {r.plugin for r in self.seen.reaches if r.plugin and r.what in kinds}


class TimedProcess:
    def __init__(self, observations: Sequence[Observation]) -> None:
        first = observations[0]
        self.variant = RunVariant(first.without, first.condition)
        self.is_evidence = first.outcome not in NO_EVIDENCE
        self.first = first
        self.plugins: dict[str, PluginInfo] = {p.key: p for o in observations for p in o.plugins}
        timed = (TimedWait(seen, first.slowdown) for seen in observations if self.is_evidence)
        self.waits = {wait.state: wait for wait in timed}

    @property
    def foreign(self) -> list[str]:
        keys = (key for key, plugin in self.plugins.items() if plugin.is_foreign)
        return [key for key in keys if key not in self.first.stranded]

    @property
    def ran_to_the_end(self) -> bool:
        return self.is_evidence and all(wait.seen.returned for wait in self.waits.values())

    @property
    def peak_mib(self) -> float:
        return max((wait.seen.peak_mib or 0 for wait in self.waits.values()), default=0)

    @property
    def retained_mib(self) -> float:
        return max((wait.seen.retained_mib or 0 for wait in self.waits.values()), default=0)

    def asked_for(self, *kinds: str) -> set[str]:
        return {key for wait in self.waits.values() for key in wait.asked_for(*kinds)}

    def growth_mib(self) -> Counter[str]:
        """How much resident memory grew while each foreign plugin ran. It is only a hint."""
        growth: Counter[str] = Counter()
        for wait in self.waits.values():
            for key, mib in _growth(wait.seen):
                growth[key] += mib
        return growth


def processes(observations: Sequence[Observation]) -> list[TimedProcess]:
    grouped: dict[object, list[Observation]] = {}
    for seen in observations:
        grouped.setdefault(RunVariant(seen.without, seen.condition).identity, []).append(seen)
    return [TimedProcess(group) for group in grouped.values()]


def _growth(seen: Observation) -> Iterator[tuple[str, int]]:
    for trace in filter(None, (seen.trace, *seen.background)):
        ledger = Ledger(trace, seen.plugins)
        steps = pairwise(trace.rss_mib)
        running = (piece for piece in ledger.slices() if piece.busy)
        piece = next(running, None)
        for (from_ms, before), (until_ms, after) in steps:
            while piece and piece.end_ms < (from_ms + until_ms) / 2:
                piece = next(running, None)
            if piece and piece.plugin and ledger.is_foreign(piece.plugin):
                yield piece.plugin, after - before
