"""Where the time of each turn went."""

from collections.abc import Callable
from typing import Any

import msgspec

from dshlab.log import events
from dshlab.log.chunks import stream_extent
from dshlab.log.decoding import JSON_ERRORS
from dshlab.log.events import CHUNK_KINDS, Row
from dshlab.log.steps import PHASES, Phase, Step, ToolRun
from dshlab.log.turns import Turn

# These tools do nothing but wait for the user's answer.
QUESTION_TOOLS = ("ask_user_question", "exit_plan_mode")
# What DSH writes for a turn whose process is gone. They copy the time of the last real event.
_CLOSING_REASONS = ("interrupted", "forked")
_CLOSING_ERRORS = ("TOOL_OUTCOME_UNKNOWN", "TOOL_NOT_STARTED")
# Where pauses overlap, the earliest of these gets the time.
_PAUSES: tuple[Phase, ...] = ("approval", "compaction", "retry")


class _Split(msgspec.Struct, gc=False):
    """What is known of one turn."""

    number: int
    phases_ms: dict[str, float]
    steps_before: int
    tools_before: int
    cut_phase: Phase | None = None


class PhaseTracer:
    """Feed it a log's batches, then call `fill_in`.

    Each gap between two boundaries goes to one phase, so the phases add up. A gap in which the
    clock stepped backwards counts as 0.
    """

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._splits: dict[int, _Split] = {}  # By the seq of `turn/start`.
        self._steps: list[Step] = []
        self._tools: list[ToolRun] = []
        self._turn: _Split | None = None
        self._step: Step | None = None  # The turn's latest.
        self._spent_ms: dict[str, float] = {}  # Since that step, or else the turn, began.
        self._phase: Phase = "prestep"
        self._pauses: set[tuple[Phase, str]] = set()  # Each with the id of what began it.
        self._pause: Phase | None = None
        self._calls: list[tuple[object, ToolRun, float]] = []  # Open: id, run, `_busy_ms` then.
        self._busy_ms: float = 0  # A clock that stops while the user is awaited.
        self._boundary_ms = 0
        self._unfinished_phase: Phase | None = None  # Of a step that a closer may have ended.
        self._previous: Any = None  # The last row of the batch before.
        self._first_chunk_seq: int | None = None  # Of the chunks that are being read.
        self._route = _Route()
        self._compacted = False

    def feed(self, rows: list[Row]) -> None:
        handlers, previous, first_chunk_seq = _HANDLERS, self._previous, self._first_chunk_seq
        row: Any
        for row in rows:
            kind = type(row)
            if kind in CHUNK_KINDS:
                if first_chunk_seq is None:
                    first_chunk_seq = row.seq
                    if self._step and self._phase == "first_token":
                        self._enter("streaming", row.time)
            else:
                if first_chunk_seq is not None:
                    self._count_streamed(row.seq - first_chunk_seq)
                    first_chunk_seq = None
                if kind in handlers:
                    if self._turn:
                        handlers[kind](self, row)
                elif kind is events.TurnStart:
                    self._cut_after(previous)
                    self._start_turn(row)
                elif kind is events.EndSeed:
                    self._cut_after(previous)
                elif kind is events.RequestHeader:
                    self._route = _details(row.data.header).config
                elif kind is events.CompactionSummary:
                    self._compacted = True
            previous = row
        self._previous, self._first_chunk_seq = previous, first_chunk_seq

    def fill_in(self, turns: list[Turn]) -> tuple[list[Step], list[ToolRun]]:
        """Gives the session's own turns their phases, and returns their steps and tool calls."""
        if self._first_chunk_seq is not None:
            self._count_streamed(events.next_seq(self._previous) - self._first_chunk_seq)
        self._cut_after(self._previous)
        splits = [self._splits[turn.seq] for turn in turns]
        for turn, split in zip(turns, splits, strict=True):
            turn.is_cut, turn.cut_phase = split.cut_phase is not None, split.cut_phase
            if split.cut_phase == "prestep" and turn.lower_bound_ms is None:
                continue  # Nothing shows that it waited at all.
            if split.cut_phase and not split.phases_ms[split.cut_phase]:
                del split.phases_ms[split.cut_phase]
            if (total_ms := sum(split.phases_ms.values())) or not turn.is_cut:
                turn.total_ms, turn.phases_ms = total_ms, split.phases_ms
        if not splits:
            return [], []
        return self._steps[splits[0].steps_before :], self._tools[splits[0].tools_before :]

    def _advance(self, time_ms: int) -> None:
        gap_ms = time_ms - self._boundary_ms
        self._boundary_ms = time_ms
        if gap_ms > 0:
            phase, spent_ms = self._pause or self._phase, self._spent_ms
            spent_ms[phase] = spent_ms.get(phase, 0) + gap_ms
            if phase != "approval":
                self._busy_ms += gap_ms

    def _enter(self, phase: Phase, time_ms: int) -> None:
        if time_ms != self._boundary_ms:
            self._advance(time_ms)
        self._phase = phase
        if phase not in self._spent_ms:
            self._spent_ms[phase] = 0

    def _start_turn(self, row: Any) -> None:
        split = _Split(row.data.turn, dict.fromkeys(PHASES, 0), len(self._steps), len(self._tools))
        self._turn = self._splits[row.seq] = split
        self._phase, self._boundary_ms, self._unfinished_phase = "prestep", row.time, None

    def _end_turn(self, row: events.TurnEnd) -> None:
        if row.data.reason.kind in _CLOSING_REASONS:
            self._cut_after(row)
        else:
            self._advance(row.time)
            self._book_step()
            self._turn = None

    def _cut_after(self, last_row: Row) -> None:
        if not (turn := self._turn):
            return
        time_ms = last_row.time
        if isinstance(last_row, events.PackedRun):
            time_ms += sum(last_row.data.dt)
        if self._unfinished_phase and time_ms == self._boundary_ms:
            turn.cut_phase = self._unfinished_phase
            del self._spent_ms["between_steps"]
        else:
            turn.cut_phase = self._pause or self._phase
            self._advance(time_ms)
        if not self._spent_ms.get(turn.cut_phase):
            self._spent_ms.pop(turn.cut_phase, None)
        if self._step:
            self._step.is_cut = True
        self._book_step()
        self._turn = None

    def _start_step(self, row: events.StepStart) -> None:
        assert self._turn
        self._advance(row.time)
        self._book_step()
        self._step = Step(self._session_id, self._turn.number, row.data.step, row.seq, row.time)
        self._steps.append(self._step)
        self._phase, self._unfinished_phase = "first_token", None
        self._spent_ms["first_token"] = 0

    def _end_step(self, row: events.StepEnd) -> None:
        is_unfinished = self._phase != "tools" or self._calls
        self._unfinished_phase = (self._pause or self._phase) if is_unfinished else None
        self._enter("between_steps", row.time)
        if self._calls or self._pause:
            self._drop_what_is_open()

    def _book_step(self) -> None:
        assert self._turn
        spent_ms, phases_ms = self._spent_ms, self._turn.phases_ms
        for phase, ms in spent_ms.items():
            phases_ms[phase] += ms
        if step := self._step:
            step.first_token_ms = spent_ms.get("first_token")
            step.streaming_ms = spent_ms.get("streaming")
            step.tools_ms = spent_ms.get("tools")
            step.between_ms = spent_ms.get("between_steps")
            step.approval_ms = spent_ms.get("approval", 0)
            step.retry_ms = spent_ms.get("retry", 0)
            step.compaction_ms = spent_ms.get("compaction", 0)
            step.provider, step.model = self._route.provider, self._route.model
        self._step, self._spent_ms = None, {}
        if self._calls or self._pause:
            self._drop_what_is_open()

    def _drop_what_is_open(self) -> None:
        for _, run, since_ms in self._calls:
            run.ms = self._busy_ms - since_ms or None
        self._calls, self._pauses, self._pause = [], set(), None

    def _read_stream(self, stream: msgspec.Raw, until_ms: int) -> None:
        """From v2, chunks are written after the fact, so their time may lie outside the gap."""
        if not (step := self._step) or not (extent := stream_extent(stream)):
            return
        first_ms, count = extent
        if self._phase == "first_token":
            if not self._boundary_ms <= first_ms <= until_ms:
                first_ms = min(max(first_ms, self._boundary_ms), until_ms)
            self._enter("streaming", first_ms)
        step.streamed_events = (step.streamed_events or 0) + count

    def _count_streamed(self, count: int) -> None:
        if step := self._step:
            step.streamed_events = (step.streamed_events or 0) + count

    def _fail_attempt(self, row: events.OtherEvent) -> None:
        self._read_stream(_details(row.data).stream, row.time)

    def _reply(self, row: events.AssistantMessage) -> None:
        if not (step := self._step) or row.surface_op != "append":
            return
        data = row.data
        self._read_stream(data.stream, row.time)
        self._enter("tools", row.time)
        if usage := data.usage:
            step.input_tokens = usage.input_tokens + (usage.cache_write_tokens or 0)
            step.cache_read_tokens = usage.cache_read_tokens
            step.output_tokens = usage.output_tokens
        step.after_compaction, self._compacted = self._compacted, False

    def _call_tool(self, row: events.ToolCallEvent) -> None:
        if not (step := self._step):
            return
        if row.time != self._boundary_ms:
            self._advance(row.time)
        call_id, name = row.data.call_id, row.data.name
        run = ToolRun(self._session_id, step.turn, step.step, name, row.time)
        step.tool_calls += 1
        self._tools.append(run)
        self._calls.append((call_id, run, self._busy_ms))
        if name in QUESTION_TOOLS:
            self._set_pause("approval", call_id, row.time, is_on=True)

    def _answer_tool(self, row: events.ToolResult) -> None:
        error = row.data.error
        if row.surface_op != "append" or (len(error) and _details(error).code in _CLOSING_ERRORS):
            return
        answered_id = row.data.message.source.call_id
        for at, (call_id, run, since_ms) in enumerate(self._calls):
            if call_id == answered_id:
                self._advance(row.time)
                run.ms, run.ended = self._busy_ms - since_ms, True
                del self._calls[at]
                if run.name in QUESTION_TOOLS:
                    self._set_pause("approval", call_id, row.time, is_on=False)
                return

    def _dispatch(self, row: events.OtherEvent) -> None:
        """A tool that the model's program calls."""
        data = _details(row.data)
        if data.name in QUESTION_TOOLS:
            is_on = row.type.endswith("-start")
            self._set_pause("approval", data.sub_call_id, row.time, is_on=is_on)

    def _approve(self, row: events.OtherEvent) -> None:
        is_on = row.type == "approval/asked"
        self._set_pause("approval", _details(row.data).id, row.time, is_on=is_on)

    def _retry(self, row: Row) -> None:
        self._set_pause("retry", None, row.time, is_on=row.type == "llm/retry")
        self._ask_again(row)

    def _compact(self, row: Row) -> None:
        self._set_pause("compaction", None, row.time, is_on=type(row) is events.CompactionStart)
        self._ask_again(row)

    def _ask_again(self, row: Row) -> None:
        """What had been streamed was an attempt that failed."""
        if self._phase == "streaming":
            self._enter("first_token", row.time)

    def _set_pause(self, pause: Phase, key: object, time_ms: int, *, is_on: bool) -> None:
        self._advance(time_ms)
        self._unfinished_phase = None
        if is_on:
            self._pauses.add((pause, str(key)))
        else:
            self._pauses.discard((pause, str(key)))
        self._pause = min((each for each, _ in self._pauses), key=_PAUSES.index, default=None)


