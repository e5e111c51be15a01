"""Turns: whether each met a cold process, and how long it waited for its first step."""

from typing import Any, Literal

import msgspec

from dshlab.log import events
from dshlab.log.events import CHUNK_KINDS, SURFACE_KINDS, Row
from dshlab.log.header import Header
from dshlab.log.steps import Phase
from dshlab.log.surface import Surface

State = Literal["first", "fork", "cold", "warm"]
TurnOutcome = Literal["stepped", "stalled", "open", "ended"]
CompactionOutcome = Literal["done", "failed", "unfinished"]

# Cancelling later than this is giving up on a stall. Users reported waiting 20 s and more,
# and a healthy cold turn takes about a second.
LONG_WAIT_MS = 10_000
# A turn claims its prompt from the inbox at once, which proves nothing about a wait.
_INBOX_CLAIM_MS = 1_000
_PASSED_OVER = CHUNK_KINDS | {events.StepStart, events.StepEnd, events.ToolCallEvent}
_WRITTEN_LATER = frozenset({events.EndSeed, events.TurnStart})
FUTILE_IN_A_ROW = 3
_FUTILE_SHARE = 0.1  # Of the context. A compaction that works frees more than half.


def is_futile(tokens_removed: float | None, context_tokens: int | None) -> bool:
    """Whether a compaction freed almost nothing. False if that is not known."""
    return tokens_removed is not None and tokens_removed < _FUTILE_SHARE * (context_tokens or 0)


class Turn(msgspec.Struct, gc=False):
    session_id: str
    turn: int
    format: int
    seq: int
    state: State
    outcome: TurnOutcome
    prestep_ms: float | None
    lower_bound_ms: float | None
    compaction_ms: float
    surface_nodes: int | None  # Always known from a log; a published table may lack it.
    compacting: bool = False  # A compaction began inside the window, finished or not.
    compactions_before: int = 0
    parent_session: str | None = None  # Of a fork, whose history is its parent's.
    start_time_ms: float | None = None
    end_time_ms: float | None = None
    # `trace` fills in the rest. Sizes in tokens are the meter's total, which compaction watches.
    context_tokens: int | None = None
    context_window: int | None = None
    overflow_tokens: int | None = None  # The context at which the model first said "too long".
    # Of all compactions from this turn's start to the next one's.
    compaction_outcomes: str = ""  # One `CompactionOutcome` each, in order, with spaces between.
    compaction_total_ms: float = 0
    tokens_removed: int = 0
    agent_preset: str | None = None  # Only the web and desktop apps have presets.
    total_ms: float | None = None
    phases_ms: dict[str, float] = {}  # By `Phase`. They add up to `total_ms`.
    is_cut: bool = False  # Killed or still open, so `total_ms` is a lower bound.
    cut_phase: Phase | None = None  # Its time is a lower bound, or is left out if unknown.


class TurnTracer:
    """Feed it a log's batches, then take `turns()`."""

    def __init__(self, header: Header) -> None:
        self.surface = Surface()
        self._header = header
        self.cut = header.seed_length if header.format.cut_in_header else 0  # Of a fork.
        self._turns: list[Turn] = []
        self._waiting: Turn | None = None  # The turn whose preStep window is open.
        self._reloaded = False
        self._compactions = 0
        self._start_ms: float = 0
        self._alive_ms: float = 0  # The latest time at which the waiting turn was seen alive.
        self._compacting_since_ms: float | None = None

    def feed(self, rows: list[Row]) -> None:
        append = self.surface.append
        row: Any
        for row in rows:
            kind = type(row)
            if self._waiting is None:
                if kind in _PASSED_OVER:
                    continue
            elif kind not in CHUNK_KINDS:
                self._watch_window(self._waiting, row)
            if kind in SURFACE_KINDS:
                if row.surface_op == "append":
                    append(row.seq)
                else:
                    self.surface.replace(row.surface_op, row.seq)
            elif kind is events.TurnStart:
                self._start_turn(row)
            elif kind is events.TurnEnd:
                if self._turns and row.data.reason.kind != "interrupted":
                    self._turns[-1].end_time_ms = row.time
            elif kind is events.EndSeed:
                self._reloaded = True
                if row.data.inherited:
                    self.cut = row.seq
            elif kind is events.CompactionSummary:
                self._compactions += 1

    def turns(self) -> list[Turn]:
        """The session's own turns. Those that a fork copied from its parent are left out."""
        if self._waiting:
            self._close_window(self._waiting, "open")
        own = [turn for turn in self._turns if turn.seq >= self.cut]
        if own and len(own) < len(self._turns):
            own[0].state = "fork"
        for turn in own:
            turn.parent_session = self._header.parent_session if self.cut else None
            turn.agent_preset = self._header.agent_preset
        return own

    def _start_turn(self, row: events.TurnStart) -> None:
        self._waiting = Turn(
            session_id=self._header.id,
            turn=row.data.turn,
            format=self._header.version,
            seq=row.seq,
            state="first" if not self._turns else "cold" if self._reloaded else "warm",
            outcome="open",
            prestep_ms=None,
            lower_bound_ms=None,
            compaction_ms=0,
            surface_nodes=len(self.surface),
            compactions_before=self._compactions,
            start_time_ms=row.time,
        )
        self._turns.append(self._waiting)
        self._reloaded = False
        self._start_ms = self._alive_ms = row.time

    def _watch_window(self, turn: Turn, row: Any) -> None:
        kind = type(row)
        # A later process writes these, so their times say nothing about this turn.
        if kind in _WRITTEN_LATER or (
            kind is events.TurnEnd and row.data.reason.kind == "interrupted"
        ):
            self._close_window(turn, "stalled")
            return
        if row.type != "agent/inbox/spliced" or row.time - self._start_ms > _INBOX_CLAIM_MS:
            self._alive_ms = max(self._alive_ms, row.time)
        if kind is events.StepStart:
            turn.prestep_ms = max(0, row.time - self._start_ms)  # The clock can step backwards.
            self._close_window(turn, "stepped")
        elif kind is events.TurnEnd:
            waited_long = self._alive_ms - self._start_ms >= LONG_WAIT_MS
            gave_up = row.data.reason.kind == "aborted" and waited_long
            self._close_window(turn, "stalled" if gave_up else "ended")
        elif kind is events.CompactionStart:
            turn.compacting = True
            self._compacting_since_ms = row.time
        elif kind is events.CompactionEnd:
            self._stop_compaction(turn)

    def _stop_compaction(self, turn: Turn) -> None:
        if self._compacting_since_ms is not None:
            turn.compaction_ms += self._alive_ms - self._compacting_since_ms
            self._compacting_since_ms = None

    def _close_window(self, turn: Turn, outcome: TurnOutcome) -> None:
        self._stop_compaction(turn)
        turn.outcome = outcome
        if outcome != "stepped":
            turn.lower_bound_ms = self._alive_ms - self._start_ms or None
        self._waiting = None
