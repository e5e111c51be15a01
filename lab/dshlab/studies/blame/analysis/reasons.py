"""Why a session with nothing wrong in sight still cannot be called healthy, and what to do next."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from dshlab.recorder.trace import REQUESTS, not_measured
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.symptoms import excused_by_load, slow_from
from dshlab.studies.blame.analysis.words import during, how_it_goes, recorded_in_brief
from dshlab.studies.blame.records import FAILING
from dshlab.text import count, duration, listed, shell_word

BlameVerdict = Literal["clear", "slow", "hangs", "fails", "inconclusive"]
_OF_THE_PROJECT = ("listed", "read", "ran")


class OpenQuestion(NamedTuple):
    sentence: str
    advice: str
    unmeasured: tuple[str, ...] = ()  # Each in a few words.
    is_of_the_log: bool = False  # Its advice holds even once a plugin is found guilty.
    is_only_lacking: bool = False  # Nothing was seen, so `unmeasured` says all of it.


# What a plugin may reach for, and a copy lacks. Only a recording shows what that costs.
_LACKING = {
    **dict.fromkeys(REQUESTS, "a server"),
    **dict.fromkeys(("model", "provider"), "a real model"),
    **dict.fromkeys(_OF_THE_PROJECT, "your project"),
    **dict.fromkeys(("home", "unwritten"), "files outside the DSH home"),
    "denied": "another process",
    "route": "a web page",
    "slept": "a timer that DSH's own start hid",
}


def verdict_of(case: BlameCase) -> BlameVerdict:
    if case.seen:
        kind = case.seen[0].kind
        return "fails" if kind == "fails" else "hangs" if kind == "hangs" else "slow"
    return "inconclusive" if any(open_questions(case)) else "clear"


def open_questions(case: BlameCase) -> Iterator[OpenQuestion]:
    doubted: dict[tuple[str | None, str | None], Conclusion] = {}
    for found in case.conclusions:  # The worst of each package and doubt.
        if not found.is_seen:
            doubted.setdefault((case.package(found.culprit), found.doubt), found)
    yield from (_doubt(case, found) for found in doubted.values())
    yield from _of_the_log(case)
    settings, record = case.settings, to_record(case)
    if off := case.first.trace.instruments_off:
        yield OpenQuestion(not_measured(off), _to_use_a_release(case), off)
    yield from _not_reproduced(case)
    for wait in () if case.seen else case.first.waits.values():
        for share in excused_by_load(wait, slow_from(wait).plugin_quiet_ms)[:1]:
            yield OpenQuestion(
                f"{case.package(share.key)} took {duration(share.charged_ms)} "
                f"{during(wait.kind)}, but this machine was too busy to judge that.",
                f"When the machine is quiet, run {case.commands.again()}.",
            )
    if users := lacking(case):
        used = {thing for things in users.values() for thing in things}
        things = tuple(thing for thing in dict.fromkeys(_LACKING.values()) if thing in used)
        who = f"{count(len(users), 'plugin')} use" if len(users) > 1 else f"{listed(users)} uses"
        sentence = f"{who} {listed(things)}, which the copy lacks."
        yield OpenQuestion(sentence, record, things, is_only_lacking=True)
    if stores := case.first.trace.foreign and listed(settings.data_left_out):
        yield OpenQuestion(f"The copy lacks {stores} of your DSH home.", record, ("stored data",))
    preset = [f"the agent preset {settings.missing_preset}"] * bool(settings.missing_preset)
    if missing := listed([*preset, *case.packages_of_rows(case.first.trace.plugins_left_out)]):
        sentence = f"This DSH did not load {missing}, so that was not measured."
        yield OpenQuestion(sentence, record, ("plugins that did not load",))


def lacking(case: BlameCase) -> dict[str, list[str]]:
    """For each package, what it reached for and the copy lacks."""
    things: dict[str, dict[str, None]] = {}
    for what, thing in _LACKING.items():
        if not (case.settings.has_workspace and what in _OF_THE_PROJECT):
            for key in case.asked_for(what):
                things.setdefault(case.packages([key]), {})[thing] = None
    return {package: list(own) for package, own in things.items()}


def to_record(case: BlameCase) -> str:
    profile = case.settings.profile or "web"
    command = "dsh web" if profile == "web" else f"dsh --profile {shell_word(profile)}"
    how = "--rows" if profile == "desktop" else f"-- {command}"
    return f"To measure your own DSH while you use it, run `dshlab record {how}`."


def to_name_the_build(case: BlameCase) -> str:
    return (
        f"Your own DSH could not be used, so release {case.settings.release} ran. "
        f"If yours is another version, run {case.commands.again('--dsh', 'PATH')}."
    )


def _to_use_a_release(case: BlameCase) -> str:
    return f"To measure all of it on a pinned release, run {case.on_newest_release}."


def _of_the_log(case: BlameCase) -> Iterator[OpenQuestion]:
    faults = case.settings.log_faults
    if damage := listed(code for code in faults if code not in FAILING):
        yield OpenQuestion(
            f"Your log has a fault that makes the session fail ({damage}). "
            "The lab measured a repaired copy.",
            f"Run {case.commands.of('repair')}, for the fault in your log.",
            is_of_the_log=True,
        )
    if failing := listed(noun for code, noun in FAILING.items() if code in faults):
        yield OpenQuestion(
            f"The last {failing} in your log all failed. The lab's mock model does not show that.",
            f"Run {case.commands.of('scan')}, to see why your {failing} fail.",
            is_of_the_log=True,
        )


def _doubt(case: BlameCase, found: Conclusion) -> OpenQuestion:
    name, when = case.package(found.culprit) or "DSH", during(found.state)
    did = {"fails": "failed", "hangs": "hung"}.get(found.kind, "was slow")
    advice = to_record(case)
    match found.doubt:
        case "confined":
            sentence = (
                f"{name} {did} {when}. It wanted a server, a key, a program or a file that the lab "
                "does not give it, so it may work for you."
            )
        case "other-build":
            advice = to_name_the_build(case)
            sentence = (
                f"{name} does not start on release {case.settings.release}. It seems to be "
                "written for another version of DSH, so it may work for you."
            )
        case "unmeasured":
            advice = _to_use_a_release(case)
            sentence = f"DSH {did} {when}, but the lab cannot tell whose time that was."
        case "no-second-run":
            sentence = f"{name} {did} {when} in one run. The lab could not repeat that."
        case "not-repeated":
            sentence = f"DSH {did} {when} in one run, but a second run did not show it."
        case None:
            cap = "over {}, with no limit seen" if found.wait.is_stuck else "up to {}"
            sentence = f"{name} waits for a server {when}, for {cap.format(duration(found.size))}."
    is_in_doubt = found.doubt in ("confined", "other-build")
    return OpenQuestion(sentence, advice, (name,) * is_in_doubt)


def _not_reproduced(case: BlameCase) -> Iterator[OpenQuestion]:
    for recorded in case.not_reproduced:
        here = how_it_goes(recorded.state, case.first.waits.get(recorded.state))
        theirs = (
            "never reached its first step"
            if recorded.ms is None
            else f"waited {recorded_in_brief(recorded)}"
        )
        yield OpenQuestion(
            f"Your wait was not reproduced. In your log, turn {recorded.turn} {theirs}. "
            f"Here {here.replace('still ', '')}.",
            to_record(case),
            (f"the wait of your turn {recorded.turn}",),
        )
