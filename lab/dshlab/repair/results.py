"""The events that answer a dangling call, and where they go."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dshlab.diagnosis.calls import NOT_STARTED_TEXT, AnnouncedCall, PoisonedStep
from dshlab.log.formats import Format
from dshlab.log.rewriter import Event
from dshlab.repair.renumbering import field_of, renumber_event
from dshlab.repair.seq_map import Placement, SeqMap


class _Outcome(NamedTuple):
    name: str
    code: str
    text: str


# Protocol constants: migration and v4 loading compare the second text letter by letter.
OUTCOME_UNKNOWN = _Outcome(
    "ToolOutcomeUnknownError",
    "TOOL_OUTCOME_UNKNOWN",
    "The tool call was interrupted after it was recorded, but no result was durably recorded. "
    "Its outcome is unknown. Decide whether to retry from the tool semantics: retry only if the "
    "operation is read-only or idempotent; if it may have side effects, first verify external "
    "state or ask the user. Do not retry blindly.",
)
NOT_STARTED = _Outcome(
    "ToolNotStartedError",
    "TOOL_NOT_STARTED",
    NOT_STARTED_TEXT,
)


class MissingResult:
    """One call's result: a new one, or one that a repair by hand stored after the step.

    `lines` holds the rows at `seqs_to_read(step)`.
    """

    def __init__(self, step: PoisonedStep, call: AnnouncedCall, lines: Mapping[int, bytes]) -> None:
        self.call, self.step, self._lines = call, step, lines
        self.late = json.loads(lines[call.late_result.seq]) if call.late_result else None
        late_code = field_of(field_of(field_of(self.late, "data"), "error"), "code")
        # Validators accept any other result only for a call that has its `tool/call`.
        self.adds_call = call.call_seq is None and bool(self.late) and late_code != NOT_STARTED.code
        self.moves_call = call.call_seq is not None and call.call_seq >= step.results_before_seq
        self.is_reworded = False  # Known once `events` has run.

    def placements(self) -> Iterator[Placement]:
        before_seq, late = self.step.results_before_seq, self.call.late_result
        if self.adds_call or self.moves_call:
            yield Placement(before_seq, self.call.call_seq)
        yield Placement(before_seq, late.seq if late else None)

    def events(self, seqs: Iterator[int], seq_map: SeqMap, log_format: Format) -> Iterator[Event]:
        """One for each placement, numbered from `seqs`."""
        call = self.call
        call_seq = None if call.call_seq is None else seq_map.new_seq(call.call_seq)
        if self.adds_call or self.moves_call:
            call_seq = next(seqs)
            yield self._in_step(self._call_event(), call_seq)
        seq = next(seqs)
        result = self._canonical_result(seq, call_seq, log_format)
        if self.late:
            late = renumber_event(self.late, seq_map.new_seq, log_format.version)
            late.pop("sourceEventSeqs", None)
            if call_seq is None:
                exact = late["data"] | _reworded(late["data"], result["data"])
                self.is_reworded = exact != late["data"]
                late["data"] = exact
            result = late
        if call_seq is not None:
            result["sourceEventSeqs"] = [call_seq]
        yield self._in_step(result, seq)

    def _in_step(self, event: Event, seq: int) -> Event:
        event["seq"] = seq
        event["data"] |= {"turn": self.call.turn, "step": self.call.step}
        return event

    def _new_event(self, event_type: str, seq: int, **data: object) -> Event:
        place = {"turn": 0, "step": 0}  # Set by `_in_step`; named here to come first in the row.
        time = self.step.results_time
        return {"type": event_type, "seq": seq, "time": time, "data": place | data}

    def _call_event(self) -> Event:
        call = self.call
        if call.call_seq is not None:
            return dict(json.loads(self._lines[call.call_seq]))
        data = json.loads(self._lines[call.message_seq])["data"]
        block = next(b for b in data.get("message", data)["content"] if b.get("id") == call.id)
        fields = {"name": block.get("name"), "arguments": block.get("arguments")}
        return self._new_event("tool/call", 0, callId=call.id, **fields)

    def _canonical_result(self, seq: int, call_seq: int | None, log_format: Format) -> Event:
        outcome = NOT_STARTED if call_seq is None else OUTCOME_UNKNOWN
        call_id = self.call.id
        body = {"toolCallId": call_id, "isError": True, "content": [_text(outcome.text)]}
        message = {
            "id": f"interrupted-tool-result-{call_id}-{seq}",
            "source": {"kind": "tool", "callId": call_id},
            **(
                {"role": "user", "content": [{"type": "tool-result", **body}]}
                if log_format.tool_result_blocks
                else {"role": "tool", **body}
            ),
        }
        error = {"name": outcome.name, "code": outcome.code}
        event = self._new_event("tool/result", seq, message=message, error=error)
        return event | {"surfaceOp": "append"}


def seqs_to_read(step: PoisonedStep) -> Iterator[int]:
    """The rows that its answers are made from."""
    for call in step.calls:
        if call.call_seq is not None and call.call_seq >= step.results_before_seq:
            yield call.call_seq
        if call.late_result:
            yield from (call.late_result.seq, call.message_seq)


def wrap_bare_content(event: Event, log_format: Format) -> None:
    """Put a message's bare string into the blocks that the harness expects."""
    message = event["data"].get("message", event["data"])
    needs_wrapper = event["type"] == "tool/result" and log_format.tool_result_blocks
    if needs_wrapper and "source" in message and isinstance(message["content"], str):
        call_id = field_of(message["source"], "callId")
        block = {"type": "tool-result", "toolCallId": call_id, "content": message["content"]}
        message["content"] = [block | ({"isError": True} if "error" in event["data"] else {})]
    if not isinstance(message["content"], str):
        message = message["content"][0]
    if isinstance(message["content"], str):
        message["content"] = [_text(message["content"])]


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _reworded(late: dict[str, Any], canonical: dict[str, Any]) -> dict[str, Any]:
    """A not-started result has one valid form, in which only the id's number is free."""
    prefix, _, suffix = str(field_of(late.get("message"), "id")).rpartition("-")
    message = canonical["message"]
    if prefix == message["id"].rpartition("-")[0] and suffix.isascii() and suffix.isdigit():
        message["id"] = late["message"]["id"]
    return {"message": message, "error": canonical["error"]}
