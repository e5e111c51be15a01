"""Why a session with nothing wrong in sight still cannot be called healthy, and what to do next."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from dshlab.recorder.trace import REQUESTS, not_measured
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.words import WAIT_WORDS, during, in_brief, recorded_in_brief
from dshlab.studies.blame.records import FAILING
from dshlab.text import duration, listed, shell_word

BlameVerdict = Literal["clear", "slow", "hangs", "fails", "inconclusive"]
_OF_THE_PROJECT = ("listed", "read", "ran")
_TO_USE_A_RELEASE = "To measure all of it on a pinned release, run again with `--release`."


class OpenQuestion(NamedTuple):
    sentence: str
    advice: str
    is_of_the_log: bool = False  # Its advice holds even once a plugin is found guilty.


# What a plugin may reach for, and a copy lacks. Only a recording shows what that costs.
_LACKING = {
    **dict.fromkeys(REQUESTS, "a server"),
    **dict.fromkeys(("model", "provider"), "a real model"),
    **dict.fromkeys(_OF_THE_PROJECT, "your project"),
    **dict.fromkeys(("home", "unwritten"), "files outside the DSH home"),
    "denied": "another process",
    "route": "its web page",
    "slept": "a timer that DSH's own start hid",
}


def verdict_of(case: BlameCase) -> BlameVerdict:
    if (worst := case.worst) and worst.is_seen:
        return "fails" if worst.kind == "fails" else "hangs" if worst.kind == "hangs" else "slow"
    return "inconclusive" if any(open_questions(case)) else "clear"


def open_questions(case: BlameCase) -> Iterator[OpenQuestion]:
    yield from (_doubt(case, found) for found in case.conclusions if not found.is_seen)
    yield from _of_the_log(case)
    if off := case.first.trace.instruments_off:
        yield OpenQuestion(not_measured(off), _TO_USE_A_RELEASE)
    yield from _not_reproduced(case)
    settings, record = case.settings, to_record(case)
    for key in case.asked_for(*_LACKING):
        asked = [what for what in _LACKING if key in case.asked_for(what)]
        asked = [what for what in asked if not (settings.has_workspace and what in _OF_THE_PROJECT)]
        if things := listed(dict.fromkeys(_LACKING[what] for what in asked)):
            yield OpenQuestion(f"{case.name(key)} uses {things}, which the copy lacks.", record)
    if stores := case.first.trace.foreign and listed(settings.data_left_out):
        yield OpenQuestion(f"The copy lacks {stores} of your DSH home.", record)
    preset = [f"the agent preset {settings.missing_preset}"] * bool(settings.missing_preset)
    if missing := listed([*preset, *case.first.trace.plugins_left_out]):
        yield OpenQuestion(f"This DSH did not load {missing}, so that was not measured.", record)


def to_record(case: BlameCase) -> str:
    profile = case.settings.profile or "web"
    command = "dsh web" if profile == "web" else f"dsh --profile {shell_word(profile)}"
    how = "--rows" if profile == "desktop" else f"-- {command}"
    return f"To see what your own DSH waits for, run `dshlab record {how}`, and use it as always."


def _of_the_log(case: BlameCase) -> Iterator[OpenQuestion]:
    faults = case.settings.log_faults
    if damage := listed(code for code in faults if code not in FAILING):
        yield OpenQuestion(
            f"Your log has a fault that makes the session fail ({damage}). "
            "The lab measured a repaired copy.",
            "Run `dshlab repair` on this session. `dshlab scan` prints the exact command.",
            is_of_the_log=True,
        )
    if failing := listed(noun for code, noun in FAILING.items() if code in faults):
        yield OpenQuestion(
            f"The last {failing} in your log all failed. The lab's mock model does not show that.",
            "Run `dshlab scan` on this session, to see how it fails.",
            is_of_the_log=True,
        )


def to_name_the_build(case: BlameCase) -> str:
    return (
        f"Your own DSH could not be used, so release {case.settings.release} ran. "
        "If yours is another version, run again with `--dsh PATH`."
    )


def _doubt(case: BlameCase, found: Conclusion) -> OpenQuestion:
    name, when = case.name(found.culprit) or "DSH", during(found.state)
    did = {"fails": "failed", "hangs": "hung"}.get(found.kind, "was slow")
    match found.doubt:
        case "confined":
            return OpenQuestion(
                f"{name} {did} {when}. It wanted a server, a key, a program or a file that the lab "
                "does not give it, so it may work for you.",
                to_record(case),
            )
        case "other-build":
            return OpenQuestion(
                f"{name} does not start on release {case.settings.release}. It seems to be "
                "written for another version of DSH, so it may work for you.",
                to_name_the_build(case),
            )
        case "unmeasured":
            sentence = f"DSH {did} {when}, but the lab cannot tell whose time that was."
            return OpenQuestion(sentence, _TO_USE_A_RELEASE)
        case "no-second-run":
            sentence = f"{name} {did} {when} in one run. The lab could not repeat that."
            return OpenQuestion(sentence, to_record(case))
        case "not-repeated":
            sentence = f"DSH {did} {when} in one run, but a second run did not show it."
            return OpenQuestion(sentence, to_record(case))
    cap = "over {}, with no limit seen" if found.wait.is_stuck else "up to {}"
    return OpenQuestion(
        f"{name} waits for a server {when}, for {cap.format(duration(found.size))}. "
        "The lab cannot tell how fast your server answers.",
        to_record(case),
    )


def _not_reproduced(case: BlameCase) -> Iterator[OpenQuestion]:
    for recorded in case.not_reproduced:
        here = in_brief(case.first.waits.get(recorded.state)).replace("still ", "")
        theirs = (
            "never reached its first step"
            if recorded.ms is None
            else f"waited {recorded_in_brief(recorded)}"
        )
        yield OpenQuestion(
            f"Your wait was not reproduced. In your log, turn {recorded.turn} {theirs}. "
            f"Here {WAIT_WORDS[recorded.state]} {here}.",
            to_record(case),
        )
