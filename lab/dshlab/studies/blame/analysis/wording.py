"""What was seen, in sentences. The terminal has room for the first few, so their order counts."""

from collections.abc import Iterator

from dshlab.recorder.trace import MISMATCH, PluginTime, Running, Wait
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion
from dshlab.studies.blame.analysis.reasons import open_questions, verdict_of
from dshlab.studies.blame.analysis.symptoms import is_usual, slow_from
from dshlab.studies.blame.analysis.words import (
    WAIT_WORDS,
    during,
    how_it_goes,
    largest_costs,
    time_in,
    timed_part,
)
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
    if case.seen and case.seen[0].wait.cost_ms > parts_ms[part] / turns:
        return None
    return (
        f"You mostly wait for {'the model' if part == 'model' else part}: "
        f"{percent(parts_ms[part] / whole_ms)} of the last {count(turns, 'turn')}. "
        f"See {case.commands.of('trace')}."
    )


def summary(case: BlameCase) -> str:
    """The worst thing seen, such as: some-plugin takes 19.8 s of 20.1 s in the cold turn."""
    if case.seen:
        return _conclusion(case, case.seen[0])
    if verdict_of(case) == "clear":
        longest = max(case.first.waits.values(), key=lambda wait: wait.cost_ms)
        words = WAIT_WORDS[longest.kind]
        busy = ", on a busy machine" * _is_drawn_out(longest)
        return f"No wait is slow here. The longest is {words}: {duration(longest.cost_ms)}{busy}."
    return next(open_questions(case)).sentence


def proof(case: BlameCase) -> str | None:
    """What a rerun showed of the worst thing seen."""
    return _evidence(case, case.seen[0]) if case.seen else None


def explanation(case: BlameCase) -> Iterator[str]:
    leading: dict[tuple[str | None, bool], Conclusion] = {}  # Each package's time, and its memory.
    for found in case.seen:
        leading.setdefault((case.package(found.culprit), found.kind == "memory"), found)
    others = [*leading.values()][1:]
    if case.seen:
        yield from filter(None, [proof(case), *_details(case, case.seen[0])])
    else:
        yield from largest_costs(case.first.waits.values(), case.first.trace.packages)
    yield from (_also(case, found) for found in others)
    questions = [*open_questions(case)][not case.seen :]  # The first may be the summary.
    yield from dict.fromkeys(q.sentence for q in questions if not q.is_only_lacking)
    if drawn_out := list(filter(_is_drawn_out, case.first.waits.values())):
        slowdown = rounded(max(drawn_out, key=lambda wait: wait.cost_ms).slowdown)
        yield f"This machine was busy, so work took about {slowdown:g} times its CPU time."
    for found in case.seen:
        if not any(found is leader for leader in leading.values()):
            yield _also(case, found)
    for found in others:
        yield from filter(None, [_evidence(case, found), *_details(case, found)])
    for wait in case.first.waits.values():
        if wait.compaction_ms:
            yield (
                f"An automatic compaction took {duration(wait.compaction_ms)} of "
                f"{WAIT_WORDS[wait.kind]}. With a real model it takes far longer."
            )


def _also(case: BlameCase, found: Conclusion) -> str:
    doubt = ", not confirmed" * (found.is_foreign and not found.is_proven)
    return f"Also{doubt}: {_conclusion(case, found)}"


def _is_drawn_out(wait: Wait) -> bool:
    """Other programs made it much longer, or long enough to look slow."""
    looks_slow = wait.quiet_ms < slow_from(wait).stock_ms <= wait.cost_ms
    return looks_slow or (wait.kind == "boot" and wait.slowdown >= _BUSY_MACHINE)


