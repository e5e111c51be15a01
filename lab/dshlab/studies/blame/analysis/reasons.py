"""Why a session with nothing wrong in sight still cannot be called healthy, and what to do next."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.words import WAIT_WORDS, during, in_brief, recorded_in_brief
from dshlab.studies.blame.records import FAILING
from dshlab.text import duration

BlameVerdict = Literal["clear", "slow", "hangs", "fails", "inconclusive"]


class OpenQuestion(NamedTuple):
    sentence: str
    advice: str | None = None
    is_of_the_log: bool = False  # Its advice holds even once a plugin is found guilty.


class _Reason(NamedTuple):
    subjects: Callable[[BlameCase], Sequence[str]]  # Plugins by key, and other things by name.
    sentence: str  # `{}` stands for the subjects.
    advice: str | None = None
    is_of_the_log: bool = False


_DISABLE = "To see what {} costs you, disable it and restart DSH."
_WORKSPACE = "Run again with `--workspace DIR`. That gives the plugins a copy of your project."
_INSTALL = "Install or update what did not load, or run again with your own DSH: `--dsh PATH`."
_REASONS = (
    _Reason(
        lambda case: [code for code in case.settings.log_faults if code not in FAILING],
        "Your log has a fault that makes the session fail ({}). The lab measured a repaired copy.",
        "Run `dshlab repair` on this session. `dshlab scan` prints the exact command.",
        is_of_the_log=True,
    ),
    _Reason(
        lambda case: [noun for code, noun in FAILING.items() if code in case.settings.log_faults],
        "The last {} in your log all failed. The lab's mock model does not show that.",
        "Run `dshlab scan` on this session, to see how it fails.",
        is_of_the_log=True,
    ),
    _Reason(
        lambda case: case.untested_askers, "{} asked for a server, and DSH may wait for the answer."
    ),
    _Reason(
        lambda case: case.asked_for("model"),
        "DSH waits while {} asks the model. The lab's mock answers at once, but a real model takes "
        "seconds.",
        _DISABLE,
    ),
    _Reason(
        lambda case: case.hidden_sleepers,
        "{} seems to wait for a timer of over a second while it loads. DSH's own start hid that "
        "here, but on a faster or less busy machine it may not.",
        _DISABLE,
    ),
    _Reason(
        lambda case: case.asked_for("provider"),
        "This session reaches its model through {}. The lab's mock model took its place, so that "
        "was not measured.",
        "To see what {} costs you, try a model of another provider.",
    ),
    _Reason(
        lambda case: list(filter(None, [case.settings.missing_preset])),
        "This DSH did not load the agent preset {}, so that was not measured.",
        _INSTALL,
    ),
    _Reason(
        lambda case: case.settings.data_left_out if case.first.trace.foreign else (),
        "The copy lacks {} of your DSH home. A plugin that reads that data may be slow for you.",
        "To see what a plugin with much data costs you, disable it and restart DSH.",
    ),
    _Reason(
        lambda case: () if case.settings.has_workspace else case.asked_for("listed", "ran"),
        "{} looked at the empty workspace. In a project that may be slow.",
        _WORKSPACE,
    ),
    _Reason(
        lambda case: case.asked_for("home"),
        "{} looked for data in your home folder, outside the DSH home. The lab does not copy that, "
        "so for you it may be slow.",
        _DISABLE,
    ),
    _Reason(
        lambda case: case.first.trace.plugins_left_out,
        "This DSH did not load {}, so that was not measured.",
        _INSTALL,
    ),
)


def verdict_of(case: BlameCase) -> BlameVerdict:
    if (worst := case.worst) and worst.is_seen:
        return "fails" if worst.kind == "fails" else "hangs" if worst.kind == "hangs" else "slow"
    return "inconclusive" if any(open_questions(case)) else "clear"


def open_questions(case: BlameCase) -> Iterator[OpenQuestion]:
    yield from (_doubt(case, found) for found in case.conclusions if not found.is_seen)
    listed = [
        OpenQuestion(sentence.format(names), advice and advice.format(names), is_of_the_log)
        for subjects, sentence, advice, is_of_the_log in _REASONS
        if (names := case.names(subjects(case)))
    ]
    yield from (question for question in listed if question.is_of_the_log)
    yield from _not_reproduced(case)
    yield from (question for question in listed if not question.is_of_the_log)


def to_name_the_build(case: BlameCase) -> str:
    return (
        f"Your own DSH could not be used, so release {case.settings.release} ran. "
        "If yours is another version, run again with `--dsh PATH`."
    )


def _doubt(case: BlameCase, found: Conclusion) -> OpenQuestion:
    name, when = case.name(found.culprit) or "DSH", during(found.state)
    did = {"fails": "failed", "hangs": "hung"}.get(found.kind, "was slow")
    again = "Run again when the machine is less busy."
    match found.doubt:
        case "confined":
            return OpenQuestion(
                f"{name} {did} {when}. It wanted a server, a key, a program or a file that the lab "
                "does not give it, so it may work for you."
            )
        case "other-build":
            return OpenQuestion(
                f"{name} does not start on release {case.settings.release}. It seems to be "
                "written for another version of DSH, so it may work for you.",
                to_name_the_build(case),
            )
        case "no-second-run":
            sentence = f"{name} {did} {when} in one run. The lab could not repeat that."
            return OpenQuestion(sentence, again)
        case "not-repeated":
            sentence = f"DSH {did} {when} in one run, but a second run did not show it."
            return OpenQuestion(sentence, again)
    cap = "over {}, with no limit seen" if found.wait.is_stuck else "up to {}"
    return OpenQuestion(
        f"{name} waits for a server {when}, for {cap.format(duration(found.size))}. "
        "The lab cannot tell how fast your server answers.",
        f"Check that the server of {name} answers quickly, or disable it.",
    )


def _not_reproduced(case: BlameCase) -> Iterator[OpenQuestion]:
    may_be_the_project = case.settings.profile and not case.settings.has_workspace
    for recorded in case.not_reproduced:
        here = in_brief(case.first.waits.get(recorded.state)).replace("still ", "")
        theirs = (
            "never reached its first step"
            if recorded.ms is None
            else f"waited {recorded_in_brief(recorded)}"
        )
        yield OpenQuestion(
            f"Your wait was not reproduced. In your log, turn {recorded.turn} {theirs}. "
            f'Here {WAIT_WORDS[recorded.state]} {here}. The cause may be under "Not covered".',
            _WORKSPACE if may_be_the_project else None,
        )
