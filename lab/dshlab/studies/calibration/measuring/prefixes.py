"""One session at any size: cut short, or extended by repeating its own turns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, cycle
from pathlib import Path
from typing import Any

from dshlab.harness.adapting import blank_event
from dshlab.log import events
from dshlab.log.errors import LabError
from dshlab.log.reader import LogReader
from dshlab.log.text import LogText
from dshlab.logwriter import FrameWriter, encode_row
from dshlab.repair.renumbering import renumber_event
from dshlab.studies.calibration.measuring.search import CUT_SPACING

# How far to look. The largest sessions reported have about a million seq where each streamed
# chunk is an event, and 85,000 where it is not.
_LARGEST_SEQ_WITH_CHUNKS, _LARGEST_SEQ = 1_000_000, 100_000
_MAX_EXTENSION_BYTES = 128 * 2**20
_MAX_TEMPLATE_BYTES = 32 * 2**20
_FIRST_CUT_IN_REPLY_SEQ = 200
_MESSAGE_KINDS = (events.UserMessage, events.AssistantMessage, events.ToolResult)
_REPEATED_KINDS = events.CHUNK_KINDS | {
    events.TurnStart,
    events.StepStart,
    events.StepEnd,
    events.ToolCallEvent,
    events.kind_of("assistant/attempt"),
}


@dataclass(slots=True)
class _Row:
    line: bytes
    end_seq: int
    kind: type[events.Row]
    # Else a placeholder holds its seq: a compaction, title or header is true only where it stood.
    repeats: bool


@dataclass(slots=True)
class _Turn:
    """A turn up to the end of its last whole step."""

    start_seq: int
    rows: list[_Row] = field(default_factory=list)

    @property
    def length_seq(self) -> int:
        return self.rows[-1].end_seq - self.start_seq + 1  # With a new `turn/end`.


class _TurnCollector:
    """Keeps a session's first turns, as many as fit in `_MAX_TEMPLATE_BYTES`."""

    def __init__(self) -> None:
        self.turns: list[_Turn] = []
        self._step: list[_Row] = []
        self._last_step_rows = self._kept_bytes = 0
        self._in_turn = False

    def feed(self, row: Any, line: bytes, end_seq: int) -> None:
        kind = type(row)
        if kind is events.TurnStart and self._kept_bytes < _MAX_TEMPLATE_BYTES:
            self.turns.append(_Turn(row.seq))
            self._step, self._last_step_rows, self._in_turn = [], 0, True
        if not self._in_turn:
            return
        kept = self.turns[-1].rows
        if kind is events.TurnEnd:
            # A failed step may hold a call with no result, which would poison every repeat.
            if row.data.reason.kind in ("error", "interrupted", "forked"):
                del kept[len(kept) - self._last_step_rows :]
            self._in_turn = False
        elif self._kept_bytes < _MAX_TEMPLATE_BYTES:
            appends = kind in _MESSAGE_KINDS and row.surface_op == "append"
            self._step.append(_Row(line, end_seq, kind, appends or kind in _REPEATED_KINDS))
            if kind is events.StepEnd:
                kept += self._step
                self._kept_bytes += sum(len(each.line) for each in self._step)
                self._step, self._last_step_rows = [], len(self._step)


