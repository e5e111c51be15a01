"""The questions to the verdicts that the chapter's sentences are built on."""

from collections.abc import Mapping

from dshlab.stats.length import Length
from dshlab.stats.verdict import Outcome
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.verdicts import HypothesisVerdict, is_stall
from dshlab.studies.stall.records import CAUSES, CONTROL_OF, REPORTED_RELEASE, Arm, Cause

Verdicts = Mapping[str, HypothesisVerdict]


def has(verdicts: Verdicts, name: str, outcome: Outcome = "supported") -> bool:
    return name in verdicts and verdicts[name].verdict == outcome


def judged_plugins(verdicts: Verdicts) -> list[Cause]:
    return [plugin for plugin in CONTROL_OF if plugin in verdicts and verdicts[plugin].planned]


def a_plugin_stalls(verdicts: Verdicts) -> bool:
    return any(has(verdicts, plugin) for plugin in CONTROL_OF)


def causes_where(verdicts: Verdicts, remedy: str, outcome: Outcome = "supported") -> list[Cause]:
    return [cause for cause in CAUSES if has(verdicts, f"{remedy}/{cause}", outcome)]


def newest_release(observed: Observed) -> str:
    """Designs list their arms on newer releases oldest first."""
    releases = [arm.release for arm in observed.design.arms if arm.release != REPORTED_RELEASE]
    return releases[-1] if releases else REPORTED_RELEASE


def stalls_after_migration(observed: Observed) -> list[tuple[Arm, Length]]:
    """The arms on a newer release that met the definition of a stall."""
    found = []
    for arm in observed.design.arms:
        cold, warm = observed.typical(arm.name), observed.typical(arm.name, "warm")
        is_newer = arm.release != REPORTED_RELEASE
        if is_newer and cold and is_stall(cold, warm or Length(0), observed.design.rules):
            found.append((arm, cold))
    return found
