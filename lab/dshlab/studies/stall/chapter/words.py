"""The names that the chapter gives to things, and the queries its sentences are built on."""

from collections.abc import Iterable, Mapping

from dshlab.stats.verdict import Outcome
from dshlab.stats.wait import Wait
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.verdicts import HypothesisVerdict, is_stall
from dshlab.studies.stall.records import CAUSES, REPORTED_RELEASE, Arm, Cause, Step

Verdicts = Mapping[str, HypothesisVerdict]

LABEL = {
    "stock": "stock harness",
    "read-event-habit": "read-event habit",
    "read-event-sham": "its sham",
    "quadratic-meter-habit": "quadratic-meter habit",
    "quadratic-meter-sham": "its sham",
}
WHAT_IT_DOES: dict[Cause, str] = {
    "read-event-habit": "reads the whole log for each surface node",
    "quadratic-meter-habit": "copies the event list at each step of the token meter's replay",
}


def has(verdicts: Verdicts, name: str, outcome: Outcome = "supported") -> bool:
    return name in verdicts and verdicts[name].verdict == outcome


def judges_habits(verdicts: Verdicts) -> bool:
    return any(verdicts[habit].planned for habit in WHAT_IT_DOES if habit in verdicts)


def causes_where(verdicts: Verdicts, remedy: str, outcome: Outcome = "supported") -> list[Cause]:
    return [cause for cause in CAUSES if has(verdicts, f"{remedy}/{cause}", outcome)]


def listed(words: Iterable[str], last: str = "and") -> str:
    *rest, final = words
    return f"{', '.join(rest)} {last} {final}" if rest else final


def named(causes: Iterable[Cause], last: str = "and") -> str:
    return listed((f"the {LABEL[cause]}" for cause in causes), last)


def newest_release(observed: Observed) -> str:
    """Designs list their arms on newer releases oldest first."""
    releases = [arm.release for arm in observed.design.arms if arm.release != REPORTED_RELEASE]
    return releases[-1] if releases else REPORTED_RELEASE


def typical(observed: Observed, arm: str, step: Step = "cold") -> str:
    wait = observed.typical(arm, step)
    return wait.text() if wait else "-"


def stalls_after_migration(observed: Observed) -> list[tuple[Arm, Wait]]:
    """The arms on a newer release that met the definition of a stall."""
    found = []
    for arm in observed.design.arms:
        cold, warm = observed.typical(arm.name), observed.typical(arm.name, "warm")
        is_newer = arm.release != REPORTED_RELEASE
        if is_newer and cold and is_stall(cold, warm or Wait(0), observed.design.rules):
            found.append((arm, cold))
    return found
