"""What to do next, and what the run did not cover."""

import json
from collections.abc import Iterator, Sequence

from dshlab.recorder.trace import PluginTime
from dshlab.studies.blame.analysis.case import WAIT_NAMES, BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.parts import TriedRemedy
from dshlab.studies.blame.analysis.reasons import open_questions, to_name_the_build, to_record
from dshlab.studies.blame.analysis.symptoms import GONE_SHARE
from dshlab.studies.blame.analysis.words import WAIT_WORDS
from dshlab.studies.blame.records import RunVariant, Switch
from dshlab.text import duration, mebibytes


def switch(case: BlameCase) -> Switch | None:
    """How to disable the culprit, if a rerun has tried that."""
    worst = case.worst
    if not (worst and worst.is_seen and worst.is_foreign and worst.without) or case.preset_keepers:
        return None
    return worst.without.switch if worst.without.variant.without[-1] == worst.culprit else None


def patch(case: BlameCase) -> str | None:
    plugin, worst = case.culprit, case.worst
    if edit := switch(case):
        return edit.patch
    if not (plugin and worst and worst.is_seen and plugin.is_foreign and plugin.row):
        return None
    if plugin.is_of_a_preset:  # No patch reaches it.
        return None
    # A file given on the command line has no row of the user's yet.
    row = plugin.name if plugin.origin == "file" else plugin.row
    return f"- id: {json.dumps(row, ensure_ascii=not row.isprintable())}\n  disabled: true\n"


def patch_instruction(case: BlameCase) -> str | None:
    """A sentence that ends where the text to paste is shown."""
    if edit := switch(case):
        return edit.instruction_for(None)
    if patch(case) is None:
        return None
    return (
        "If a `cordis.patch.yml` of yours loads this plugin, add these lines to it, with the id of "
        "its row. If that file holds only `[]`, remove the `[]`. This edit was not tried:"
    )


def advice(case: BlameCase, remedies: Sequence[TriedRemedy]) -> Iterator[str]:
    worst, culprit = case.worst, case.culprit
    if worst and worst.is_seen and culprit and culprit.is_foreign:
        whole = f" (part of {culprit.part_of})" if culprit.part_of else ""
        if worst.group:
            yield f"Disable the plugins that you do not need. {culprit.name}{whole} costs most."
        elif keepers := case.names(case.preset_keepers):
            yield (
                f"Choose another agent preset, or update {keepers}. {culprit.name} is part of "
                f"{culprit.part_of}, and {keepers} may undo an edit of that when DSH starts."
            )
        else:
            yield f"Update {culprit.name}{whole}, or disable it."
        if worst.kind == "fails" and case.settings.is_build_guessed:
            yield to_name_the_build(case)
        yield from filter(None, (_remedy(case, worst, one) for one in remedies[1:]))
        yield from _for_the_author(worst)
        others = [
            c.culprit or ""
            for c in case.conclusions
            if c.is_seen and c.is_foreign and c.culprit != culprit.key
        ]
        if others:
            yield f"Then run `dshlab blame` again, for the patch for {case.names(others)}."
        yield from (q.advice for q in open_questions(case) if q.is_of_the_log)
        return
    if worst and worst.is_seen:
        yield from _stock_advice(case, worst)
    steps = [question.advice for question in open_questions(case)]
    if case.settings.profile is None:
        steps.append("If DSH is slower for you, run again with `--profile`, for your own plugins.")
    yield from dict.fromkeys([*steps, to_record(case)])


def not_covered(case: BlameCase) -> Iterator[str]:
    """What the copy lacks."""
    settings = case.settings
    if settings.profile is None:
        yield "Your profile's plugins, their stored data and your other sessions."
    if not settings.has_workspace:
        yield "Your project's files. `--workspace DIR` gives the plugins a copy of them."
    if settings.has_plugin_events:
        yield (
            "Whether your DSH opens this log. It holds events of a plugin, which stock DSH "
            "refuses. If the session does not open, run `dshlab repair`."
        )
    yield from settings.not_measured
    if later := case.names(case.asked_for("later")):
        yield f"What the timers of {later} do more than 10 s later."
    yield "Real servers, and data that plugins keep outside the DSH home."
    yield "The model's own time, real tools and the browser."


