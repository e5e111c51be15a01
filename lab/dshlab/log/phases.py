"""Where the time of each turn went."""

from collections.abc import Callable
from typing import Any

import msgspec

from dshlab.log import events
from dshlab.log.chunks import stream_extent
from dshlab.log.decoding import JSON_ERRORS, decode_raw
from dshlab.log.events import CHUNK_KINDS, Row
from dshlab.log.steps import PHASES, Phase, Step, ToolRun
from dshlab.log.turns import Turn

# These tools do nothing but wait for the user's answer.
_QUESTION_TOOLS = ("ask_user_question", "exit_plan_mode")
# What DSH writes for a turn whose process is gone. They copy the time of the last real event.
_CLOSING_REASONS = ("interrupted", "forked")
_CLOSING_ERRORS = ("TOOL_OUTCOME_UNKNOWN", "TOOL_NOT_STARTED")
# Where pauses overlap, the earliest of these gets the time.
_PAUSES: tuple[Phase, ...] = ("approval", "compaction", "retry")


class _Split(msgspec.Struct):
    """What is known of one turn."""

    number: int
    phases_ms: dict[str, float]
    steps: list[Step] = []
    tools: list[ToolRun] = []
    cut_phase: Phase | None = None


class PhaseTracer:
    """Feed it a log's batches, then call `fill_in`.

    Each gap between two boundaries goes to one phase, so the phases add up. A gap in which the
    clock stepped backwards counts as 0.
    """

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._splits: dict[int, _Split] = {}  # By the seq of `turn/start`.
        self._turn: _Split | None = None
        self._step: Step | None = None  # The turn's latest.
        self._spent_ms: dict[str, float] = {}  # Since that step, or else the turn, began.
        self._phase: Phase = "prestep"
        self._pauses: dict[tuple[Phase, str], None] = {}
        self._pause: Phase | None = None
        self._calls: list[tuple[object, ToolRun, float]] = []  # Open: id, run, `_busy_ms` then.
        self._busy_ms: float = 0  # A clock that stops while the user is awaited.
        self._boundary_ms: float = 0
        self._unfinished_phase: Phase | None = None  # Of a step that a closer may have ended.
        self._previous: Any = None  # The last row of the batch before.
        self._first_chunk_seq: int | None = None  # Of the chunks that are being read.
        self._route: tuple[str | None, str | None] = None, None  # Provider and model.
        self._compacted = False

    def feed(self, rows: list[Row]) -> None:
        handlers, previous, first_chunk_seq = _HANDLERS, self._previous, self._first_chunk_seq
        for row in rows:
            kind = type(row)
            if kind in CHUNK_KINDS:
                if first_chunk_seq is None:
                    first_chunk_seq = row.seq
                    self._stream(row.time, 0)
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
                    self._route = _route_of(row)
                elif kind is events.CompactionSummary:
                    self._compacted = True
            previous = row
        self._previous, self._first_chunk_seq = previous, first_chunk_seq

    def fill_in(self, turns: list[Turn]) -> tuple[list[Step], list[ToolRun]]:
        """Gives these turns their phases, and returns their steps and tool calls."""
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
        steps = [step for split in splits for step in split.steps]
        return steps, [run for split in splits for run in split.tools]

    def _advance(self, time_ms: float) -> None:
        gap_ms = time_ms - self._boundary_ms
        self._boundary_ms = time_ms
        if gap_ms > 0:
            phase, spent_ms = self._pause or self._phase, self._spent_ms
            spent_ms[phase] = spent_ms.get(phase, 0) + gap_ms
            if phase != "approval":
                self._busy_ms += gap_ms

    def _enter(self, phase: Phase, time_ms: float) -> None:
        self._advance(time_ms)
        self._phase = phase
        self._spent_ms.setdefault(phase, 0)

    def _start_turn(self, row: Any) -> None:
        self._turn = self._splits[row.seq] = _Split(row.data.turn, dict.fromkeys(PHASES, 0))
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
        self._turn.steps.append(self._step)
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
            step.provider, step.model = self._route
        self._step, self._spent_ms = None, {}
        if self._calls or self._pause:
            self._drop_what_is_open()

    def _drop_what_is_open(self) -> None:
        for _, run, since_ms in self._calls:
            run.ms = self._busy_ms - since_ms or None
        self._calls, self._pauses, self._pause = [], {}, None

    def _stream(self, first_time_ms: float, count: int) -> None:
        if self._step and self._phase == "first_token":
            self._enter("streaming", first_time_ms)
        self._count_streamed(count)

    def _count_streamed(self, count: int) -> None:
        if step := self._step:
            step.streamed_events = (step.streamed_events or 0) + count

    def _fail_attempt(self, row: events.OtherEvent) -> None:
        if extent := stream_extent(_Attempt.stream_of(row)):
            self._stream(*extent)

    def _reply(self, row: events.AssistantMessage) -> None:
        if not (step := self._step) or row.surface_op != "append":
            return
        data = row.data
        if extent := stream_extent(data.stream):
            self._stream(*extent)
        self._enter("tools", row.time)
        if usage := data.usage:
            step.input_tokens = usage.input_tokens + (usage.cache_write_tokens or 0)
            step.cache_read_tokens = usage.cache_read_tokens
            step.output_tokens = usage.output_tokens
        step.after_compaction, self._compacted = self._compacted, False

    def _call_tool(self, row: events.ToolCallEvent) -> None:
        if not (step := self._step):
            return
        assert self._turn
        self._advance(row.time)
        call_id, name = _field(row.data, "callId"), _field(row.data, "name")
        run = ToolRun(self._session_id, step.turn, step.step, _text(name) or "", row.time)
        step.tool_calls += 1
        self._turn.tools.append(run)
        self._calls.append((call_id, run, self._busy_ms))
        if name in _QUESTION_TOOLS:
            self._set_pause("approval", call_id, row.time, is_on=True)

    def _answer_tool(self, row: events.ToolResult) -> None:
        data = row.data
        if row.surface_op != "append" or (
            data.error and _field(data.error, "code") in _CLOSING_ERRORS
        ):
            return
        answered_id = _field(data.message.source, "callId")
        for at, (call_id, run, since_ms) in enumerate(self._calls):
            if call_id == answered_id:
                self._advance(row.time)
                run.ms, run.ended = self._busy_ms - since_ms, True
                del self._calls[at]
                if run.name in _QUESTION_TOOLS:
                    self._set_pause("approval", call_id, row.time, is_on=False)
                return

    def _dispatch(self, row: events.OtherEvent) -> None:
        """A tool that the model's program calls."""
        data = _data(row.data)
        if _field(data, "name") in _QUESTION_TOOLS:
            is_on = row.type.endswith("-start")
            self._set_pause("approval", _field(data, "subCallId"), row.time, is_on=is_on)

    def _approve(self, row: events.OtherEvent) -> None:
        is_on = row.type == "approval/asked"
        self._set_pause("approval", _field(_data(row.data), "id"), row.time, is_on=is_on)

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

    def _set_pause(self, pause: Phase, key: object, time_ms: float, *, is_on: bool) -> None:
        self._advance(time_ms)
        self._unfinished_phase = None
        if is_on:
            self._pauses[pause, str(key)] = None
        else:
            self._pauses.pop((pause, str(key)), None)
        self._pause = min((each for each, _ in self._pauses), key=_PAUSES.index, default=None)


class _Attempt(msgspec.Struct):
    stream: msgspec.Raw = events.ABSENT

    @classmethod
    def stream_of(cls, row: events.OtherEvent) -> msgspec.Raw:
        try:
            return msgspec.json.decode(row.data, type=cls).stream
        except msgspec.MsgspecError:
            return events.ABSENT


def _data(raw: msgspec.Raw) -> object:
    try:
        return decode_raw(raw)
    except JSON_ERRORS:
        return None


def _field(data: object, name: str) -> object:
    return data.get(name) if type(data) is dict else None


def _text(value: object) -> str | None:
    return value if type(value) is str else None


def _route_of(header_row: Any) -> tuple[str | None, str | None]:
    config = _field(_data(header_row.data.header), "config")
    return _text(_field(config, "provider")), _text(_field(config, "model"))


_HANDLERS: dict[type[Row], Callable[[PhaseTracer, Any], None]] = {
    events.kind_of(event_type): handler
    for event_type, handler in {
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
    }.items()
}
