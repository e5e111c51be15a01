"""Writing the mended log. Rows that no edit touches keep their bytes."""

import codecs
import json
from collections.abc import Iterator

from dshlab.log.errors import EventError
from dshlab.log.text import split_lines
from dshlab.logwriter import encode_row
from dshlab.repair.plan import Plan
from dshlab.repair.renumbering import renumber_event, renumber_line, row_seq
from dshlab.repair.results import wrap_bare_content
from dshlab.repair.slices import set_slice

_WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Rewriter:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._reader = plan.diagnosis.reader
        self._format = self._reader.header.format
        self._edited_seqs = {*plan.slices, *plan.bare_content_seqs, *plan.ignorable_seqs}
        self._touched_seqs = {*self._edited_seqs, *plan.inserts, *plan.seq_map.moved}
        self.first_edit_seq = min(self._touched_seqs, default=self._reader.event_count)

    def header_line(self) -> bytes:
        line = self._reader.header_line.removeprefix(codecs.BOM_UTF8).strip() + b"\n"
        cut = self._reader.header.seed_length
        if not self._format.cut_in_header or self._plan.seq_map.new_cut(cut) == cut:
            return line
        return encode_row(json.loads(line) | {"seedLength": self._plan.seq_map.new_cut(cut)})

    def blocks(self) -> Iterator[bytes]:
        """Runs of whole rows."""
        rows_left = self._plan.diagnosis.row_count  # A plain log's torn tail has lines too.
        for block in self._reader.blocks():
            lines = split_lines(block)[:rows_left]
            rows_left -= len(lines)
            if lines and row_seq(lines[-1]) < self.first_edit_seq:
                yield b"\n".join([*lines, b""])
            else:
                yield b"".join(map(self._rewritten, lines))

    def _rewritten(self, line: bytes) -> bytes:
        seq = row_seq(line)
        if seq < self.first_edit_seq:
            return line + b"\n"
        plan = self._plan
        try:
            if seq not in self._touched_seqs:
                return renumber_line(line, plan.seq_map.new_seq, self._format.version)
            placed = b"".join(map(encode_row, plan.inserts.get(seq, ())))
            return placed if seq in plan.seq_map.moved else placed + self._edited(line, seq)
        except _WRONG_SHAPE:
            raise EventError(seq, "has a shape that cannot be rewritten") from None

    def _edited(self, line: bytes, seq: int) -> bytes:
        plan = self._plan
        event = renumber_event(json.loads(line), plan.seq_map.new_seq, self._format.version)
        if seq in plan.slices:
            set_slice(event, plan.slices[seq], self._format)
        if seq in plan.bare_content_seqs:
            wrap_bare_content(event, self._format)
        if seq in plan.ignorable_seqs:
            event["ignorable"] = True
        return encode_row(event)
