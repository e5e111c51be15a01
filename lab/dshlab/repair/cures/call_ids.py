"""Tool calls that a model adapter left without an id."""

from collections.abc import Iterator
from typing import Any

from dshlab.log.errors import EventError
from dshlab.log.rewriter import Event, by_rows, decode_row
from dshlab.log.text import LogText
from dshlab.repair.cures import Cure
from dshlab.repair.outcome import Change
from dshlab.repair.renumbering import field_of, first_seq

_STEP_BOUNDARIES = frozenset({"step/start", "step/end", "turn/start", "turn/end"})
_UNNAMED = "unnamed"  # The same adapters lose the tool's name, and migration refuses an empty one.
_AMBIGUOUS = "belongs to one of several calls without an id, and which one is a guess"


def call_id_cure(log: LogText) -> Cure:
    naming = _Naming(log.header.format.replace_keys[0])
    return Cure(by_rows(naming.edit), naming.changes)


class _Naming:
    def __init__(self, start_key: str) -> None:
        self.changes: list[Change] = []
        self._start_key = start_key
        self._result_ids: dict[int, str] = {}  # By seq, for the prunes that repeat them.
        self._unstarted: list[Event] = []  # The blocks that were given an id, in this step.
        self._unanswered: dict[str, int | None] = {}  # Their ids, with the seq of their call.

    def edit(self, lines: Iterator[bytes]) -> Iterator[Event]:
        step: list[Event] = []  # Held back, as chunks come before the reply that names their call.
        for line in lines:
            step.append(decode_row(line) or {})
            if step[-1]["type"] in _STEP_BOUNDARIES:
                yield from self._named(step)
                step = []
        yield from self._named(step)

    def _named(self, step: list[Event]) -> list[Event]:
        chunks: list[Event] = []
        self._unstarted, self._unanswered = [], {}
        for event in step:
            kind, data, seq = event["type"], field_of(event, "data"), first_seq(event)
            if kind == "tool-call-chunks":
                chunks.append(data)
            elif kind == "assistant/chunk":
                chunks.append(data["chunk"])
            elif kind in ("assistant/message", "assistant/attempt"):
                chunks += [record.get("chunk", record) for record in data.get("stream", ())]
                content = field_of(field_of(data, "message", data), "content")
                blocks = [b for b in content or () if field_of(b, "type") == "tool-call"]
                self._name_blocks(blocks, seq)
                self._name_chunks(chunks, blocks, seq)
                chunks = []
            elif kind == "tool/call":
                self._name_call(data, seq)
            elif kind == "tool/result" and "message" in data:
                self._name_result(event)
        if step:
            self._name_chunks(chunks, [], seq)
        return step

    def _name_tool(self, call: Event, seq: int) -> None:
        if _is_empty(call.get("name")):
            call["name"] = _UNNAMED
            what = f"Give the name {_UNNAMED!r} to the tool of a call that names none."
            self.changes.append(Change("add-tool-name", seq, what))

    def _name_blocks(self, blocks: list[Event], seq: int) -> None:
        for at, block in enumerate(blocks):
            self._name_tool(block, seq)
            if _is_empty(block.get("id")):
                block["id"] = call_id = f"call_repaired_{seq}_{at}"
                self._unstarted.append(block)
                self._unanswered[call_id] = None
                what = f"Give a tool call and its result the id {call_id!r}."
                self.changes.append(Change("add-call-id", seq, what, call_id))

    def _name_chunks(self, chunks: list[Event], blocks: list[Event], seq: int) -> None:
        """The calls of the last attempt are the reply's, in the order of their indexes."""
        finishes = [at + 1 for at, chunk in enumerate(chunks[:-1]) if chunk.get("type") == "finish"]
        holders = [(at, c.get("index", 0), h) for at, c in enumerate(chunks) if (h := _call_in(c))]
        indexes = sorted({index for at, index, _ in holders if at >= max(finishes, default=0)})
        by_index = dict(zip(indexes, blocks, strict=False))
        for _, index, holder in holders:
            if holder.get("type") == "tool-call":
                holder["name"] = holder.get("name") or _UNNAMED
            elif holder.get("name") == "":
                del holder["name"]
            if _is_empty(holder.get("id")):
                holder["id"] = by_index.get(index, {"id": f"call_repaired_{seq}_{index}"})["id"]
                if holder["id"] not in self._unanswered:
                    what = "Give a streamed piece of a tool call the id of that call."
                    self.changes.append(Change("add-chunk-id", seq, what))

    def _name_call(self, data: Event, seq: int) -> None:
        self._name_tool(data, seq)
        if _is_empty(data.get("callId")):
            wanted = data["name"], data.get("arguments")
            alike = [b for b in self._unstarted if (b["name"], b.get("arguments")) == wanted]
            if len(alike) != 1:
                raise EventError(seq, _AMBIGUOUS)
            self._unstarted.remove(alike[0])
            data["callId"] = alike[0]["id"]
            self._unanswered[data["callId"]] = seq

    def _name_result(self, event: Event) -> None:
        message, seq = event["data"]["message"], event["seq"]
        source = message.setdefault("source", {"kind": "tool"})
        wrappers = [b for b in message["content"] if field_of(b, "type") == "tool-result"]
        holder = wrappers[0] if wrappers else message
        ids = [
            each for each in (source.get("callId"), holder.get("toolCallId")) if not _is_empty(each)
        ]
        if len(ids) == 2:
            return
        if ids:
            self.changes.append(Change("add-result-id", seq, "Give a result the id of its call."))
        elif isinstance(event["surfaceOp"], dict):
            ids = [self._result_ids[event["surfaceOp"][self._start_key]]]
        else:
            cited = event.get("sourceEventSeqs")
            ids = [name for name, call in self._unanswered.items() if cited == [call]]
            ids = ids or list(self._unanswered)
            if len(ids) != 1:
                raise EventError(seq, _AMBIGUOUS)
            del self._unanswered[ids[0]]
        source["callId"] = holder["toolCallId"] = self._result_ids[seq] = ids[0]


def _call_in(chunk: Event) -> Event | None:
    """The part of a chunk that carries a call's id."""
    if chunk.get("type") == "tool-call-delta" or "args" in chunk:
        return chunk
    return chunk["block"] if field_of(chunk.get("block"), "type") == "tool-call" else None


def _is_empty(name: Any) -> bool:
    return not (isinstance(name, str) and name)
