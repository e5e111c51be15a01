"""What was seen, in sentences. They are the same in the terminal and in the report."""

from collections.abc import Iterator, Sequence

from dshlab.recorder.trace import MISMATCH, PluginTime, Running, Wait
from dshlab.studies.blame.analysis.case import WAIT_NAMES, BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.parts import WaitBlame
from dshlab.studies.blame.analysis.reasons import open_questions, verdict_of
from dshlab.studies.blame.analysis.symptoms import is_usual, slow_from
from dshlab.studies.blame.analysis.words import WAIT_WORDS, during, in_brief, recorded_in_brief
from dshlab.studies.blame.records import Recorded
from dshlab.text import count, duration, mebibytes, percent, rounded

_WORTH_MENTIONING = 0.1  # As a share of the whole.
_BUSY_MACHINE = 2.5  # Running time over CPU time.


def preface(case: BlameCase) -> str | None:
    """If the user mostly waits for what no copy has, and for longer than for anything seen here."""
    parts_ms, turns = case.settings.recent_parts_ms, case.settings.recent_turns
    whole_ms = sum(parts_ms.values())
    part = next((p for p in ("model", "tools") if parts_ms.get(p, 0) > whole_ms / 2), None)
    if part is None or case.not_reproduced or verdict_of(case) in ("hangs", "fails"):
        return None
    if case.worst and case.worst.is_seen and case.worst.wait.cost_ms > parts_ms[part] / turns:
        return None
    return (
        f"You mostly wait for {'the model' if part == 'model' else part}: "
        f"{percent(parts_ms[part] / whole_ms)} of the last {count(turns, 'turn')} in your log. "
        "`dshlab trace` has the details. The rest is about DSH and its plugins."
    )


def summary(case: BlameCase) -> str:
    """The worst thing seen, such as: some-plugin takes 19.8 s of 20.1 s in the cold turn."""
    if case.worst and case.worst.is_seen:
        return _conclusion(case, case.worst)
    if verdict_of(case) == "clear":
        longest = max(case.first.waits.values(), key=lambda wait: wait.cost_ms)
        words = WAIT_WORDS[longest.kind]
        busy = ", on a busy machine" * _is_drawn_out(longest)
        return f"No wait is slow here. The longest is {words}: {duration(longest.cost_ms)}{busy}."
    return next(open_questions(case)).sentence


def explanation(case: BlameCase) -> Iterator[str]:
    told: set[tuple[str | None, bool]] = set()
    for found in case.conclusions:
        if not found.is_seen:
            continue
        if found is not case.worst:
            yield f"Also: {_conclusion(case, found)}"
        if running := found.wait.running:
            yield _stuck(running)
        if (subject := (found.culprit, found.kind == "memory")) not in told:
            yield from _details(case, found)
            yield from _evidence(case, found)
        told.add(subject)
    is_headline = verdict_of(case) == "inconclusive"
    yield from list(dict.fromkeys(q.sentence for q in open_questions(case)))[is_headline:]
    for wait in case.first.waits.values():
        if wait.compaction_ms:
            yield (
                f"An automatic compaction took {duration(wait.compaction_ms)} of "
                f"{WAIT_WORDS[wait.kind]}. With a real model it takes far longer."
            )
    if drawn_out := list(filter(_is_drawn_out, case.first.waits.values())):
        slowdown = rounded(max(drawn_out, key=lambda wait: wait.cost_ms).slowdown)
        yield f"This machine was busy, so work took about {slowdown:g} times its CPU time."


def _is_drawn_out(wait: Wait) -> bool:
    """Other programs made it much longer, or long enough to look slow."""
    looks_slow = wait.quiet_ms < slow_from(wait).stock_ms <= wait.cost_ms
    return looks_slow or (wait.kind == "boot" and wait.slowdown >= _BUSY_MACHINE)


def _conclusion(case: BlameCase, found: Conclusion) -> str:
    wait, words = found.wait, WAIT_WORDS[found.state]
    words += f" of {wait.steps} steps" * (found.state == "long")
    name = case.name(found.culprit)
    who = name if found.is_foreign else f"DSH's own {name}" if name else "DSH itself"
    if found.group:
        together = f"{count(len(found.group), 'plugin')} together"
        if found.kind == "memory":
            return f"{together} need {mebibytes(found.size)} of memory. {name} needs most."
        return (
            f"{together} take {duration(found.size)} of the {duration(wait.cost_ms)} for {words}. "
            f"{name} takes most: {duration(wait.charged_ms(found.group[-1]))}."
        )
    match found.kind:
        case "memory":
            kept_mib = (
                found.seen_in.trace.retained_mib
                - (found.without or found.seen_in).trace.retained_mib
            )
            at_peak = " at its peak" * (kept_mib < found.size / 2)
            return f"{who} needs {mebibytes(found.size)} of memory{at_peak}."
        case "hangs" if name:
            return (
                f"{who} hangs {during(found.state)}. It was stopped after {duration(wait.cost_ms)}."
            )
        case "hangs":
            return f"DSH hangs {during(found.state)}, and no plugin can be named."
        case "fails":
            what = _failure(wait)
            return (
                f"{who} makes {what}."
                if name
                else f"Something makes {what}. No plugin can be named."
            )
    row = wait.share(found.culprit)
    ms = (
        row.charged_ms
        if row and found.evidence not in ("by-elimination", "paid-either-way")
        else found.size
    )
    or_more = " or more" if wait.timeline and wait.timeline.calls_truncated else ""
    calls = "".join(
        f", with {count(call.count, 'call')}{or_more} to {call.call}"
        for call in (row.calls[:1] if row else ())
        if call.ms >= _WORTH_MENTIONING * ms
    )
    share, whole = (
        duration(min(ms, wait.cost_ms)),
        f"the {duration(wait.cost_ms)} for {words}{calls}",
    )
    if row and ms < (1 - _WORTH_MENTIONING) * row.loading_ms:
        return f"{who} takes {duration(row.loading_ms)} to load, which adds {share} to {whole}."
    return f"{who} takes {share} of {whole}."


