"""What to do next, and what the run did not cover."""

import json
from collections.abc import Iterator, Sequence

from dshlab.recorder.trace import PluginTime
from dshlab.studies.blame.analysis.case import WAIT_NAMES, BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.parts import TriedRemedy
from dshlab.studies.blame.analysis.reasons import (
    lacking,
    open_questions,
    to_name_the_build,
    to_record,
)
from dshlab.studies.blame.analysis.symptoms import GONE_SHARE, steps_ratio
from dshlab.studies.blame.analysis.words import how_it_goes
from dshlab.studies.blame.records import BlameProcess, RunVariant, Switch
from dshlab.text import first_few, listed, mebibytes

UNTRIED_INSTRUCTION = (
    "If a `cordis.patch.yml` of yours loads this plugin, add these lines to it, with the id of "
    "its row. If that file holds only `[]`, remove the `[]`. This edit was not tried:"
)
_MOST_UNMEASURED = 5


def _culprits(case: BlameCase) -> list[Conclusion]:
    """The worst, if it is a plugin's, and every other that a rerun has proved."""
    return [c for c in case.seen if c.is_proven or (c.is_foreign and c is case.worst)]


def switches(case: BlameCase) -> Iterator[tuple[str, Switch]]:
    """How to disable each culprit, where a rerun has tried that."""
    for found in _culprits(case):
        rerun = found.without
        is_tried = rerun and rerun.variant.without[-1] == found.culprit
        if rerun and rerun.switch and is_tried and not case.preset_keepers(found):
            yield case.packages(rerun.variant.without[-1:]), rerun.switch


def untried_patch(case: BlameCase) -> str | None:
    plugin = case.culprit
    if not (plugin and case.seen and plugin.is_foreign and plugin.row) or plugin.is_of_a_preset:
        return None
    # A file given on the command line has no row of the user's yet.
    row = plugin.name if plugin.origin == "file" else plugin.row
    return f"- id: {json.dumps(row, ensure_ascii=not row.isprintable())}\n  disabled: true\n"


def to_update(packages: Sequence[str]) -> str:
    return f"Update {listed(packages)}, or disable {'them' if len(packages) > 1 else 'it'}."


def advice(case: BlameCase, remedies: Sequence[TriedRemedy]) -> Iterator[str]:
    """The most urgent first."""
    culprits, questions = _culprits(case), list(open_questions(case))
    if not (culprits and culprits[0] is case.worst):
        steps = [*(_stock_advice(case, case.seen[0]) if case.seen else ())]
        steps += [_against(case, culprits)] if culprits else []
        steps += [question.advice for question in questions]
        if case.settings.profile is None:
            steps.append(f"For your own plugins, run {case.commands.again('--profile')}.")
        yield from dict.fromkeys(steps or [to_record(case)])
        return
    worst = culprits[0]
    yield _against(case, culprits)
    yield from (question.advice for question in questions if question.is_of_the_log)
    if worst.kind == "fails" and case.settings.is_build_guessed:
        yield to_name_the_build(case)
    yield from filter(None, (_remedy(case, worst, one) for one in remedies[1:]))
    if _spends_on(worst.wait.share(worst.culprit), "sessionQuery.readEvent"):
        yield (
            "For its author: each `sessionQuery.readEvent` copies the whole log, and "
            "`session.eventAt(seq)` does not."
        )


def _against(case: BlameCase, culprits: Sequence[Conclusion]) -> str:
    worst, plugin = culprits[0], case.plugins[culprits[0].culprit or ""]
    if len({case.package(key) for key in worst.group}) > 1:
        return f"Disable the plugins that you do not need. {plugin.package} costs most."
    if keepers := case.packages(case.preset_keepers(worst)):
        return (
            f"Choose another agent preset, or update {keepers}. {plugin.package} is part of "
            f"{plugin.part_of}, and {keepers} may undo an edit of that when DSH starts."
        )
    return to_update([*dict.fromkeys(case.packages([c.culprit or ""]) for c in culprits)])


def unmeasured(case: BlameCase) -> str:
    """The gist of `not_covered` and of the open questions, in one short sentence."""
    things = ["your profile"] * (case.settings.profile is None)
    things += [thing for question in open_questions(case) for thing in question.unmeasured]
    things += ["parts of your setup"] * bool(case.settings.not_measured)
    things = [*dict.fromkeys(things or ("the model", "tools", "the browser"))]
    is_long = len(things) > _MOST_UNMEASURED
    return f"Not measured: {first_few(things, _MOST_UNMEASURED) if is_long else listed(things)}."


