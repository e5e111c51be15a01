"""The context of a session in tokens: at each turn, compaction and overflow."""

from bisect import bisect_right
from pathlib import Path
from typing import Any

import msgspec

from dshlab.log import events
from dshlab.log.decoding import decode_raw
from dshlab.log.errors import EventError
from dshlab.log.events import OVERFLOW_CODE, Row
from dshlab.log.header import Header
from dshlab.log.turns import CompactionOutcome, Turn
from dshlab.meter import Measurement, TokenMeter
from dshlab.meter.fold import Watchers

_REQUEST_CONTEXT = events.kind_of("request/context")


class Compaction(msgspec.Struct, gc=False):
    """One attempt to summarise, from `compaction/start` to `compaction/end`."""

    session_id: str
    seq: int
    turn: int | None  # The latest turn to have started.
    outcome: CompactionOutcome
    duration_ms: float | None  # None if it never ended.
    context_tokens: int | None  # Before it.
    tokens_removed: int | None  # From the surface, less the summary.


class ContextTracer:
    """Feed it a log's batches. From an event at which the meter fails, sizes are None."""

    def __init__(self, header: Header, home: Path) -> None:
        self.compactions: list[Compaction] = []
        self._session_id = header.id
        self._meter: TokenMeter | None = TokenMeter(header.version, home)
        self._turn: events.TurnStart | None = None
        self.turn_end_seq = -1  # Of the latest.
        self.window: int | None = None
        # By the seq of `turn/start`.
        self._tokens: dict[int, int | None] = {}
        self._windows: dict[int, int | None] = {}
        self._overflows: dict[int, int | None] = {}
        self._running: tuple[events.CompactionStart, Measurement | None] | None = None

    def feed(self, rows: list[Row]) -> None:
        watchers: Watchers = {
            events.TurnStart: self._start_turn,
            events.TurnEnd: self._end_turn,
            events.CompactionStart: self._start_compaction,
            events.CompactionEnd: self._end_compaction,
            events.EndSeed: self._reload,
            _REQUEST_CONTEXT: self._note_window,
        }
        if self._meter:
            try:
                self._meter.fold(rows, watchers)
                return
            except EventError as error:
                self._meter, rows = None, [row for row in rows if row.seq > error.seq]
        for row in rows:
            if type(row) in watchers:
                watchers[type(row)](row)

    def fill_in(self, turns: list[Turn]) -> None:
        for turn in turns:
            turn.context_tokens = self._tokens[turn.seq]
            turn.context_window = self._windows[turn.seq]
            turn.overflow_tokens = self._overflows.get(turn.seq)
        starts = [turn.seq for turn in turns]
        for each in self.compactions:
            if at := bisect_right(starts, each.seq):
                turn = turns[at - 1]
                turn.compaction_outcomes = f"{turn.compaction_outcomes} {each.outcome}".lstrip()
                turn.compaction_total_ms += each.duration_ms or 0
                turn.tokens_removed += each.tokens_removed or 0

    def _start_turn(self, row: events.TurnStart) -> None:
        self._turn = row
        self._tokens[row.seq], self._windows[row.seq] = _total(self.measure()), self.window

    def _end_turn(self, row: events.TurnEnd) -> None:
        self.turn_end_seq = row.seq
        if (error := row.data.reason.error) and error.code == OVERFLOW_CODE:
            self._note_overflow()

    def _reload(self, _: events.EndSeed) -> None:
        self._running = None

    def _note_window(self, row: Row) -> None:
        if type(window := _field(row, "contextWindow")) is int and window > 0:
            self.window = window
            if self._turn:
                self._windows[self._turn.seq] = window

    def _start_compaction(self, row: events.CompactionStart) -> None:
        # The threshold is checked between steps. Inside one, only an overflow starts a compaction.
        if self._meter and self._meter.is_in_step:
            self._note_overflow()
        before, turn = self.measure(), self._turn.data.turn if self._turn else None
        self._running = row, before
        self.compactions.append(
            Compaction(self._session_id, row.seq, turn, "unfinished", None, _total(before), None)
        )

    def _end_compaction(self, row: events.CompactionEnd) -> None:
        if self._running is None:
            return
        (start, before), after, self._running = self._running, self.measure(), None
        compaction = self.compactions[-1]
        compaction.outcome = "done" if _field(row, "error") is None else "failed"
        compaction.duration_ms = max(0, row.time - start.time)
        if before and after:
            compaction.tokens_removed = max(0, before.surface_tokens - after.surface_tokens)

    def _note_overflow(self) -> None:
        if self._turn:
            self._overflows.setdefault(self._turn.seq, _total(self.measure()))

    @property
    def has_overflowed(self) -> bool:
        """In the latest turn."""
        return self._turn is not None and self._turn.seq in self._overflows

    def nodes(self) -> list[tuple[int, int]]:
        return self._meter.nodes() if self._meter else []

    def measure(self) -> Measurement | None:
        try:
            return self._meter.measure(reassembled=False) if self._meter else None
        except EventError:
            return None


def _total(measured: Measurement | None) -> int | None:
    return measured.total_tokens if measured else None


def _field(row: Any, name: str) -> object:
    data = decode_raw(row.data)
    return data.get(name) if isinstance(data, dict) else None
