"""How each wait is named and summed up."""

from collections.abc import Iterable, Mapping

from dshlab.recorder.trace import Wait, WaitKind
from dshlab.studies.blame.records import Recorded
from dshlab.text import duration, listed

WAIT_WORDS: dict[WaitKind, str] = {
    "boot": "starting DSH",
    "open": "opening the session",
    "cold": "the cold turn",
    "warm": "the warm turn",
    "long": "the long turn",
    "reopen": "opening the session again",
}
_DURING: dict[WaitKind, str] = {
    "boot": "at start-up",
    "open": "while the session opens",
    "reopen": "afterwards",
    "freeze": "outside any turn",
}
_LARGEST_COSTS = 3


def timed_part(state: WaitKind) -> str:
    """Long turns differ in their number of steps, so their times are told for one step."""
    return "an average step of the long turn" if state == "long" else WAIT_WORDS[state]


def time_in(wait: Wait, ms: float) -> str:
    """As a time of the wait's `timed_part`."""
    return duration(ms / max(wait.steps, 1) if wait.kind == "long" else ms)


def how_it_goes(state: WaitKind, wait: Wait | None) -> str:
    if wait is None:
        return f"{WAIT_WORDS[state]} is not reached"
    if wait.works:
        return f"{timed_part(state)} takes {time_in(wait, wait.cost_ms)}"
    end = f"hangs after {duration(wait.cost_ms)}" if wait.is_stuck else "fails"
    return f"{WAIT_WORDS[state]} still {end}"


def recorded_in_brief(recorded: Recorded) -> str:
    if recorded.finished:
        return duration(recorded.ms or 0)
    return f"over {duration(recorded.ms)}" if recorded.ms else "never ended"


def during(state: WaitKind) -> str:
    return _DURING.get(state) or f"in {WAIT_WORDS[state]}"


def largest_costs(waits: Iterable[Wait], packages: Mapping[str, str]) -> list[str]:
    """A sentence on the few packages that take most in one wait, if any takes a millisecond."""
    costs: list[tuple[float, str, WaitKind]] = []
    for wait in waits:
        own_ms: dict[str, float] = {}
        for share in wait.foreign:
            package = packages.get(share.key, share.plugin)
            own_ms[package] = own_ms.get(package, 0) + share.charged_ms
        costs += [(ms, package, wait.kind) for package, ms in own_ms.items() if ms >= 1]
    most: dict[str, str] = {}
    for ms, package, kind in sorted(costs, reverse=True):
        most.setdefault(package, f"{package} {duration(ms)} {during(kind)}")
    shown = listed([*most.values()][:_LARGEST_COSTS])
    return [f"Largest plugin costs: {shown}."] if shown else []
