"""Messages that the model still sees, and that fail every request. It takes a pass of its own."""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from dshlab.diagnosis.findings import Finding, finding
from dshlab.diagnosis.rules import SURFACE_TYPES
from dshlab.log.rewriter import Event, decode_row

_REFUSED = "The model's API rejected the last turn, and some APIs refuse that."
_PROBLEMS = {
    "missing-image": "A message holds an image whose file is gone from the home's attachments. "
    "DSH cannot build a request without it, so every turn fails, often as TRANSPORT.",
    "inside-call": f"A message lies between a tool call and its result. {_REFUSED}",
    "text-after-call": f"A reply has text after a tool call. {_REFUSED}",
    "empty-result": f"A tool result is empty. {_REFUSED}",
    "empty-message": f"A message has no text. {_REFUSED}",
    "reused-call-id": f"A tool call has the id of a call in an earlier step. {_REFUSED}",
}


class MessageFault(NamedTuple):
    problem: str
    seq: int
    belongs_before_seq: int = 0  # For a message inside a call.
    image_indexes: tuple[int, ...] = ()  # Of those that are gone, among the message's images.

    def is_new(self, last_good_seq: int) -> bool:
        """Whether nothing suggests that the endpoint takes it."""
        is_later = self.seq > last_good_seq and self.problem != "reused-call-id"
        return is_later or self.problem == "missing-image"


def message_findings(faults: list[MessageFault]) -> Iterator[Finding]:
    for problem, message in _PROBLEMS.items():
        if seqs := [fault.seq for fault in faults if fault.problem == problem]:
            code = "missing-attachment" if problem == "missing-image" else "rejected-message"
            found = finding(code, min(seqs), message)
            found.count = len(seqs)
            yield found


def message_faults(
    lines: Iterable[bytes], surface: Container[int], gone_ids: Collection[str], *, is_rejected: bool
) -> list[MessageFault]:
    """Only some endpoints mind a shape, so shapes count only in a log that is being rejected."""
    shapes = _Shapes()
    gone: dict[int, set[int]] = {}
    for line in lines:
        if not (is_rejected or b'"attachmentId"' in line or b'"image/offload"' in line):
            continue
        event = decode_row(line) or {}
        # A malformed row is reported by itself.
        with suppress(AttributeError, LookupError, TypeError):
            if event["type"] == "image/offload":  # The file of such an image is never read.
                for target in event["data"]["targets"]:
                    gone.get(target["seq"], set()).difference_update(target["imageIndexes"])
            elif event["type"] == "step/end":
                shapes.end_step()
            elif event["type"] in SURFACE_TYPES:
                is_seen = event["seq"] in surface
                if is_seen and (indexes := _gone_images(event, gone_ids)):
                    gone[event["seq"]] = indexes
                if is_rejected:
                    shapes.feed(event, is_seen=is_seen)
    return shapes.found() + [
        MessageFault("missing-image", seq, image_indexes=tuple(indexes))
        for seq, indexes in gone.items()
        if indexes
    ]


def message_of(event: Event) -> Event:
    message: Event = event["data"].get("message", event["data"])
    return message


def blocks_of(event: Event) -> list[Event]:
    """A message's own list of blocks. Before v4, a result has one more block around them."""
    blocks: list[Event] = message_of(event)["content"]
    is_wrapped = blocks and blocks[0]["type"] == "tool-result"
    return blocks[0]["content"] if is_wrapped else blocks


def images_of(event: Event) -> list[Event]:
    return [block for block in blocks_of(event) if block["type"] == "image"]


def is_blank(block: Event) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _gone_images(event: Event, gone_ids: Collection[str]) -> set[int]:
    return {
        index
        for index, image in enumerate(images_of(event))
        if image["attachment"]["attachmentId"] in gone_ids and not image.get("offloaded")
    }


class _Shapes:
    def __init__(self) -> None:
        self._faults: list[MessageFault] = []
        self._last_reply_seq = -1
        self._seen_ids: set[Any] = set()
        self._awaited: set[Any] = set()
        self._inside: list[int] = []

    def found(self) -> list[MessageFault]:
        """Some endpoints number the calls of each step anew. A later reply shows such a one."""
        reuses = [fault for fault in self._faults if fault.problem == "reused-call-id"]
        if reuses and reuses[0].seq < self._last_reply_seq:
            return [fault for fault in self._faults if fault.problem != "reused-call-id"]
        return self._faults

    def end_step(self) -> None:
        self._awaited, self._inside = set(), []

    def feed(self, event: Event, *, is_seen: bool) -> None:
        kind, seq, is_appended = event["type"], event["seq"], event["surfaceOp"] == "append"
        if kind == "tool/result" and is_appended:  # If it is pruned, its place still counts.
            self._awaited.discard(message_of(event)["source"]["callId"])
            if not self._awaited:
                self._faults += [
                    MessageFault("inside-call", each, seq + 1) for each in self._inside
                ]
                self._inside = []
        if not is_seen:
            return
        if kind == "assistant/message":
            self._last_reply_seq = seq
        if self._awaited and is_appended and kind not in ("tool/result", "assistant/message"):
            self._inside.append(seq)
        self._faults += [MessageFault(each, seq) for each in self._problems(kind, blocks_of(event))]

    def _problems(self, kind: str, blocks: list[Event]) -> Iterator[str]:
        is_empty = all(is_blank(block) or block["type"] == "reasoning" for block in blocks)
        if is_empty and kind == "tool/result":
            yield "empty-result"
        # DSH does not send a reply that has no block at all.
        elif is_empty and (kind == "user/message" or (kind == "assistant/message" and blocks)):
            yield "empty-message"
        kinds = [block["type"] for block in blocks]
        if kind == "assistant/message" and "tool-call" in kinds:
            if set(kinds[kinds.index("tool-call") :]) != {"tool-call"}:
                yield "text-after-call"
            self._awaited = {block["id"] for block in blocks if block["type"] == "tool-call"}
            if self._awaited & self._seen_ids - {""}:
                yield "reused-call-id"
            self._seen_ids |= self._awaited