def _remedy(case: BlameCase, worst: Conclusion, remedy: TriedRemedy) -> str | None:
    release, is_compacting = remedy.release, remedy.remedy == "compacted"
    if remedy.outcome == "not-run":  # With no release, ours is no upgrade.
        if is_compacting:
            return "`/compact` was not tried."
        why = " could not be downloaded, so it" * (remedy.reason == "not-installed")
        return release and f"Release {release}{why} was not tried. `--release {release}` tries it."
    what = "`/compact`" if is_compacting else f"Release {release}"
    when = "after it and a restart" if is_compacting else "there"
    helps = False
    match remedy.outcome:
        case "plugin-not-loaded":
            return f"{what} was tried, but {when} DSH does not load {', '.join(remedy.not_loaded)}."
        case "timeout":
            result = "DSH still hangs"
        case "completed" if worst.kind == "memory":
            result = f"the peak is {mebibytes(remedy.peak_mib or 0)}"
            helps = worst.seen_in.trace.peak_mib - (remedy.peak_mib or 0) >= GONE_SHARE * worst.size
        case "completed":
            state = next(state for state, name in WAIT_NAMES.items() if name == remedy.wait)
            result = f"{WAIT_WORDS[state]} takes {duration(remedy.ms or 0)}"
            if state != worst.state:
                result = f"the cost moves, and {result}"
            helps = worst.kind != "slow" or (state == worst.state and _saves(case, worst, remedy))
        case _:
            result = "DSH fails"
    return f"{what} {'helps' if helps else 'does not cure it'}: {when}, {result}."


def _saves(case: BlameCase, worst: Conclusion, remedy: TriedRemedy) -> bool:
    """Half of the cost must go by the clock and in quiet time: a change of load moves only one."""
    assert remedy.remedy != "disabled"
    tried = case.process(RunVariant(worst.seen_in.variant.without, remedy.remedy))
    if tried is None:
        return False
    then, now = worst.wait, tried.waits[worst.state]
    needed_ms = GONE_SHARE * worst.size
    return (
        then.cost_ms - now.cost_ms >= needed_ms
        and then.quiet_ms - now.quiet_ms >= needed_ms * then.quiet_ms / then.cost_ms
    )


def _for_the_author(worst: Conclusion) -> Iterator[str]:
    row = worst.wait.share(worst.culprit)
    if row and _spends_on(row, "sessionQuery.readEvent"):
        yield (
            "For its author: each `sessionQuery.readEvent` copies the whole log, and "
            "`session.eventAt(seq)` does not."
        )


def _stock_advice(case: BlameCase, worst: Conclusion) -> Iterator[str]:
    wait = (
        worst.without if worst.evidence == "paid-either-way" and worst.without else worst.seen_in
    ).waits[worst.state]
    row = wait.share(worst.culprit)
    if worst.kind == "fails":
        yield "Run `dshlab scan` on this session, to see whether its log is damaged."
        return
    if len(case.first.trace.foreign) > 1:
        yield "No single plugin of yours explains it."
    if worst.kind == "hangs":
        yield "It may only need longer. Run again with a larger `--timeout`."
    if wait.compaction_ms > wait.cost_ms / 2:
        if "failing-compaction" in case.settings.log_faults:
            yield "The context is full, and compaction fails. `dshlab scan` shows a way out."
        else:
            yield "The context is full. Run `/compact` at a time that suits you."
    elif worst.state == "open" or (row and _spends_on(row, "tokenMeter.measure")):
        yield (
            "After each restart DSH goes through the whole log once, and `/compact` does not "
            "shorten the log. A new session starts small."
        )
        if case.settings.log_format == 0 and case.settings.has_upgrade:
            yield "Newer releases log far fewer events. `--release 0.2.1rc2` tries that on a copy."


def _spends_on(row: PluginTime, name: str) -> bool:
    return any(call.call == name and call.ms > row.charged_ms / 2 for call in row.calls)
