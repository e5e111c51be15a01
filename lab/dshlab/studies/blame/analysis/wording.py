"""What was seen, in sentences. They are the same in the terminal and in the report."""

from collections.abc import Iterator, Sequence

from dshlab.studies.blame.analysis.attribution import PluginTime, Running
from dshlab.studies.blame.analysis.case import WAIT_NAMES, BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.parts import WaitBlame
from dshlab.studies.blame.analysis.processes import TimedWait
from dshlab.studies.blame.analysis.symptoms import SLOW_FROM, is_usual
from dshlab.studies.blame.records import FAILING, MISMATCH, REQUESTS, Recorded, State
from dshlab.text import count, duration, number, rounded

WAIT_WORDS: dict[State, str] = {
    "boot": "starting DSH",
    "open": "opening the session",
    "cold": "the cold turn",
    "warm": "the warm turn",
}
_WORTH_MENTIONING = 0.1  # As a share of the whole.
_BUSY_MACHINE = 2.5  # Running time over CPU time.
_HELD_OPEN_FROM_MS = 500


def summary(case: BlameCase) -> str:
    """The worst thing seen, such as: some-plugin takes 19.8 s of 20.1 s in the cold turn."""
    if case.worst and case.worst.is_seen:
        return _conclusion(case, case.worst)
    if case.verdict == "clear":
        longest = max(case.first.waits.values(), key=lambda wait: wait.ms)
        words = WAIT_WORDS[longest.state]
        busy = ", on a busy machine" * _is_drawn_out(longest)
        return f"No wait is slow here. The longest is {words}: {duration(longest.ms)}{busy}."
    return next(_open_questions(case))


def explanation(case: BlameCase) -> Iterator[str]:
    told: set[tuple[str | None, bool]] = set()
    for found in case.conclusions:
        if not found.is_seen:
            continue
        if found is not case.worst:
            yield f"Also: {_conclusion(case, found)}"
        if running := found.seen_in.waits[found.state].whole.running:
            yield _stuck(running)
        if (subject := (found.culprit, found.kind == "memory")) not in told:
            yield from _details(case, found)
            yield from _evidence(case, found)
        told.add(subject)
    is_headline = case.verdict == "inconclusive"
    yield from list(dict.fromkeys(_open_questions(case)))[is_headline:]
    awaiting = [c.culprit for c in case.conclusions if c.kind == "network"]
    idle = [k for k in case.asked_for(*REQUESTS) if k not in (*awaiting, *case.untested_askers)]
    if idle:
        yield f"{case.names(idle)} asked for a server, but nothing waits for the answer."
    for wait in case.first.waits.values():
        if wait.seen.compaction_ms:
            yield (
                f"An automatic compaction took {duration(wait.seen.compaction_ms)} of "
                f"{WAIT_WORDS[wait.state]}. With a real model it takes far longer."
            )
        for key, ms in wait.held_open_ms.items():
            if ms >= _HELD_OPEN_FROM_MS:
                yield (
                    f"After the model's request, {case.name(key)} keeps {WAIT_WORDS[wait.state]} "
                    f"waiting for {duration(ms)} more. The verdict does not count that."
                )
    if drawn_out := list(filter(_is_drawn_out, case.first.waits.values())):
        slowdown = rounded(max(drawn_out, key=lambda wait: wait.ms).seen.slowdown)
        yield f"This machine was busy, so work took about {slowdown:g} times its CPU time."


def _is_drawn_out(wait: TimedWait) -> bool:
    """Other programs made it much longer, or long enough to look slow."""
    looks_slow = wait.quiet_ms() < SLOW_FROM[wait.state].stock_ms <= wait.ms
    return looks_slow or (wait.state == "boot" and wait.seen.slowdown >= _BUSY_MACHINE)


def in_brief(wait: TimedWait | None) -> str:
    if wait is None:
        return "is not reached"
    if wait.is_stuck:
        return f"still hangs after {duration(wait.ms)}"
    return f"takes {duration(wait.ms)}" if wait.works else "still fails"


def recorded_in_brief(recorded: Recorded) -> str:
    if recorded.finished:
        return duration(recorded.ms or 0)
    return f"over {duration(recorded.ms)}" if recorded.ms else "never ended"


def mebibytes(mib: float) -> str:
    return f"{number(mib / 1024)} GiB" if mib >= 1024 else f"{mib:,.0f} MiB"