def _conclusion(case: BlameCase, found: Conclusion) -> str:
    wait, name = found.wait, case.package(found.culprit)
    who = name if found.is_foreign else f"DSH's own {name}" if name else "DSH itself"
    whole = f"the {time_in(wait, wait.cost_ms)} for {timed_part(found.state)}"
    if (sharing := len({case.package(key) for key in found.group})) > 1:
        together = f"{count(sharing, 'plugin')} together"
        if found.kind == "memory":
            return f"{together} need {mebibytes(found.size)} of memory. {name} needs most."
        own_ms = sum(wait.charged_ms(key) for key in found.group if case.package(key) == name)
        return (
            f"{together} take {time_in(wait, found.size)} of {whole}. "
            f"{name} takes most: {time_in(wait, own_ms)}."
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
        case "fails" if name:
            return f"{who} makes {_failure(wait)}."
        case "fails":
            return f"Something makes {_failure(wait)}. No plugin can be named."
    row = wait.share(found.culprit)
    is_as_charged = not found.group and found.evidence not in ("by-elimination", "paid-either-way")
    ms = row.charged_ms if row and is_as_charged else found.size
    or_more = " or more" if wait.timeline and wait.timeline.calls_truncated else ""
    in_all = f" in {wait.steps} steps" * (found.state == "long")
    whole += "".join(
        f", with {count(call.count, 'call')}{or_more} to {call.call}{in_all}"
        for call in (row.calls[:1] if row else ())
        if call.ms >= _WORTH_MENTIONING * ms
    )
    share = time_in(wait, min(ms, wait.cost_ms))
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
    wait, name = found.wait, case.package(found.culprit)
    row = wait.share(found.culprit)
    if wait.running:
        yield _stuck(case, wait.running)
    if wait.error_code == MISMATCH and found.is_foreign:
        yield f"{name} seems to be written for another version of DSH."
    elif found.evidence == "by-elimination":
        if replaces := case.plugins[found.culprit or ""].replaces:
            yield f"{name} replaces {', '.join(replaces)}."
    elif row and found.kind == "slow" and found.evidence != "paid-either-way":
        yield from _what_it_does(case, row, wait)
    if found.is_foreign and found.without and (stranded := found.without.trace.stranded):
        yield f"{case.packages(stranded)} cannot run without it, and was disabled too."


def _what_it_does(case: BlameCase, row: PluginTime, wait: Wait) -> Iterator[str]:
    if row.where:
        doing = "works" if row.is_work else "waits"
        yield f"{case.package(row.key)} mostly {doing} in {row.where}."
    else:
        yield f"Most of that time is spent {'computing' if row.is_work else 'waiting'}."
    is_outside = row.outside_listeners_ms > row.charged_ms / 2
    later_ms = row.background_ms
    if later_ms > row.charged_ms / 2 and not row.is_work:
        yield "It does that after the model's request, or in the background."
    elif later_ms > (1 - _WORTH_MENTIONING) * row.charged_ms:
        yield "It does that in the background just afterwards, and keeps DSH busy meanwhile."
    elif later_ms > _WORTH_MENTIONING * row.charged_ms:
        yield f"It does {duration(later_ms)} of that in the background, and keeps DSH busy."
    elif row.replaces and is_outside:
        under = case.package_named(row.mostly_under)
        cover = f", so its time looks like that of {under}" if under else ""
        yield f"It replaces {', '.join(row.replaces)}{cover}."
    # What runs after the last wait is already charged to the one that set it off.
    is_traced = wait.kind == "warm" and later_ms > _WORTH_MENTIONING * row.charged_ms
    if row.key in wait.asked_for("leftover") and is_outside and not (row.replaces or is_traced):
        yield "It set that work off at start-up, so in another run it may hold up another wait."


def _evidence(case: BlameCase, found: Conclusion) -> str | None:
    if found.without is None:
        if found.is_foreign:
            return f"Not confirmed: there is no run without {case.package(found.culprit)}."
        is_as_usual = found.kind == "slow" and is_usual(found.seen_in, found.state)
        return "That is usual for a log of this size." if is_as_usual else None
    removed = case.packages(found.without.variant.without)
    label = "Confirmed" if found.evidence in ("confirmed", "by-elimination") else "Not confirmed"
    result = how_it_goes(found.state, found.without.waits.get(found.state))
    if found.kind == "memory":
        before, after = found.seen_in.trace.peak_mib, found.without.trace.peak_mib
        result = f"the peak is {mebibytes(after)}, and not {mebibytes(before)}"
    elif found.kind == "fails" and label == "Confirmed":
        works = found.without.waits[found.state].works
        result = f"{WAIT_WORDS[found.state]} {'works' if works else 'gets past that error'}"
    if found.evidence == "paid-either-way":
        return f"A plugin only sets that work off earlier. Without {removed}, {result}."
    return f"{label}: without {removed}, {result}."


def _stuck(case: BlameCase, running: Running) -> str:
    doing = "waiting for a promise"
    if running.blocked:
        doing = "busy in " + (running.stack[0] if running.stack else "native code")
    held = ""
    if running.listener:
        at = f" ({running.location})" if running.location else ""
        held = f", in the {running.event} listener of {case.package_named(running.listener)}{at}"
    calls = f", inside {', '.join(running.open_calls)}" if running.open_calls else ""
    return f"DSH was {doing}{held}{calls}."
