"""One id for several tool calls. The later calls get new ids, and their results follow."""

from collections.abc import Container
from dataclasses import dataclass

from dshlab.diagnosis.messages import message_of
from dshlab.log.errors import EventError
from dshlab.log.formats import Format
from dshlab.log.rewriter import Event, by_rows, each_event
from dshlab.repair.cures import Cure
from dshlab.repair.cures.messages import detach_from_stream
from dshlab.repair.outcome import Change

_AMBIGUOUS = "belongs to one of several calls with the same id, and which one is a guess"


def repeated_id_cure(reply_seqs: Container[int], log_format: Format) -> Cure:
    renaming = _Renaming(reply_seqs, log_format)
    edit = each_event(renaming.edited, only=lambda line: b'"tool' in line)
    return Cure(by_rows(edit), renaming.changes)


@dataclass(slots=True, eq=False)
class _Call:
    old_id: str
    block: Event
    seq: int | None = None  # Of its `tool/call`.


class _Renaming:
    def __init__(self, reply_seqs: Container[int], log_format: Format) -> None:
        self.changes: list[Change] = []
        self._reply_seqs = reply_seqs
        self._format = log_format
        self._used_ids: set[str] = set()
        self._unanswered: list[_Call] = []  # Of the latest reply, if it is one to cure.
        self._call_of_result: dict[int, _Call] = {}  # By seq, for the prunes that repeat them.

    def edited(self, event: Event) -> Event | None:
        if event["type"] == "assistant/message":
            return self._reply(event)
        if event["type"] == "tool/call":
            return self._call(event)
        return self._result(event) if event["type"] == "tool/result" else None

    def _reply(self, event: Event) -> Event | None:
        seq = event["seq"]
        blocks = [block for block in message_of(event)["content"] if block["type"] == "tool-call"]
        if seq not in self._reply_seqs:
            self._unanswered = []
            self._used_ids.update(block["id"] for block in blocks)
            return None
        self._unanswered = [_Call(block["id"], block) for block in blocks]
        for at, block in enumerate(blocks):
            if block["id"] in self._used_ids:
                block["id"] = call_id = f"call_repaired_{seq}_{at}"
                what = f"Give the id {call_id!r} to a call that repeats an id, and to its result."
                self.changes.append(Change("rename-call", seq, what, call_id))
            self._used_ids.add(block["id"])
        detach_from_stream(event, self._format)
        return event

    def _call(self, event: Event) -> Event | None:
        """Calls that agree in all of these ask for the same, so their order may decide."""
        data = event["data"]
        for call in self._unanswered:
            is_same = all(call.block.get(key) == data.get(key) for key in ("name", "arguments"))
            if is_same and call.seq is None and call.old_id == data["callId"]:
                call.seq, data["callId"] = event["seq"], call.block["id"]
                return event
        return None

    def _result(self, event: Event) -> Event | None:
        message, place = message_of(event), event["surfaceOp"]
        if isinstance(place, dict):
            call = self._call_of_result.get(place[self._format.replace_keys[0]])
        else:
            call = self._answered(event, message["source"]["callId"])
        if not call:
            return None
        self._call_of_result[event["seq"]] = call
        holder = message["content"][0] if self._format.tool_result_blocks else message
        message["source"]["callId"] = holder["toolCallId"] = new_id = call.block["id"]
        if "id" in message:  # That of a result which the harness made up must name its call.
            named = "-tool-result-{}-".format
            message["id"] = message["id"].replace(named(call.old_id), named(new_id))
        return event

    def _answered(self, result: Event, call_id: str) -> _Call | None:
        alike = [call for call in self._unanswered if call.old_id == call_id]
        cited = result.get("sourceEventSeqs")
        calls = [call for call in alike if cited in ([call.seq], [[call.seq] * 2])] or alike
        if len(calls) > 1:
            raise EventError(result["seq"], _AMBIGUOUS)
        for call in calls:
            self._unanswered.remove(call)
            return call
        return None