def _conclusion(case: BlameCase, found: Conclusion) -> str:
    wait, words = found.seen_in.waits[found.state], WAIT_WORDS[found.state]
    name = case.name(found.culprit)
    who = name if found.is_foreign else f"DSH's own {name}" if name else "DSH itself"
    if found.group:
        together = f"{count(len(found.group), 'plugin')} together"
        if found.kind == "memory":
            return f"{together} need {mebibytes(found.size)} of memory. {name} needs most."
        return (
            f"{together} take {duration(found.size)} of the {duration(wait.ms)} for {words}. "
            f"{name} takes most: {duration(wait.plugins[found.group[-1]].charged_ms)}."
        )
    match found.kind:
        case "memory":
            kept_mib = found.seen_in.retained_mib - (found.without or found.seen_in).retained_mib
            at_peak = " at its peak" * (kept_mib < found.size / 2)
            return f"{who} needs {mebibytes(found.size)} of memory{at_peak}."
        case "hangs" if name:
            return f"{who} hangs {_during(found.state)}. It was stopped after {duration(wait.ms)}."
        case "hangs":
            return f"DSH hangs {_during(found.state)}, and no plugin can be named."
        case "fails":
            what = _failure(wait)
            return (
                f"{who} makes {what}."
                if name
                else f"Something makes {what}. No plugin can be named."
            )
    row = wait.plugins.get(found.culprit or "")
    ms = (
        row.charged_ms
        if row and found.evidence not in ("by-elimination", "paid-either-way")
        else found.size
    )
    or_more = " or more" if wait.whole.calls_truncated else ""
    calls = "".join(
        f", with {count(call.count, 'call')}{or_more} to {call.call}"
        for call in (row.calls[:1] if row else ())
        if call.ms >= _WORTH_MENTIONING * ms
    )
    share, whole = duration(min(ms, wait.ms)), f"the {duration(wait.ms)} for {words}{calls}"
    if row and ms < (1 - _WORTH_MENTIONING) * row.loading_ms:
        return f"{who} takes {duration(row.loading_ms)} to load, which adds {share} to {whole}."
    return f"{who} takes {share} of {whole}."


def _during(state: State) -> str:
    return {"boot": "at start-up", "open": "while the session opens"}.get(
        state, f"in {WAIT_WORDS[state]}"
    )


def _failure(wait: TimedWait) -> str:
    seen = wait.seen
    if seen.error_code == "out-of-memory":
        return f"DSH run out of memory {_during(wait.state)}"
    if seen.outcome == "crashed":
        return f"DSH exit {_during(wait.state)}"
    if seen.stage != "turn":
        return f"{WAIT_WORDS[wait.state]} fail"
    when = "before" if seen.prestep_ms is None else "after"
    return f"{WAIT_WORDS[wait.state]} fail {when} its first step"


def _details(case: BlameCase, found: Conclusion) -> Iterator[str]:
    wait = found.seen_in.waits[found.state]
    row = wait.plugins.get(found.culprit or "")
    if wait.seen.error_code == MISMATCH and found.is_foreign:
        yield f"{case.name(found.culprit)} seems to be written for another version of DSH."
    elif found.evidence == "by-elimination":
        if replaces := case.plugins[found.culprit or ""].replaces:
            yield f"{case.name(found.culprit)} replaces {', '.join(replaces)}."
    elif row and found.kind == "slow" and found.evidence != "paid-either-way":
        yield from _what_it_does(row, wait)


def _what_it_does(row: PluginTime, wait: TimedWait) -> Iterator[str]:
    doing = "works" if row.cpu_ms >= row.wait_ms else "waits"
    where = f", mostly in {row.where}" if row.where else ""
    yield f"{row.plugin} {doing} for {duration(max(row.cpu_ms, row.wait_ms))}{where}."
    is_outside = row.outside_listeners_ms > row.charged_ms / 2
    later_ms = sum(one.charged_ms for one in wait.background if one.key == row.key)
    if later_ms > (1 - _WORTH_MENTIONING) * row.charged_ms:
        yield "It does that in the background just afterwards, and keeps DSH busy meanwhile."
    elif later_ms > _WORTH_MENTIONING * row.charged_ms:
        yield f"It does {duration(later_ms)} of that in the background, and keeps DSH busy."
    elif row.replaces and is_outside:
        cover = f", so its time looks like that of {row.mostly_under}" if row.mostly_under else ""
        yield f"It replaces {', '.join(row.replaces)}{cover}."
    # What runs after the last wait is already charged to the one that set it off.
    is_traced = wait.state == "warm" and later_ms > _WORTH_MENTIONING * row.charged_ms
    if row.key in wait.asked_for("leftover") and is_outside and not (row.replaces or is_traced):
        yield "It set that work off at start-up, so in another run it may hold up another wait."


