"""The sentences of the answer, the same in the terminal and in the report."""

from dshlab.studies.growth.analysis.law import Law
from dshlab.studies.growth.analysis.sweep import GrowthSweep, SweepState
from dshlab.studies.growth.records import AFTER_THE_REQUEST, Charge, GrowthRun, SessionSize
from dshlab.text import count

WAIT_WORDS = {
    "boot": "the start of DSH",
    "first-turn": "opening and the first turn",
    "later-turn": "a later turn",
}
SIZE_COLUMNS = ("seq", "surface", "runs", "start ms", "first turn ms", "later turn ms")
_QUIET = (
    "The machine was busy. The times shown are what the plugin would take with a core to itself."
)
_REFUSED = (
    "The plugin asked for the network, or to write outside its folders, and was refused. "
    "What it would do with an answer was not measured."
)
_LAW_WORDS: dict[Law, str] = {
    "seq": "The cost grows with seq, the number of events.",
    "surface": "The cost grows with the surface, the messages that the model sees.",
    "both": "The cost grows with both seq and the surface.",
    "quadratic": "The cost is quadratic: twice the size takes four times as long.",
}
_STATE_WORDS = {
    "boot": "while DSH starts",
    "open": "while the session opens",
    "cold": "in the first turn",
    "warm": "in the second turn",
    None: "",
}


def size_words(size: SessionSize) -> str:
    return f"{size.seq:,} seq and {size.surface_nodes:,} surface nodes"


def summary(sweep: GrowthSweep, state: SweepState, law: Law | None, charge: Charge | None) -> str:
    sentences = []
    if state.wait is not None:
        growth_ms = max(0, sweep.growth_ms(state.size, state.wait))
        span = f"from {sweep.base.seq:,} seq to {size_words(state.size)}"
        budget = f"{sweep.settings.budget_ms:,g} ms"
        if state.verdict == "pass":
            sentences.append(f"No wait grows by more than the budget of {budget} {span}.")
            sentences.append(f"The largest rise is {growth_ms:,.0f} ms.")
        else:
            sentences.append(f"The plugin adds time to {WAIT_WORDS[state.wait]}.")
            sentences.append(f"That grows by {growth_ms:,.0f} ms {span}. The budget is {budget}.")
    if law in _LAW_WORDS:
        sentences.append(_LAW_WORDS[law])
    if state.broken and (state.verdict != "fail" or state.wait is None):
        sentences.append(_broken(state.broken, is_proven=state.verdict == "fail"))
    elif state.verdict == "inconclusive" and state.needed:
        sentences.append(f"The time ran out before {size_words(state.size)} could be judged.")
    elif state.verdict == "inconclusive":
        sentences.append("The runs differ too much to tell that from the load on this machine.")
    if charge and charge.call:
        caller = f", from {charge.where}" if charge.where else ""
        sentences.append(
            f"The time goes to {count(charge.call_count, 'call')} of {charge.call}{caller}."
        )
    elif charge and charge.where:
        sentences.append(f"The time goes to {charge.where}.")
    return " ".join(sentences)


def indirect_place(part: str | None) -> str:
    if part == AFTER_THE_REQUEST:
        return "a wait after the request is sent, as in a wrapper of `llm/stream`"
    return f"more work for stock code ({part})"


def notes(sweep: GrowthSweep) -> tuple[str, ...]:
    was_refused = any(run.was_refused for run in sweep.runs)
    return (_QUIET,) * sweep.shows_quiet_time + (_REFUSED,) * was_refused


def advice(state: SweepState, call: str | None) -> str | None:
    if state.verdict == "inconclusive":
        return "Run it again. This is no evidence for the plugin or against it."
    if state.verdict == "pass":
        return None
    if state.wait is None:
        return (
            "Check the plugin's config and imports. If it needs the web app, add --web."
            if state.broken and state.broken.outcome == "did-not-load"
            else "Run `dshlab blame` on a session with this plugin to see where it stops."
        )
    if call == "sessionQuery.readEvent":
        return "Each such call copies the whole log. Use `session.eventAt(seq)`, which does not."
    return "Read only the events that are new, and keep what you have learned from the others."


def _broken(run: GrowthRun, *, is_proven: bool) -> str:
    reason = f" ({run.reason})" if run.reason else ""
    if run.outcome == "missing":
        return f"The lab could not measure at {size_words(run.size)}{reason}."
    where = f"{_STATE_WORDS[run.stopped_in]}, at {size_words(run.size)}"
    if not run.with_plugin:
        return f"Stock DSH did not get through {where}{reason}."
    what = {
        "did-not-load": f"The plugin did not load{reason}.",
        "hangs": f"With the plugin, DSH hangs {where}{reason}.",
    }.get(run.outcome, f"With the plugin, DSH fails {where}{reason}.")
    return what if is_proven else f"{what} That was not confirmed by more runs."