def not_covered(case: BlameCase) -> Iterator[str]:
    """What the copy lacks."""
    settings = case.settings
    for package, things in lacking(case).items():
        yield f"{package} uses {listed(things)}, which the copy lacks."
    if settings.profile is None:
        yield "Your profile's plugins, their stored data and your other sessions."
    if settings.has_plugin_events:
        yield (
            "Whether your DSH opens this log. It holds events of a plugin, which stock DSH "
            f"refuses. If the session does not open, run {case.commands.of('repair')}."
        )
    yield from settings.not_measured
    if later := case.packages(case.asked_for("later")):
        yield f"What the timers of {later} do more than 10 s later."
    if case.first.trace.foreign:
        if not settings.has_workspace:
            command = case.commands.again("--workspace", "DIR")
            yield f"Your project's files. {command} gives the plugins a copy of them."
        yield "Real servers, and data that plugins keep outside the DSH home."
    yield "The model's own time, real tools and the browser."


def _remedy(case: BlameCase, worst: Conclusion, remedy: TriedRemedy) -> str | None:
    assert remedy.remedy != "disabled"
    tried = case.process(RunVariant(worst.seen_in.variant.without, remedy.remedy))
    if tried is None:  # It was not asked for, or ours is no upgrade.
        return None
    is_compacting = remedy.remedy == "compacted"
    what = "`/compact`" if is_compacting else f"Release {remedy.release}"
    helps = False
    match remedy.outcome:
        case "not-run" if is_compacting:
            return f"{what} was not tried."
        case "not-run":
            return f"{what} was not tried. {case.on_newest_release} tries it."
        case "plugin-not-loaded":
            packages = dict.fromkeys(case.package_named(name) or "" for name in remedy.not_loaded)
            return f"{what} leaves out {first_few(packages, 1)}."
        case "timeout":
            result = "DSH still hangs"
        case "completed" if worst.kind == "memory":
            result = f"the peak is {mebibytes(remedy.peak_mib or 0)}"
            helps = worst.seen_in.trace.peak_mib - (remedy.peak_mib or 0) >= GONE_SHARE * worst.size
        case "completed":
            state = next(state for state, name in WAIT_NAMES.items() if name == remedy.wait)
            result = how_it_goes(state, tried.waits.get(state))
            if state != worst.state:
                result = f"the cost moves, and {result}"
            helps = worst.kind != "slow" or (state == worst.state and _saves(worst, tried))
        case _:
            result = "DSH fails"
    return f"{what} {'helps' if helps else 'does not cure it'}: {result}."


def _saves(worst: Conclusion, tried: BlameProcess) -> bool:
    """Half of the cost must go by the clock and in quiet time: a change of load moves only one."""
    then, now = worst.wait, tried.waits[worst.state]
    needed_ms, ratio = GONE_SHARE * worst.size, steps_ratio(then, now)
    return (
        then.cost_ms - ratio * now.cost_ms >= needed_ms
        and then.quiet_ms - ratio * now.quiet_ms >= needed_ms * then.quiet_ms / then.cost_ms
    )


def _stock_advice(case: BlameCase, worst: Conclusion) -> Iterator[str]:
    wait = (
        worst.without if worst.evidence == "paid-either-way" and worst.without else worst.seen_in
    ).waits[worst.state]
    scan = case.commands.of("scan")
    if worst.kind == "fails":
        yield f"Run {scan}, to see whether the log is damaged."
        return
    if worst.kind == "hangs":
        longer = case.commands.again("--timeout", f"{5 * case.settings.timeout_s:g}")
        yield f"It may only need longer. Run {longer}."
    if wait.compaction_ms > wait.cost_ms / 2:
        if "failing-compaction" in case.settings.log_faults:
            yield f"The context is full, and compaction fails. {scan} shows a way out."
        else:
            yield "The context is full. Run `/compact` at a time that suits you."
    elif worst.state == "open" or _spends_on(wait.share(worst.culprit), "tokenMeter.measure"):
        yield (
            "Start a new session. After each restart DSH goes through the whole log, and "
            "`/compact` does not shorten it."
        )
        if case.settings.log_format == 0 and case.settings.has_upgrade:
            yield f"Newer releases log far fewer events. {case.on_newest_release} tries one."


def _spends_on(row: PluginTime | None, name: str) -> bool:
    return row is not None and any(c.call == name and c.ms > row.charged_ms / 2 for c in row.calls)