def _evidence(case: BlameCase, found: Conclusion) -> Iterator[str]:
    if found.without is None:
        if found.is_foreign:
            yield "Not confirmed: there is no run without it."
        elif found.kind == "slow" and is_usual(found.seen_in.waits[found.state]):
            yield "That is usual for a log of this size."
        return
    removed = case.names(found.without.variant.without)
    label = "Confirmed" if found.evidence in ("confirmed", "by-elimination") else "Not confirmed"
    result = f"{WAIT_WORDS[found.state]} {in_brief(found.without.waits.get(found.state))}"
    if found.kind == "memory":
        before, after = found.seen_in.peak_mib, found.without.peak_mib
        result = f"the peak is {mebibytes(after)}, and not {mebibytes(before)}"
    elif found.kind == "fails" and label == "Confirmed":
        works = found.without.waits[found.state].works
        result = f"{WAIT_WORDS[found.state]} {'works' if works else 'gets past that error'}"
    if found.evidence == "paid-either-way":
        yield f"A plugin only sets that work off earlier. Without {removed}, {result}."
    else:
        yield f"{label}: without {removed}, {result}."
    if found.is_foreign and (stranded := found.without.first.stranded):
        yield f"{case.names(stranded)} cannot run without it, and was disabled too."


def _open_questions(case: BlameCase) -> Iterator[str]:
    """Each reason why the session cannot be called healthy."""
    for found in case.conclusions:
        name, wait = case.name(found.culprit) or "DSH", found.seen_in.waits[found.state]
        did = {"fails": "failed", "hangs": "hung"}.get(found.kind, "was slow")
        if found.kind == "network":
            cap = (
                f"for over {duration(found.size)}, with no limit seen"
                if wait.is_stuck
                else f"for up to {duration(found.size)}"
            )
            yield (
                f"{name} waits for a server {_during(found.state)}, {cap}. "
                "The lab cannot tell how fast your server answers."
            )
        elif found.doubt == "confined":
            yield (
                f"{name} {did} {_during(found.state)}. It wanted a server, a key, a program or a "
                "file that the lab does not give it, so it may work for you."
            )
        elif found.doubt == "other-build":
            yield (
                f"{name} does not start on release {case.settings.release}. It seems to be "
                "written for another version of DSH, so it may work for you."
            )
        elif found.doubt == "no-second-run":
            yield f"{name} {did} {_during(found.state)} in one run. The lab could not repeat that."
        elif found.doubt:
            yield f"DSH {did} {_during(found.state)} in one run, but a second run did not show it."
    faults = case.settings.log_faults
    if damage := [code for code in faults if code not in FAILING]:
        yield (
            f"Your log has a fault that makes the session fail ({', '.join(damage)}). "
            "The lab measured a repaired copy."
        )
    for code in (code for code in faults if code in FAILING and case.verdict != "fails"):
        what = "turns" if code == "failing-turns" else "compactions"
        yield f"The last {what} in your log all failed. The lab's mock model does not show that."
    for recorded in case.not_reproduced:
        here = in_brief(case.first.waits.get(recorded.state)).replace("still ", "")
        theirs = (
            "never reached its first step"
            if recorded.ms is None
            else f"waited {recorded_in_brief(recorded)}"
        )
        yield (
            f"Your wait was not reproduced. In your log, turn {recorded.turn} {theirs}. "
            f'Here {WAIT_WORDS[recorded.state]} {here}. The cause may be under "Not covered".'
        )
    if keys := case.untested_askers:
        yield f"{case.names(keys)} asked for a server, and DSH may wait for the answer."
    if keys := case.asked_for("model"):
        yield (
            f"DSH waits while {case.names(keys)} asks the model. The lab's mock answers at once, "
            "but a real model takes seconds."
        )
    if keys := case.hidden_sleepers:
        yield (
            f"{case.names(keys)} seems to wait for a timer of over a second while it loads. DSH's "
            "own start hid that here, but on a faster or less busy machine it may not."
        )
    if keys := case.asked_for("provider"):
        yield (
            f"This session reaches its model through {case.names(keys)}. The lab's mock model "
            "took its place, so that was not measured."
        )
    if preset := case.settings.missing_preset:
        yield f"This DSH did not load the agent preset {preset}, so that was not measured."
    if stores := case.data_left_out:
        yield (
            f"The copy lacks {', '.join(stores)} of your DSH home. A plugin that reads that data "
            "may be slow for you."
        )
    if keys := case.refused_runners:
        yield f"The lab refused {case.names(keys)} a program. For you it may be slow."
    if keys := case.workspace_readers:
        yield f"{case.names(keys)} looked at the empty workspace. In a project that may be slow."
    if keys := case.asked_for("home"):
        yield (
            f"{case.names(keys)} looked for data in your home folder, outside the DSH home. "
            "The lab does not copy that, so for you it may be slow."
        )
    if left_out := case.first.first.plugins_left_out:
        yield f"This DSH did not load {', '.join(left_out)}, so that was not measured."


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
