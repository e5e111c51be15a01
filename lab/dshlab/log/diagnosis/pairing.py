"""Tool calls against their results, step by step, and the nesting of steps in turns."""

from typing import Any

import msgspec

from dshlab.log import events
from dshlab.log.decoding import LONE_SURROGATE
from dshlab.log.diagnosis.findings import Repeats
from dshlab.log.events import SURFACE_KINDS, Row

_STRAY = (
    "An assistant message lies outside its step, as some rewind plugins write it. Release 0.1.2 "
    "still runs turns, but its token meter throws, so compaction is broken; 0.2.1 refuses the log."
)
_UNBALANCED = (
    "A step is opened twice, closed twice or left open in a closed turn. The token meter throws "
    "on that, so compaction is broken, and release 0.2.1 refuses the log."
)
_EMPTY_ID = (
    "A tool call has no usable id, which is a bug in the model adapter. No result is missing, "
    "but the harness refuses the log."
)
_REPEATED_ID = (
    "One step announces the same call id twice, so its results cannot be told apart. The model "
    "endpoint rejects every later request, and release 0.2.1 refuses the log."
)
_ORPHAN = (
    "A tool result answers no waiting call: the call was never announced, or already has its "
    "result. The model endpoint rejects that, and release 0.2.1 refuses the log."
)
_BARE = "A message's content is a bare string where the harness requires a list of blocks."


class Call(msgspec.Struct, gc=False):
    id: str
    name: object
    message_seq: int  # Of the assistant message that announced it, in this turn and step.
    turn: int
    step: int
    call_seq: int | None = None
    late_result: Any = None  # The row.
    arguments: object = None  # Only while it waits.


class PoisonedStep(msgspec.Struct):
    calls: list[Call]  # In the order in which the model announced them.
    results_before_seq: int  # Where their results belong.
    results_time: float
    turn_end: events.TurnEnd | None = None
    later_failures: list[events.TurnEnd] = []


class Pairing:
    """Feed it the rows that are not chunks."""

    def __init__(self, repeats: Repeats) -> None:
        self.poisoned: list[PoisonedStep] = []
        self.waiting: dict[str, Call] = {}  # At the end of a log: the calls of an open tail.
        self.open_turn: events.TurnStart | None = None
        self.bare_content_seqs: list[int] = []
        self.blocks = self.calls = self.results = 0
        self._repeats = repeats
        self._step: events.StepRef | None = None
        self._dangling: dict[str, list[Call]] = {}
        self._ambiguous: set[str] = set()
        self._crashed: list[PoisonedStep] = []  # Those of the open turn.
        self._interposed: tuple[int, float] | None = None
        self._previous: Row | None = None

    def feed(self, rows: list[Row]) -> None:
        waiting, previous = self.waiting, self._previous
        row: Any
        for row in rows:
            kind = type(row)
            if kind is events.ToolCallEvent:
                self.calls += 1
                self._interposed = None
                call = waiting.get(row.data.call_id) or self._dangling_call(row.data.call_id, row)
                if call and call.call_seq is None:
                    call.call_seq = row.seq
            elif kind is events.ToolResult:
                self._answer(row)
            elif kind in SURFACE_KINDS:
                # A result must directly follow its call on the surface.
                if waiting and previous and not self._interposed and row.surface_op == "append":
                    self._interposed = row.seq, previous.time
                content = (row.data if kind is events.UserMessage else row.data.message).content
                if type(content) is str:
                    self._note_bare_content(row)
                elif kind is events.AssistantMessage:
                    self._announce(row, content)
            elif kind is events.StepStart:
                if self._step or waiting:
                    self._close_step(row, previous, is_orderly=not self._step)
                self._step = row.data
            elif kind is events.StepEnd:
                if waiting or row.data != self._step:
                    self._close_step(row, previous, is_orderly=row.data == self._step)
                self._step = None
            elif kind is events.TurnStart or kind is events.TurnEnd:
                if self._step or waiting:
                    self._close_step(row, previous, is_orderly=not self._step)
                self._turn_boundary(row)
            previous = row
        self._previous = previous

    def _announce(self, row: events.AssistantMessage, content: list[events.Block]) -> None:
        step, data = self._step, row.data
        if step is None or step.step != data.step or step.turn != data.turn:
            self._repeats.add("bad-nesting", row.seq, _STRAY)
        for block in content:
            if block.get("type") != "tool-call" or row.surface_op != "append":
                continue
            self.blocks += 1
            call_id = block.get("id")
            if type(call_id) is not str or not call_id or LONE_SURROGATE in call_id:
                self._repeats.add("empty-call-id", row.seq, _EMPTY_ID)
            elif call_id in self.waiting:
                self._repeats.add("duplicate-call-id", row.seq, _REPEATED_ID, call_id)
                self._ambiguous.add(call_id)
            else:
                self.waiting[call_id] = Call(
                    call_id, block.get("name"), row.seq, data.turn, data.step
                )

    def _answer(self, row: events.ToolResult) -> None:
        message = row.data.message
        content = message.content
        if isinstance(content, str) or (content and _wraps_bare_string(content[0])):
            self._note_bare_content(row)
        if row.surface_op != "append":
            return
        self.results += 1
        self._interposed = None
        call_id = message.source and message.source.call_id
        if not call_id or LONE_SURROGATE in call_id:
            self._repeats.add("empty-call-id", row.seq, _EMPTY_ID)
        elif self.waiting.pop(call_id, None) is None:
            if call := self._dangling_call(call_id, row):
                call.late_result = row
                self._dangling[call_id] = [c for c in self._dangling[call_id] if c is not call]
            elif call_id not in self._ambiguous:
                self._repeats.add("orphan-result", row.seq, _ORPHAN, call_id)

    def _dangling_call(
        self, call_id: str, late: events.ToolCallEvent | events.ToolResult
    ) -> Call | None:
        """The call of a closed step that a later event is for. Ids may be reused between steps."""
        candidates = self._dangling.get(call_id) or ()
        place = late.data.turn, late.data.step
        named = (c for c in candidates if (c.turn, c.step) == place)
        return next(named, candidates[-1] if candidates else None)

    def _close_step(self, closer: Row, previous: Row | None, *, is_orderly: bool) -> None:
        if not is_orderly:
            self._repeats.add("bad-nesting", closer.seq, _UNBALANCED)
        if self.waiting:
            place = self._interposed or (closer.seq, (previous or closer).time)
            step = PoisonedStep(list(self.waiting.values()), *place)
            self.poisoned.append(step)
            self._crashed.append(step)
            for call in step.calls:
                self._dangling.setdefault(call.id, []).append(call)
            self.waiting.clear()
        self._step = self._interposed = None

    def _turn_boundary(self, row: events.TurnStart | events.TurnEnd) -> None:
        if isinstance(row, events.TurnStart):
            self.open_turn = row
            self._crashed.clear()
            return
        self.open_turn = None
        for step in self._crashed:
            step.turn_end = row
        if self.poisoned and not self._crashed and row.data.reason.error:
            self.poisoned[-1].later_failures.append(row)

    def _note_bare_content(self, row: Row) -> None:
        self.bare_content_seqs.append(row.seq)
        self._repeats.add("bare-content", row.seq, _BARE)


def _wraps_bare_string(block: events.Block) -> bool:
    return type(block.get("content")) is str and block.get("type") == "tool-result"
