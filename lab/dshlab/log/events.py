"""Rows as typed structs. Only the fields that the lab reads are decoded; `Raw` ones on demand.

A field with a default is one that some release opens a log without.
"""

from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Raw, field

Block = dict[str, Any]
EpochMs = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]  # A safe integer of JavaScript.
ABSENT = Raw()
OVERFLOW_CODE = "CONTEXT_WINDOW_EXCEEDED"  # Of the error that ends a turn.


class Fields(msgspec.Struct, gc=False, rename="camel"):
    pass


class Row(Fields, tag_field="type"):
    type: ClassVar[str]
    seq: int
    time: EpochMs


class TurnRef(Fields, kw_only=True):
    turn: int = 0  # Turns and steps count from 1, so 0 is unknown.


class StepRef(TurnRef, kw_only=True):
    step: int = 0


class TurnStart(Row, tag="turn/start"):
    data: TurnRef = field(default_factory=TurnRef)


class TurnError(Fields):
    message: str = ""
    code: str | None = None
    status: int | None = None


class Reason(Fields):
    kind: str = "unknown"
    error: TurnError | None = None


class TurnEndData(TurnRef):
    reason: Reason = field(default_factory=Reason)


class TurnEnd(Row, tag="turn/end"):
    data: TurnEndData = field(default_factory=TurnEndData)


class StepStart(Row, tag="step/start"):
    data: StepRef = field(default_factory=StepRef)


class StepEnd(Row, tag="step/end"):
    data: StepRef = field(default_factory=StepRef)


class Replace(Fields):
    start: int | None = None
    end: int | None = None
    start_seq: int | None = None
    end_seq: int | None = None


class SurfaceEvent(Row):
    surface_op: Literal["append"] | Replace


class Message(Fields):
    content: list[Block] | str  # A bare string is a plugin's mistake, which `scan` reports.


class UserMessage(SurfaceEvent, tag="user/message"):
    data: Message


class MessageData(Fields):
    message: Message


class SystemMessage(SurfaceEvent, tag="system/message"):
    data: MessageData


class DeveloperMessage(SurfaceEvent, tag="developer/message"):
    data: MessageData


class Usage(Fields):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


class AssistantData(StepRef):
    message: Message
    usage: Usage | None = None
    stream: Raw = ABSENT


class AssistantMessage(SurfaceEvent, tag="assistant/message"):
    data: AssistantData
    source_event_seqs: Raw = ABSENT


class CallRef(Fields):
    call_id: object = None
    name: str = ""


class ToolCallEvent(Row, tag="tool/call"):
    data: CallRef = field(default_factory=CallRef)


class ResultMessage(Message):
    source: CallRef = field(default_factory=CallRef)


class ToolResultData(Fields):
    message: ResultMessage
    error: Raw = ABSENT


class ToolResult(SurfaceEvent, tag="tool/result"):
    data: ToolResultData


class RequestHeaderData(Fields):
    header: Raw


class RequestHeader(Row, tag="request/header"):
    data: RequestHeaderData


class CompactionStart(Row, tag="compaction/start"):
    data: Raw = ABSENT


class CompactionSummary(Row, tag="compaction/summary"):
    data: Raw = ABSENT


class CompactionEnd(Row, tag="compaction/end"):
    data: Raw = ABSENT


class EndSeedData(Fields):
    inherited: bool = False


class EndSeed(Row, tag="session/end-seed"):
    data: EndSeedData = field(default_factory=EndSeedData)


class ChunkData(StepRef):
    chunk: Raw = ABSENT


class Chunk(Row, tag="assistant/chunk"):
    data: ChunkData


class RunData(StepRef):
    index: int
    dt: list[int]
    texts: Raw = ABSENT
    args: Raw = ABSENT
    id: str | None = None
    name: str | None = None


class PackedRun(Row):
    """One row for `len(data.dt) + 1` consecutive `assistant/chunk` events."""

    seq: int = field(name="seq0")
    time: EpochMs = field(name="time0")
    data: RunData


class TextRun(PackedRun, tag="text-chunks"):
    pass


class ReasoningRun(PackedRun, tag="reasoning-chunks"):
    pass


class ToolCallRun(PackedRun, tag="tool-call-chunks"):
    pass


class OtherEvent(Row):
    """Any other type, the harness's or a plugin's."""

    data: Raw = ABSENT
    ignorable: bool = False


Kinds = frozenset[type[Row]]
RUN_KINDS: Kinds = frozenset({TextRun, ReasoningRun, ToolCallRun})
CHUNK_KINDS: Kinds = RUN_KINDS | {Chunk}
SURFACE_KINDS: Kinds = frozenset(
    {UserMessage, SystemMessage, DeveloperMessage, AssistantMessage, ToolResult}
)
_FLOW_KINDS: Kinds = frozenset(
    {TurnStart, TurnEnd, StepStart, StepEnd, ToolCallEvent, RequestHeader, EndSeed}
)
_COMPACTION_KINDS: Kinds = frozenset({CompactionStart, CompactionSummary, CompactionEnd})
TYPED_KINDS = {
    str(kind.__struct_config__.tag): kind
    for kind in CHUNK_KINDS | SURFACE_KINDS | _FLOW_KINDS | _COMPACTION_KINDS
}
for _tag, _kind in TYPED_KINDS.items():
    _kind.type = _tag


def next_seq(row: Row) -> int:
    """The seq after the row's last event."""
    return row.seq + 1 + (len(row.data.dt) if isinstance(row, PackedRun) else 0)


@lru_cache(maxsize=1024)
def kind_of(event_type: str) -> type[Row]:
    return TYPED_KINDS.get(event_type) or msgspec.defstruct(  # type: ignore[return-value]
        "OtherEvent", [], bases=(OtherEvent,), tag=event_type, namespace={"type": event_type}
    )
