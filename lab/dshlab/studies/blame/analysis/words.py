"""How each wait is named and summed up."""

from dshlab.recorder.trace import Wait, WaitKind
from dshlab.studies.blame.records import Recorded
from dshlab.text import duration

WAIT_WORDS: dict[WaitKind, str] = {
    "boot": "starting DSH",
    "open": "opening the session",
    "cold": "the cold turn",
    "warm": "the warm turn",
    "long": "the long turn",
    "reopen": "opening the session again",
}


def in_brief(wait: Wait | None) -> str:
    if wait is None:
        return "is not reached"
    if wait.is_stuck:
        return f"still hangs after {duration(wait.cost_ms)}"
    return f"takes {duration(wait.cost_ms)}" if wait.works else "still fails"


def recorded_in_brief(recorded: Recorded) -> str:
    if recorded.finished:
        return duration(recorded.ms or 0)
    return f"over {duration(recorded.ms)}" if recorded.ms else "never ended"


def during(state: WaitKind) -> str:
    return {"boot": "at start-up", "open": "while the session opens", "reopen": "afterwards"}.get(
        state, f"in {WAIT_WORDS[state]}"
    )