def trace_step(rows: list[Row], seq: int) -> tuple[Step, list[ToolRun], Phase | None] | None:
    """The step that starts at `seq`, its calls, and the phase in which it was cut, if it was.

    `rows` reach to whatever follows the step. None if its start is not among them.
    """
    start = next((row for row in rows if row.seq == seq), None)
    if not isinstance(start, events.StepStart):
        return None
    tracer = PhaseTracer("")
    tracer.feed([events.TurnStart(seq, start.time, start.data), *rows])
    tracer.fill_in([])
    step = tracer._steps[0]
    return step, tracer._tools, tracer._splits[seq].cut_phase if step.is_cut else None


class _Route(msgspec.Struct, frozen=True):
    provider: str | None = None
    model: str | None = None


class _Details(events.Fields):
    """What is needed from the fields that the reader leaves raw."""

    id: object = None
    name: object = None
    code: object = None
    sub_call_id: object = None
    stream: msgspec.Raw = events.ABSENT
    config: _Route = _Route()


_decode_details = msgspec.json.Decoder(_Details).decode


def _details(raw: msgspec.Raw) -> _Details:
    try:
        return _decode_details(raw)
    except JSON_ERRORS:
        return _Details()


_HANDLER_OF_TYPE: dict[str, Callable[[PhaseTracer, Any], None]] = {
    "turn/end": PhaseTracer._end_turn,
    "step/start": PhaseTracer._start_step,
    "step/end": PhaseTracer._end_step,
    "assistant/attempt": PhaseTracer._fail_attempt,
    "assistant/message": PhaseTracer._reply,
    "tool/call": PhaseTracer._call_tool,
    "tool/result": PhaseTracer._answer_tool,
    "tool/code-dispatch-start": PhaseTracer._dispatch,
    "tool/code-dispatch": PhaseTracer._dispatch,
    "tool/ptc-dispatch-start": PhaseTracer._dispatch,
    "tool/ptc-dispatch": PhaseTracer._dispatch,
    "approval/asked": PhaseTracer._approve,
    "approval/decided": PhaseTracer._approve,
    "llm/retry": PhaseTracer._retry,
    "llm/retry-started": PhaseTracer._retry,
    "compaction/start": PhaseTracer._compact,
    "compaction/end": PhaseTracer._compact,
    "compaction/prune": PhaseTracer._ask_again,
}
_HANDLERS = {events.kind_of(name): handler for name, handler in _HANDLER_OF_TYPE.items()}