def _failure(wait: Wait) -> str:
    if wait.error_code == "out-of-memory":
        return f"DSH run out of memory {during(wait.kind)}"
    if wait.outcome == "crashed":
        return f"DSH exit {during(wait.kind)}"
    if wait.kind == "reopen":
        return "DSH refuse the log at its next start"
    if not wait.is_turn:
        return f"{WAIT_WORDS[wait.kind]} fail"
    when = "before" if wait.prestep_ms is None else "after"
    return f"{WAIT_WORDS[wait.kind]} fail {when} its first step"


def _details(case: BlameCase, found: Conclusion) -> Iterator[str]:
    wait = found.wait
    row = wait.share(found.culprit)
    if wait.error_code == MISMATCH and found.is_foreign:
        yield f"{case.name(found.culprit)} seems to be written for another version of DSH."
    elif found.evidence == "by-elimination":
        if replaces := case.plugins[found.culprit or ""].replaces:
            yield f"{case.name(found.culprit)} replaces {', '.join(replaces)}."
    elif row and found.kind == "slow" and found.evidence != "paid-either-way":
        yield from _what_it_does(row, wait)


def _what_it_does(row: PluginTime, wait: Wait) -> Iterator[str]:
    doing = "works" if row.cpu_ms >= row.wait_ms else "waits"
    where = f", mostly in {row.where}" if row.where else ""
    yield f"{row.plugin} {doing} for {duration(max(row.cpu_ms, row.wait_ms))}{where}."
    is_outside = row.outside_listeners_ms > row.charged_ms / 2
    later_ms = row.background_ms
    if later_ms > row.charged_ms / 2 and doing == "waits":
        yield "It does that after the model's request, or in the background."
    elif later_ms > (1 - _WORTH_MENTIONING) * row.charged_ms:
        yield "It does that in the background just afterwards, and keeps DSH busy meanwhile."
    elif later_ms > _WORTH_MENTIONING * row.charged_ms:
        yield f"It does {duration(later_ms)} of that in the background, and keeps DSH busy."
    elif row.replaces and is_outside:
        cover = f", so its time looks like that of {row.mostly_under}" if row.mostly_under else ""
        yield f"It replaces {', '.join(row.replaces)}{cover}."
    # What runs after the last wait is already charged to the one that set it off.
    is_traced = wait.kind == "warm" and later_ms > _WORTH_MENTIONING * row.charged_ms
    if row.key in wait.asked_for("leftover") and is_outside and not (row.replaces or is_traced):
        yield "It set that work off at start-up, so in another run it may hold up another wait."


def _evidence(case: BlameCase, found: Conclusion) -> Iterator[str]:
    if found.without is None:
        if found.is_foreign:
            yield "Not confirmed: there is no run without it."
        elif found.kind == "slow" and is_usual(found.seen_in, found.state):
            yield "That is usual for a log of this size."
        return
    removed = case.names(found.without.variant.without)
    label = "Confirmed" if found.evidence in ("confirmed", "by-elimination") else "Not confirmed"
    result = f"{WAIT_WORDS[found.state]} {in_brief(found.without.waits.get(found.state))}"
    if found.kind == "memory":
        before, after = found.seen_in.trace.peak_mib, found.without.trace.peak_mib
        result = f"the peak is {mebibytes(after)}, and not {mebibytes(before)}"
    elif found.kind == "fails" and label == "Confirmed":
        works = found.without.waits[found.state].works
        result = f"{WAIT_WORDS[found.state]} {'works' if works else 'gets past that error'}"
    if found.evidence == "paid-either-way":
        yield f"A plugin only sets that work off earlier. Without {removed}, {result}."
    else:
        yield f"{label}: without {removed}, {result}."
    if found.is_foreign and (stranded := found.without.trace.stranded):
        yield f"{case.names(stranded)} cannot run without it, and was disabled too."


def _stuck(running: Running) -> str:
    doing = "waiting for a promise"
    if running.blocked:
        doing = "busy in " + (running.stack[0] if running.stack else "native code")
    held = ""
    if running.listener:
        at = f" ({running.location})" if running.location else ""
        held = f", in the {running.event} listener of {running.listener}{at}"
    calls = f", inside {', '.join(running.open_calls)}" if running.open_calls else ""
    return f"When it was stopped, DSH was {doing}{held}{calls}."


def wait_rows(
    waits: Sequence[WaitBlame], recorded: Sequence[Recorded]
) -> tuple[Sequence[str], list[Sequence[object]]]:
    """The table of the four waits, beside the longest preSteps of the user's log."""
    theirs = {WAIT_NAMES[one.state]: recorded_in_brief(one) for one in recorded}
    columns = ("wait", "time", "culprit", "preStep", "in your log", "peak MiB", "kept MiB")
    rows: list[Sequence[object]] = [
        (
            wait.wait,
            "not run"
            if wait.ms is None
            else "over " * (wait.outcome == "timeout") + duration(wait.ms),
            wait.culprit,
            wait.prestep_ms and duration(wait.prestep_ms),
            theirs.get(wait.wait),
            wait.peak_mib and round(wait.peak_mib),
            wait.retained_mib and round(wait.retained_mib),
        )
        for wait in waits
    ]
    return columns, rows
