"""Triage of a poisoned step. Stored error messages can quote the conversation: never print them."""

from collections.abc import Container

from dshlab.diagnosis.calls import AnnouncedCall, PoisonedStep
from dshlab.diagnosis.findings import (
    DanglingCall,
    Finding,
    Triage,
    finding,
    quoted,
    safe_error_code,
)
from dshlab.log.events import TurnError
from dshlab.text import first_few

SCHEDULER_SIGNATURE = "reading 'prepare'"
_SCHEDULER = (
    "The turn crashed with `reading 'prepare'`: the agent loop could not find the tool scheduler. "
    "That happens when two copies of @deepseek-ai/dsh-tools are loaded. Remove the second copy, "
    "or the next tool call will crash the same way."
)
_EFFECT = (
    "A missing result does not mean a missing effect. Check what a started call did before you "
    "run it again."
)
_MAX_LISTED_TURNS = 8


def poison_finding(step: PoisonedStep, surface: Container[int] | None) -> Finding:
    """`surface` holds the seqs that the model sees at the end of the log, if they are known."""
    first = step.calls[0]
    calls = [_classified(call) for call in step.calls]
    compacted_away = surface is not None and first.message_seq not in surface
    rejected = [end.data.turn for end in step.later_failures if is_rejection(end.data.reason.error)]
    error = step.turn_end.data.reason.error if step.turn_end else None
    if is_rejection(error) and step.turn_end:  # The turn went on to a step that was rejected.
        error, rejected = None, [step.turn_end.data.turn, *rejected]
    is_scheduler = error is not None and SCHEDULER_SIGNATURE in error.message
    code = safe_error_code(error and error.code)
    crash = "The log shows no crash: the step ended as if every call had its result."
    if error:
        crash = _SCHEDULER if is_scheduler else f"The turn ended in an error ({code or 'no code'})."

    consequence = (
        "A compaction has since hidden the step from the model."
        if compacted_away
        else "DSH never adds the results later, so the model's API rejects every later turn."
    )
    amount = "1 tool call" if len(calls) == 1 else f"{len(calls):,} tool calls"
    found = finding(
        "dangling-tool-call",
        first.message_seq,
        f"Poisoned: step {first.step} of turn {first.turn} ended with no result for {amount}. "
        f"{consequence}",
        *(call.call_id for call in calls),
    )
    found.triage = Triage(
        turn=first.turn,
        step=first.step,
        crash="scheduler-symbol" if is_scheduler else "error" if error else "none",
        crash_seq=step.turn_end.seq if error and step.turn_end else None,
        crash_code=code,
        calls=calls,
        compacted_away=compacted_away,
        rejected_turns=rejected,
        explanation=[crash, _describe_calls(calls), _describe_rejections(rejected)],
    )
    return found


def is_rejection(error: TurnError | None) -> bool:
    """By the endpoint with HTTP 400, or by the harness's own check before it sends."""
    return error is not None and (error.code == "INVALID_REQUEST" or error.status == 400)


def _classified(call: AnnouncedCall) -> DanglingCall:
    return DanglingCall(
        call_id=call.id,
        tool=call.name if isinstance(call.name, str) else "",
        state="never-started" if call.call_seq is None else "outcome-unknown",
        call_seq=call.call_seq,
        late_result_seq=call.late_result.seq if call.late_result else None,
    )


def _describe_calls(calls: list[DanglingCall]) -> str:
    sentences = []
    for call in calls:
        state = "never started"
        if call.call_seq is not None:
            state = f"started at seq {call.call_seq}, outcome unknown"
        if call.late_result_seq is not None:
            state += f"; a result at seq {call.late_result_seq} came after the step, too late"
        sentences.append(f"{quoted(call.call_id)} to {quoted(call.tool)}: {state}.")
    return " ".join([*sentences, _EFFECT])


def _describe_rejections(turns: list[int]) -> str:
    if not turns:
        return "No later turn has been rejected yet."
    listed = first_few(map(str, turns), _MAX_LISTED_TURNS)
    return (
        f"Turn{'s' * (len(turns) > 1)} {listed} failed with INVALID_REQUEST. "
        "Retrying, restarting, upgrading or compacting will not help."
    )
