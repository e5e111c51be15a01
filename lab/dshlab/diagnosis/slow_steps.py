"""Steps that were of no use: a silent model, a tool that keeps the turn waiting, an empty reply."""

from itertools import takewhile
from typing import Any

from dshlab.diagnosis.findings import Finding, finding, quoted
from dshlab.diagnosis.step_screen import LONG_STEP_MS, StepScreen, Traced, as_event
from dshlab.log.events import AssistantMessage
from dshlab.log.phases import QUESTION_TOOLS
from dshlab.log.steps import Step, ToolRun
from dshlab.log.turns import Turn
from dshlab.text import count, duration, listed, rough_duration

_RECENT_TURNS = 10  # What came before them is only a note: the session has worked since.
_TRICKLE_MS = 20_000  # A stream with fewer events than one in this time has stopped.
_GIVEN_UP_MS = 600_000  # Stopping a tool sooner may be a change of mind about a long build.
_PAID_MS, _PAYING_CALLS = 2_000, 5
_QUICK_TOOLS = ("read", "write", "edit", "glob", "grep", "todo_write")  # They take milliseconds.
_EMPTY_ANSWERS = 3


def step_findings(screen: StepScreen, turns: list[Turn]) -> list[Finding]:
    if not turns:
        return []
    own_seq, recent_seq = turns[0].seq, turns[-_RECENT_TURNS:][0].seq  # A fork's are its own.
    steps = [each for each in screen.unusual + screen.open_step() if each.step.seq > own_seq]
    return [
        *_silent_model(steps, recent_seq),
        *_every_call_waits(screen, own_seq),
        *_slow_tools(steps, recent_seq, turns[-2:][0].seq),
        *_empty_replies(screen, own_seq),
    ]


def _silence_ms(step: Step) -> float:
    streaming_ms = step.streaming_ms or 0
    has_stopped = streaming_ms > _TRICKLE_MS * (step.streamed_events or 0)
    return (step.first_token_ms or 0) + streaming_ms * has_stopped


def _killed(steps: list[Traced], since_seq: int) -> list[Traced]:
    """Or still open, but not while they waited for the user or for a compaction."""
    cut = (each for each in steps if each.cut_phase not in (None, "approval", "compaction"))
    return [each for each in cut if each.step.seq > since_seq]


def _silent_model(steps: list[Traced], recent_seq: int) -> list[Finding]:
    silent = [each for each in steps if _silence_ms(each.step) >= LONG_STEP_MS]
    killed = [
        each.step
        for each in _killed(steps, recent_seq)
        if each.step.streaming_ms is None and each.step.tools_ms is None
    ]
    if silent and (silent[-1].step.seq > recent_seq or len(killed) < 2):
        step = (last := silent[-1]).step
        ending = " The turn was cancelled." if last.cancelled_at_ms else ""
        message = (
            f"In {count(len(silent), 'step')} the model sent nothing, or almost nothing, for "
            f"minutes. The last time, in turn {step.turn}, {_route(step)} was silent for "
            f"{'at least ' * step.is_cut}{_long(_silence_ms(step))}.{ending}"
        )
        seqs, is_fault = [each.step.seq for each in silent], step.seq > recent_seq
    elif len(killed) > 1:  # One may be chance, or a request that is still running.
        message = (
            f"{len(killed)} recent turns stop before the first token from {_route(killed[-1])}, "
            "as when DSH is killed. The log does not say how long they waited."
        )
        seqs, is_fault = [step.seq for step in killed], True
    else:
        return []
    message += " Check the provider, the network and any proxy, or choose another model."
    return [_summed("silent-model", seqs, message, is_fault=is_fault)]


