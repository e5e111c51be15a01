"""Turns that never started, started late, or have not ended."""

from bisect import bisect_left
from operator import attrgetter

from dshlab.log.diagnosis.findings import Finding, finding
from dshlab.log.diagnosis.pairing import Pairing
from dshlab.log.events import EndSeed
from dshlab.log.turns import LONG_WAIT_MS, Turn


def wait_findings(turns: list[Turn], reloads: list[EndSeed]) -> list[Finding]:
    found = []
    for turn in turns:
        if turn.outcome == "stalled":
            found.append(finding("stalled-turn", turn.seq, _describe_stall(turn, reloads)))
        elif turn.prestep_ms and turn.prestep_ms - turn.compaction_ms >= LONG_WAIT_MS:
            message = f"{_named(turn)} waited {turn.prestep_ms / 1000:,.1f} s for its first step."
            found.append(finding("slow-turn", turn.seq, message))
    return found


def open_turn_findings(pairing: Pairing, turns: list[Turn]) -> list[Finding]:
    start = pairing.open_turn
    if start is None:
        return []
    message = f"The log ends inside turn {start.data.turn}, which is running or was killed."
    if turns and turns[-1].outcome == "open":
        message += " It has not reached its first step: if it is running, it may be stalling."
    if pairing.waiting:
        message += " Its unanswered calls are not poison, as their step is still open."
    message += " The harness closes the turn by itself when it resumes."
    return [finding("open-turn", start.seq, message, *pairing.waiting)]


def _named(turn: Turn) -> str:
    return f"Turn {turn.turn} ({turn.state})"


def _describe_stall(turn: Turn, reloads: list[EndSeed]) -> str:
    waited = f"{(turn.lower_bound_ms or 0) / 1000:,.1f} s"
    if turn.end_time_ms is not None:
        ending = f"It was cancelled after {waited}."
    elif turn.lower_bound_ms:
        ending = f"Its process was replaced after at least {waited}."
    else:
        ending = (
            "Its process was replaced. How long it waited is unknown: closers that a later "
            "process writes copy the time of the last event."
        )
    following = bisect_left(reloads, turn.seq, key=attrgetter("seq"))
    if turn.end_time_ms is None and following < len(reloads):
        at_most_s = (reloads[following].time - (turn.start_time_ms or 0)) / 1000
        if at_most_s > 0:
            ending += f" The session was loaded again {at_most_s:,.1f} s after the turn began."
    compacting = " A compaction had begun inside the wait." if turn.compacting else ""
    return f"{_named(turn)} never reached its first step. {ending}{compacting}"
