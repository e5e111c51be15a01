"""What a log offers for building other sessions: places to cut it, and steps to repeat."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dshlab.log import events
from dshlab.log.decoding import decode_raw
from dshlab.log.errors import LabError
from dshlab.log.formats import Format
from dshlab.log.reader import LogReader
from dshlab.log.rewriter import Event, decode_row
from dshlab.meter import TokenMeter, pricing
from dshlab.studies.calibration.records import ContextLine, Shape

# The search works best with a size on offer each time the session grows by this factor.
SIZE_SPACING = 1.03
MESSAGE_KINDS = (events.UserMessage, events.AssistantMessage, events.ToolResult)

_MAX_STEP_BYTES = 32 * 2**20  # In all.
_FIRST_CUT_IN_REPLY_SEQ = 200
_REPEATED_KINDS = events.CHUNK_KINDS | {
    events.StepStart,
    events.StepEnd,
    events.ToolCallEvent,
    events.kind_of("assistant/attempt"),
}
# Before it summarises, the harness cuts the middle out of long tool results.
_PRUNED_FROM_CHARS, _PRUNED_TO_CHARS = 8_192, 5_160


class StepRow(NamedTuple):
    line: bytes
    kind: type[events.Row]
    end_seq: int
    # Else a placeholder holds its seq: a compaction, title or header is true only where it stood.
    repeats: bool
    tokens: int = 0  # Of a message.
    pruned_tokens: int = 0


@dataclass(slots=True)
class IndexedStep:
    """A whole step, with the rows that lead up to it in its turn."""

    start_seq: int
    opens_turn: bool
    rows: list[StepRow] = field(default_factory=list)

    @property
    def length_seq(self) -> int:
        """With the events that end one turn and start the next."""
        return self.rows[-1].end_seq - self.start_seq + 2 * self.opens_turn

    def prices(self, *, pruned: bool = False) -> list[int]:
        return [row.pruned_tokens if pruned else row.tokens for row in self.rows if row.tokens]


class Cut(NamedTuple):
    rows: int
    shape: Shape


@dataclass(frozen=True, slots=True)
class Ending:
    """The start of a log, up to a place where rows can be added."""

    log: Path
    rows: int
    shape: Shape
    turn: int
    last_step: int  # Of the open turn, or 0 if no turn is open.
    time_ms: int
    surface: list[tuple[int, int]]  # The seq and price of each node.
    fixed_nodes: int  # The system message, which compaction leaves.
    request_header: dict[str, Any]

    @property
    def fixed_surface_tokens(self) -> int:
        return sum(tokens for _, tokens in self.surface[: self.fixed_nodes])


class SessionIndex:
    def __init__(self, log: Path) -> None:
        reader = LogReader(log)
        self.log, self.header = log, reader.header
        self.cuts: list[Cut] = []  # Before the first compaction. Some lie inside long replies.
        self.steps: list[IndexedStep] = []
        self.uncompacted_steps = 0
        self.first_compaction_seq: int | None = None
        self.fork_seq = self.header.seed_length or None
        # Each counts the rows up to the end of a step or a turn.
        self.first_rows = self.uncompacted_rows = self.whole_rows = 0
        self._step: IndexedStep | None = None
        self._kept_bytes = 0
        self._last_step_is_kept = False
        self._read(reader)
        self.session_seq = reader.event_count
        if not self.steps:
            raise LabError("This session has no finished step to measure. Choose a longer one.")
        self.cuts = [cut for cut in self.cuts if cut.rows <= self.uncompacted_rows]

    def context_line(self, whole: Ending) -> ContextLine:
        shapes = [cut.shape for cut in self.cuts if cut.rows >= self.first_rows] or [whole.shape]
        fixed = max(
            pricing.header_tokens(whole.request_header, self.header.format),
            shapes[0].context_tokens - shapes[0].surface_tokens,
        )
        larger = [each for each in shapes if 2 * each.surface_tokens >= shapes[-1].surface_tokens]
        rates = [(each.context_tokens - fixed) / max(1, each.surface_tokens) for each in larger]
        return ContextLine(fixed, max(1.0, statistics.median(rates)))

    def _read(self, reader: LogReader) -> None:
        meter = TokenMeter(self.header.version)
        row: Any
        for rows, (row, line) in enumerate(reader.rows_with_lines(), 1):
            meter.fold([row])
            kind, end_seq = type(row), events.next_seq(row)
            self._collect(row, line, end_seq)
            if kind is events.StepEnd or kind is events.TurnEnd:
                self.whole_rows = rows
                self.first_rows = self.first_rows or (rows if self.steps else 0)
                if self.first_compaction_seq is None:
                    self.uncompacted_rows, self.uncompacted_steps = rows, len(self.steps)
            elif kind is events.CompactionStart:
                self.first_compaction_seq = self.first_compaction_seq or row.seq
            elif kind is events.EndSeed and row.data.inherited:
                self.fork_seq = self.fork_seq or end_seq
            last_seq = self.cuts[-1].shape.seq if self.cuts else 0
            if self.first_compaction_seq is None and is_cut(kind, end_seq, last_seq):
                self.cuts.append(Cut(rows, _shape_of(meter)))

    def _collect(self, row: Any, line: bytes, end_seq: int) -> None:
        kind, step = type(row), self._step
        if kind is events.TurnStart:
            self._step, self._last_step_is_kept = IndexedStep(end_seq, opens_turn=True), False
        elif kind is events.TurnEnd:
            # A failed step may hold a call with no result, which would poison every repeat.
            failed = row.data.reason.kind in ("error", "interrupted", "forked")
            if failed and self._last_step_is_kept and self.steps[-1].rows[-1].end_seq == row.seq:
                self.steps.pop()
            self._step = None
        elif step and self._kept_bytes < _MAX_STEP_BYTES:
            step.rows.append(_step_row(row, line, end_seq, self.header.format))
            if kind is events.StepEnd:
                answered = any(each.kind is events.AssistantMessage for each in step.rows)
                if answered:
                    self.steps.append(step)
                    self._kept_bytes += sum(len(each.line) for each in step.rows)
                self._last_step_is_kept = answered
                self._step = IndexedStep(end_seq, opens_turn=step.opens_turn and not answered)


def is_cut(kind: type[events.Row], end_seq: int, last_cut_seq: int) -> bool:
    """One reply can run to 20,000 seq, so there are cuts inside replies too."""
    in_reply = kind in events.CHUNK_KINDS and end_seq >= _FIRST_CUT_IN_REPLY_SEQ
    return (kind is events.StepEnd or in_reply) and end_seq >= SIZE_SPACING * last_cut_seq


def read_ending(log: Path, rows: int | None = None) -> Ending:
    """The state after the first `rows` rows, which must end a step or a turn; by default, all."""
    reader = LogReader(log)
    meter = TokenMeter(reader.header.version)
    read = turn = last_step = time_ms = 0
    system_seqs, request_header = set(), {}
    row: Any
    for batch in reader.batches():
        taken = batch if rows is None else batch[: rows - read]
        meter.fold(taken)
        read += len(taken)
        for row in taken:
            kind, time_ms = type(row), row.time
            if kind is events.TurnStart or kind is events.TurnEnd:
                turn, last_step = row.data.turn, 0
            elif kind is events.StepEnd:
                last_step = row.data.step
            elif kind is events.SystemMessage:
                system_seqs.add(row.seq)
            elif kind is events.RequestHeader:
                request_header = decode_raw(row.data.header)
        if read == rows:
            break
    surface = meter.nodes()
    fixed_nodes = int(bool(surface) and surface[0][0] in system_seqs)
    return Ending(
        log, read, _shape_of(meter), turn, last_step, time_ms, surface, fixed_nodes, request_header
    )


def prune(result: Event) -> None:
    """Shorten a `tool/result` event to the length that the harness's pruner leaves."""
    blocks = result["data"]["message"]["content"]
    inner = [each for block in blocks for each in block.get("content") or [block]]
    texts = [block for block in inner if block["type"] == "text"]
    if sum(len(block["text"]) for block in texts) > _PRUNED_FROM_CHARS:
        left = _PRUNED_TO_CHARS
        for block in texts:
            block["text"] = block["text"][:left]
            left -= len(block["text"])


def _step_row(row: Any, line: bytes, end_seq: int, log_format: Format) -> StepRow:
    kind = type(row)
    if kind not in MESSAGE_KINDS or row.surface_op != "append":
        return StepRow(line, kind, end_seq, kind in _REPEATED_KINDS)
    content = (row.data if kind is events.UserMessage else row.data.message).content
    tokens = pruned_tokens = pricing.content_tokens(content, log_format) + pricing.FEE
    if kind is events.ToolResult and len(line) > _PRUNED_FROM_CHARS and (event := decode_row(line)):
        prune(event)
        content = event["data"]["message"]["content"]
        pruned_tokens = pricing.content_tokens(content, log_format) + pricing.FEE
    return StepRow(line, kind, end_seq, True, tokens, pruned_tokens)


def _shape_of(meter: TokenMeter) -> Shape:
    seen = meter.measure()
    return Shape(seen.log_revision, seen.node_count, seen.surface_tokens, seen.total_tokens)