def _every_call_waits(screen: StepScreen, own_seq: int) -> list[Finding]:
    answered = (
        (step, run)
        for step, run in screen.latest_calls()
        if run.ended and run.name not in QUESTION_TOOLS and step.seq > own_seq
    )
    paying = list(takewhile(lambda call: (call[1].ms or 0) >= _PAID_MS, answered))
    times_ms, names = [run.ms or 0 for _, run in paying], {run.name for _, run in paying}
    if len(paying) < _PAYING_CALLS:
        return []
    # A quick call can wait behind a build in its step, so only steps with no other kind count.
    of_others = {step.seq for step, run in paying if run.name not in _QUICK_TOOLS}
    quick = [run for step, run in paying if step.seq not in of_others]
    is_uniform = len(names) > 2 and max(times_ms) < 1.2 * min(times_ms) and len(of_others) > 2
    if len(quick) < 2 and not is_uniform:
        return []
    from statistics import median  # Slow to import.

    message = (
        f"Every tool call waits: each of the last {len(paying):,} took {duration(min(times_ms))} "
        f"or more, usually {duration(median(times_ms))} ({listed(map(quoted, sorted(names)))}). "
        "Waits for you are not counted. A plugin or a hook that runs for each call can cause this."
    )
    return [_summed("slow-tool", [step.seq for step, _ in paying][::-1], message, is_fault=True)]


def _slow_tools(steps: list[Traced], recent_seq: int, last_two_seq: int) -> list[Finding]:
    runs = [(each, run) for each in steps for run in each.tools if run.name not in QUESTION_TOOLS]
    slow = [(each, run) for each, run in runs if (run.ms or 0) >= LONG_STEP_MS]
    hung = [(e, run) for e, run in slow if e.step.seq > recent_seq and _was_given_up(e, run)]
    # Only the last two turns count, because a command that restarts DSH also ends so.
    killed = [(e, run) for e in _killed(steps, last_two_seq) for run in e.tools if not run.ended]
    killed = [(each, run) for each, run in killed if run.name == killed[-1][1].name]
    if shown := hung:
        what = f"had not returned after {_long(hung[-1][1].ms or 0)}, when the turn was stopped."
    elif len({each.step.seq for each, _ in killed}) > 1:
        shown = killed
        what = "never returned. The last two turns stop in that tool, as when DSH is killed."
    elif shown := slow:
        what = f"ran for {_long(slow[-1][1].ms or 0)}. A long build or task is no fault."
    else:
        return []
    run = shown[-1][1]
    message = f"In turn {run.turn}, the tool {quoted(run.name)} {what}"
    seqs = [each.step.seq for each, _ in shown]
    return [_summed("slow-tool", seqs, message, is_fault=shown is not slow)]


def _was_given_up(traced: Traced, run: ToolRun) -> bool:
    """Cancelling gives a running call a result, so it seems to end just as the turn does."""
    ms, cancelled_at_ms = run.ms or 0, traced.cancelled_at_ms
    ended_at_ms = run.start_time_ms + ms + traced.step.approval_ms
    was_cancelled = cancelled_at_ms is not None and cancelled_at_ms - ended_at_ms < _PAID_MS
    return ms >= _GIVEN_UP_MS and (was_cancelled or not run.ended)


def _empty_replies(screen: StepScreen, own_seq: int) -> list[Finding]:
    answers = [row for row in screen.answers if row.seq > own_seq]
    empty = [row for row in answers if _is_empty(row)]
    if len(empty) < _EMPTY_ANSWERS:
        return []
    message = (
        f"{len(empty)} of the last {len(answers)} finished turns ended in a reply that is empty or "
        f"holds only reasoning. The last came from {_route(empty[-1].data.message.source)}. Check "
        "that provider and the model's `maxTokens`, or choose another model."
    )
    return [_summed("empty-replies", [row.seq for row in empty], message, is_fault=True)]


def _is_empty(row: Any) -> bool:
    reply = as_event(row)
    if not isinstance(reply, AssistantMessage) or isinstance(reply.data.message.content, str):
        return False
    return all(
        block.get("type") == "reasoning"
        or (block.get("type") == "text" and not str(block.get("text")).strip())
        for block in reply.data.message.content
    )


def _route(source: object) -> str:
    provider, model = (getattr(source, name, None) for name in ("provider", "model"))
    if isinstance(provider, str) and isinstance(model, str):
        return f"the model {quoted(model)} of the provider {quoted(provider)}"
    return "a model that the log does not name"


def _long(ms: float) -> str:
    return rough_duration(ms / 1000)


def _summed(code: str, seqs: list[int], message: str, *, is_fault: bool) -> Finding:
    found = finding(code, seqs[0], message)
    found.count = len(seqs)
    if not is_fault:
        found.severity = "note"
    return found
