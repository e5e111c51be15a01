"""Turns that never started, started late, or have not ended."""

from bisect import bisect_left
from operator import attrgetter
from typing import Any

from dshlab.diagnosis import rules
from dshlab.diagnosis.findings import Finding, finding
from dshlab.diagnosis.reading import CHUNK_TYPES
from dshlab.diagnosis.slow_steps import step_findings
from dshlab.diagnosis.step_screen import StepScreen, as_event
from dshlab.log import events
from dshlab.log.events import EndSeed, Row
from dshlab.log.header import Header
from dshlab.log.turns import FUTILE_IN_A_ROW, LONG_WAIT_MS, Turn, TurnTracer
from dshlab.text import duration

_BOUNDARIES = frozenset({"turn/start", "turn/end", "session/end-seed", "compaction/end"})
_WITHIN_STEPS = CHUNK_TYPES | rules.SURFACE_TYPES | {"tool/call", "step/end"}
_COMPACTING = " A compaction had begun inside the wait."
_FEW_STEPS = 30  # Compactions that work lie much further apart.


class Waits:
    """Traces turns from the few rows that bound them or lie in a wait. It knows no surface."""

    def __init__(self, header: Header) -> None:
        self.tracer = TurnTracer(header)
        self.reloads: list[EndSeed] = []
        self._is_waiting = False
        self._screen = StepScreen()
        self._compaction_seqs: list[int] = []

    def feed(self, rows: list[Any]) -> list[Row]:
        """Returns those rows, as the ordinary reader gives them."""
        chosen = []
        between_steps = [row for row in rows if row.type not in _WITHIN_STEPS]
        self._screen.feed(rows, between_steps)
        for row in between_steps:
            if self._is_waiting or row.type in _BOUNDARIES:
                chosen.append(row)
                if row.type in ("turn/start", "step/start", "turn/end"):
                    self._is_waiting = row.type == "turn/start"
        traced = [e for e in map(as_event, chosen) if e and type(e) not in events.SURFACE_KINDS]
        self.tracer.feed(traced)
        self.reloads += [row for row in traced if type(row) is EndSeed]
        self._compaction_seqs += [row.seq for row in traced if type(row) is events.CompactionEnd]
        return traced

    def findings(self, turns: list[Turn]) -> list[Finding]:
        return _prestep_findings(turns, self.reloads) + step_findings(self._screen, turns)

    @property
    def compacts_often(self) -> bool:
        """Whether several compactions lie close together near the end of the log."""
        ages = [
            age
            for seq in self._compaction_seqs
            if (age := self._screen.steps_since(seq)) is not None
        ]
        return len(ages) >= FUTILE_IN_A_ROW and ages[-FUTILE_IN_A_ROW] - ages[-1] <= _FEW_STEPS


def _prestep_findings(turns: list[Turn], reloads: list[EndSeed]) -> list[Finding]:
    found = []
    for turn in turns:
        if turn.outcome == "stalled":
            found.append(finding("stalled-turn", turn.seq, _describe_stall(turn, reloads)))
        elif turn.prestep_ms and turn.prestep_ms - turn.compaction_ms >= LONG_WAIT_MS:
            message = f"{_named(turn)} waited {duration(turn.prestep_ms)} for its first step."
            found.append(finding("slow-turn", turn.seq, message))
    return found


def open_turn_finding(start: Any, waiting_calls: list[str], turns: list[Turn]) -> Finding:
    number = f"turn {start.data.turn}" if type(start.data.turn) is int else "a turn"
    message = f"The log ends inside {number}, which is running or was killed."
    if turns and turns[-1].outcome == "open":
        message += " It has not reached its first step: if it is running, it may be stalled."
    if waiting_calls:
        message += " Its tool calls have no result yet, which is no fault while their step is open."
    message += " DSH closes the turn by itself when it opens the session."
    return finding("open-turn", start.seq, message, *waiting_calls)


def killed_stall(turn: Turn) -> Finding:
    """For an open turn with no step, when no DSH is running on its home."""
    waited = (
        f"at least {duration(turn.lower_bound_ms)}" if turn.lower_bound_ms else "an unknown time"
    )
    message = (
        f"{_named(turn)} never reached its first step, and no DSH on this computer is using its "
        f"home. So DSH was stopped while the turn waited, after {waited}."
    )
    return finding("stalled-turn", turn.seq, message + _COMPACTING * turn.compacting)


def _named(turn: Turn) -> str:
    return f"Turn {turn.turn} ({turn.state})"


def _describe_stall(turn: Turn, reloads: list[EndSeed]) -> str:
    waited = duration(turn.lower_bound_ms or 0)
    if turn.end_time_ms is not None:
        ending = f"It was cancelled after {waited}."
    elif turn.lower_bound_ms:
        ending = f"DSH was restarted after at least {waited}."
    else:
        ending = (
            "DSH was restarted. How long the turn waited is unknown, because the log does not "
            "say when the old process ended."
        )
    following = bisect_left(reloads, turn.seq, key=attrgetter("seq"))
    if turn.end_time_ms is None and following < len(reloads):
        at_most_ms = reloads[following].time - (turn.start_time_ms or 0)
        if at_most_ms > 0:
            ending += f" The session was loaded again {duration(at_most_ms)} after the turn began."
    return f"{_named(turn)} never reached its first step. {ending}{_COMPACTING * turn.compacting}"