class Prefixes:
    """`cuts` are the sizes on offer: each step boundary, and points inside very long replies.

    The harness closes the open turn of a prefix when it loads it, as it does after a crash.
    """

    def __init__(self, log: Path) -> None:
        reader = LogReader(log)
        self.header = reader.header
        self.cuts: list[int] = []
        self.first_compaction_seq: int | None = None
        self._log = log
        self._own_seq = 0  # Where the last whole step or turn ends.
        self._last_turn, self._last_turn_is_open, self._last_time = 0, False, 0.0
        self._fork_seq = self.header.seed_length or None
        self._templates = self._index(reader)
        self.session_seq = reader.event_count
        if not self._templates:
            raise LabError("This session has no finished step to measure. Choose a longer one.")
        self.turn_lengths_seq = [turn.length_seq for turn in self._templates]
        self._add_extension_cuts()

    def is_extended(self, seq: int) -> bool:
        return seq > self._own_seq

    def write(self, seq: int, path: Path) -> None:
        """Write the first `seq` events, where `seq` is one of `cuts`."""
        with path.open("wb") as file:
            writer = FrameWriter(file, level=1)
            writer.write(encode_row(self._header_for(seq)))
            writer.write_lines(self._lines_until(seq))

    def _lines_until(self, seq: int) -> Iterator[bytes]:
        for line, end_seq in chain(self._own_lines(), self._extension_lines()):
            yield line
            if end_seq >= seq:
                return

    def _rows(self, reader: LogReader) -> Iterator[tuple[Any, bytes, int]]:
        return ((row, line, events.next_seq(row)) for row, line in reader.rows_with_lines())

    def _index(self, reader: LogReader) -> list[_Turn]:
        """Find the session's own cuts and its end, and return the turns to repeat."""
        collector, number = _TurnCollector(), 0
        for row, line, end_seq in self._rows(reader):
            kind = type(row)
            collector.feed(row, line, end_seq)
            self._offer_cut(kind, end_seq)
            if kind is events.TurnStart:
                number = row.data.turn
            elif kind is events.StepEnd or kind is events.TurnEnd:
                self._own_seq, self._last_time = end_seq, row.time
                self._last_turn, self._last_turn_is_open = number, kind is events.StepEnd
            elif kind is events.CompactionSummary:
                self.first_compaction_seq = self.first_compaction_seq or row.seq
            elif kind is events.EndSeed and row.data.inherited:
                self._fork_seq = self._fork_seq or end_seq
        self.cuts = [seq for seq in self.cuts if seq <= self._own_seq]
        return [turn for turn in collector.turns if turn.rows]

    def _offer_cut(self, kind: type[events.Row], end_seq: int) -> None:
        # One reply can run to 20,000 seq, which would leave the search nowhere to go.
        wanted_seq = max(_FIRST_CUT_IN_REPLY_SEQ, CUT_SPACING * self.cuts[-1] if self.cuts else 0)
        if kind is events.StepEnd or (kind in events.CHUNK_KINDS and end_seq >= wanted_seq):
            self.cuts.append(end_seq)

    def _repeats(self) -> Iterator[tuple[_Turn, int, int]]:
        """Without end: a turn to repeat, its new number, and what to add to its seqs."""
        seq = self._own_seq + self._last_turn_is_open
        for number, turn in zip(count(self._last_turn + 1), cycle(self._templates)):
            yield turn, number, seq - turn.start_seq
            seq += turn.length_seq

    def _add_extension_cuts(self) -> None:
        chunks = self.header.format.chunks_are_events
        largest = max(2 * self.session_seq, _LARGEST_SEQ_WITH_CHUNKS if chunks else _LARGEST_SEQ)
        added_bytes = 0
        for turn, _, shift in self._repeats():
            for row in turn.rows:
                added_bytes += len(row.line)
                if row.end_seq + shift > largest or added_bytes > _MAX_EXTENSION_BYTES:
                    return
                self._offer_cut(row.kind, row.end_seq + shift)

    def _own_lines(self) -> Iterator[tuple[bytes, int]]:
        for _, line, end_seq in self._rows(LogReader(self._log)):
            yield line + b"\n", end_seq
            if end_seq >= self._own_seq:
                break
        if self._last_turn_is_open:
            yield self._turn_end(self._own_seq, self._last_turn)

    def _extension_lines(self) -> Iterator[tuple[bytes, int]]:
        for turn, number, shift in self._repeats():
            for row in turn.rows:
                yield encode_row(self._repeated(row, number, shift)), row.end_seq + shift
            yield self._turn_end(turn.rows[-1].end_seq + shift, number)

    def _repeated(self, row: _Row, turn: int, shift: int) -> dict[str, Any]:
        event: dict[str, Any] = json.loads(row.line)
        if not row.repeats:
            blank_event(event)
        renumber_event(event, lambda seq: seq + shift, self.header.version)
        data = event["data"]
        if "turn" in data:
            data["turn"] = turn
        if row.repeats and row.kind in _MESSAGE_KINDS:
            data.get("message", data)["id"] = f"repeated-{event['seq']}"
        return event

    def _turn_end(self, seq: int, turn: int) -> tuple[bytes, int]:
        data = {"turn": turn, "reason": {"kind": "completed"}}
        event = {"type": "turn/end", "seq": seq, "time": self._last_time, "data": data}
        return encode_row(event), seq + 1

    def _header_for(self, seq: int) -> dict[str, Any]:
        """A prefix that ends inside a fork's inherited events is no fork."""
        header: dict[str, Any] = json.loads(LogText(self._log).header_line)
        if self._fork_seq and min(seq, self._own_seq) < self._fork_seq:
            header.pop("seedLength", None)
            if "isSeeded" in header:
                header["isSeeded"] = False
        return header
