"""The sentences of the answer, the same in the terminal and in the report."""

from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.recorder.trace import FAILURE_WORDS, REQUESTS, WALL_ERRORS, CallTime
from dshlab.studies.growth.analysis.costs import completed, long_steps, one_time_ms
from dshlab.studies.growth.analysis.law import Law
from dshlab.studies.growth.analysis.sweep import GrowthSweep, SweepState
from dshlab.studies.growth.records import GrowthRun, GrowthSettings
from dshlab.text import count, duration, rough_duration, shell_word

WAIT_WORDS = {
    "boot": "the start of DSH",
    "first-turn": "opening and the first turn",
    "later-turn": "a later turn",
    "long-turn": "a long turn",
}
_QUIET = (
    "The machine was busy. The times shown are what the plugin would take with a core to itself."
)
_REFUSED = (
    "The plugin asked for the network, or to write outside its folders, and was refused. "
    "What it would do with an answer was not measured."
)
_ONE_TIME = (
    "In the warm-up, with no stored data yet, the plugin took {} more at {}. "
    "A cost that is paid once, such as an import, is not judged."
)
_LAW_WORDS: dict[Law, str] = {
    "seq": "The cost grows with seq, the number of events.",
    "surface": "The cost grows with the surface, the messages that the model sees.",
    "both": "The cost grows with both seq and the surface.",
    "quadratic": "The cost is quadratic: twice the size takes four times as long.",
}
_KIND_WORDS = {
    "boot": "while DSH starts",
    "open": "while the session opens",
    "cold": "in the first turn",
    "warm": "in the second turn",
    "long": "in the long turn",
}


def summary(
    sweep: GrowthSweep,
    state: SweepState,
    laws: tuple[Law | None, Law | None],
    call: CallTime | None,
    where: str | None,
) -> str:
    sentences, (law, near_tie), old = [], laws, sweep.settings.against
    if state.wait is not None:
        growth = duration(round(max(0, sweep.growth_ms(state.size, state.wait))))
        span = f"from {sweep.base.seq:,} seq to {state.size}"
        if old:
            span = f"from the old version to the new, at {state.size}"
        budget = duration(sweep.settings.budget_ms)
        if state.verdict == "pass":
            allowed = "its budget" if state.wait == "long-turn" else f"the budget of {budget}"
            sentences.append(f"No wait grows by more than {allowed} {span}.")
            sentences.append(f"The largest rise is {growth}.")
            if sweep.growth_ms(state.size, state.wait) > sweep.limit_ms(state.size, state.wait):
                sentences.append("The other waits and runs do not confirm that much.")
        else:
            sentences.append(f"The plugin adds time to {WAIT_WORDS[state.wait]}.")
            sentences.append(f"That grows by {growth} {span}. The budget is {budget}.")
        if state.wait == "long-turn":
            steps = count(max(long_steps(sweep.runs)), "step")
            limit = duration(round(sweep.limit_ms(state.size, state.wait)))
            sentences.append(f"That is in a turn of {steps}, which may grow by {limit}.")
    if law in _LAW_WORDS:
        sentences.append(_LAW_WORDS[law])
    if near_tie:
        sentences.append(f"It is a near tie: the law `{near_tie}` fits almost as well as `{law}`.")
    if old and state.broken and state.verdict != "fail":
        run = amend(state.broken, with_plugin=True)
        version = "new" if state.broken.with_plugin else "old"
        sentences.append(f"The {version} version cannot be judged. {_broken(run, is_proven=True)}")
    elif state.broken and (state.verdict != "fail" or state.wait is None):
        sentences.append(_broken(state.broken, is_proven=state.verdict == "fail"))
    elif state.verdict == "inconclusive" and state.needed:
        sentences.append(f"The time ran out before {state.size} could be judged.")
    elif state.verdict == "inconclusive":
        sentences.append("The runs differ too much to tell that from the load on this machine.")
    if call:
        caller = f", from {where}" if where else ""
        sentences.append(f"The time goes to {count(call.count, 'call')} of {call.call}{caller}.")
    elif where:
        sentences.append(f"The time goes to {where}.")
    return " ".join(sentences)


def notes(sweep: GrowthSweep) -> tuple[str, ...]:
    was_refused = any(run.trace.asked_for(*REQUESTS, "denied", "unwritten") for run in sweep.runs)
    said = (_REFUSED,) * was_refused + (_QUIET,) * sweep.shows_quiet_time
    extra_ms = {
        size: min(map(one_time_ms, completed(sweep.runs, size, True)))
        for size in sweep.measured_sizes()
    }
    size = max(extra_ms, key=extra_ms.__getitem__, default=None)
    if size and extra_ms[size] > sweep.settings.budget_ms:
        said += (_ONE_TIME.format(duration(round(extra_ms[size])), size),)
    return said


def advice(
    settings: GrowthSettings,
    state: SweepState,
    law: Law | None,
    call: str | None,
    plugin: Path | str,
) -> str | None:
    if state.verdict == "inconclusive":
        longer = ", with a longer `--time-limit`" * bool(state.needed)
        return f"Run it again{longer}. This is no evidence for the plugin or against it."
    if state.verdict == "pass":
        return None
    if state.wait is None and state.broken and state.broken.outcome == "did-not-load":
        web = " If it needs the web app, add `--web`." * (not settings.web)
        return f"Check the plugin's config and imports.{web}"
    if state.wait is None:
        command = f"dshlab blame --plugin {shell_word(plugin)}"
        return f"To see where it stops in a session of your own, run `{command}`."
    if call == "sessionQuery.readEvent":
        return "Each such call copies the whole log. Use `session.eventAt(seq)`, which does not."
    if settings.against:
        return "Look at what changed there between the two versions."
    what = "messages" if law == "surface" else "events"
    return f"Read only the {what} that are new, and keep what you have learned from the others."


def _broken(run: GrowthRun, *, is_proven: bool) -> str:
    reason, stopped = f" ({words})" if (words := _reason(run)) else "", run.trace.stopped
    if run.outcome == "missing":
        return f"The lab could not measure at {run.size}{reason}."
    where = f"{_KIND_WORDS[stopped.kind if stopped else 'boot']}, at {run.size}"
    if not run.with_plugin:
        return f"Stock DSH did not get through {where}{reason}."
    what = {
        "did-not-load": f"The plugin did not load{reason}.",
        "hangs": f"With the plugin, DSH hangs {where}{reason}.",
    }.get(run.outcome, f"With the plugin, DSH fails {where}{reason}.")
    return what if is_proven else f"{what} That was not confirmed by more runs."


def _reason(run: GrowthRun) -> str | None:
    if (stopped := run.trace.stopped) is None:
        return run.trace.failure and FAILURE_WORDS[run.trace.failure]
    if stopped.is_stuck:
        return "the time ran out" if run.is_hurried else f"for {rough_duration(stopped.ms / 1000)}"
    if stopped.error_code == "killed":
        return "something else killed the harness"
    if stopped.error_code in WALL_ERRORS:
        return "the plugin needs what the lab refuses it"
    return stopped.error_code or (None if stopped.outcome == "error" else stopped.outcome)
