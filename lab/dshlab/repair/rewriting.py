"""Writing the mended log. Rows that no edit touches keep their bytes."""

import codecs
import json
from collections.abc import Iterator
from typing import BinaryIO

import zstandard

from dshlab.log import frames
from dshlab.log.text import LogText, split_lines
from dshlab.logwriter import FrameWriter, encode_row
from dshlab.repair.plan import Plan
from dshlab.repair.proofreading import Proofreader
from dshlab.repair.renumbering import OPENING, renumber_event, renumber_line, row_seq
from dshlab.repair.results import wrap_bare_content
from dshlab.repair.slices import set_slice

_REFRAMING_CODES = frozenset({"header-frame", "empty-row"})


def write_mended(plan: Plan, file: BinaryIO) -> None:
    """Raises EventError if a row cannot be mended, or does not read back as it should."""
    reader = plan.diagnosis.reader
    rewriter = _Rewriter(plan)
    writer = FrameWriter(file, reader.compressed)
    writer.write(rewriter.header_line())
    copied_bytes = copied_events = 0
    if reader.compressed and not any(f.code in _REFRAMING_CODES for f in plan.diagnosis.findings):
        copied_bytes, copied_events = _copy_frames_before(rewriter.first_seq, reader, file)
    proofreader = Proofreader(copied_events)
    for block in rewriter.blocks(copied_bytes):
        proofreader.read(block)
        writer.write(block)
    proofreader.finish(reader.event_count + len(plan.seq_map.placed_seqs) - len(plan.seq_map.moved))


def _copy_frames_before(seq: int, log: LogText, file: BinaryIO) -> tuple[int, int]:
    """Returns the offset and the first seq of the frame at which the copy stopped.

    Every turn after a poisoned one fails, so nearly all of a large log lies before the damage.
    """
    with log.path.open("rb") as source:
        first = frames.frame_end(source, 0, log.file_bytes) or 0
        start, start_seq, end = first, 0, log.framing.complete_bytes
        while end - start > 1:
            middle = (start + end) // 2
            found = frames.next_frame(source, middle, log.framing.complete_bytes)
            found_seq = _opening_seq(source, found) if found and found < end else None
            if found and found_seq is not None and found_seq <= seq:
                start, start_seq = found, found_seq
            else:
                end = middle
        file.writelines(frames.read_range(source, first, start))
    return start, start_seq


def _opening_seq(source: BinaryIO, offset: int) -> int | None:
    source.seek(offset)
    try:
        text = zstandard.ZstdDecompressor().stream_reader(source, closefd=False).read(512)
    except zstandard.ZstdError:
        return None
    opening = OPENING.match(text)
    return int(opening[2]) if opening else None


class _Rewriter:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._reader = plan.diagnosis.reader
        self._format = self._reader.header.format
        edited_seqs = (*plan.slices, *plan.bare_content_seqs, *plan.ignorable_seqs)
        self._touched_seqs = {*edited_seqs, *plan.inserts, *plan.seq_map.moved}
        # From the first dangling call on, so that the proofreader meets it.
        announcing = [step.calls[0].message_seq for step in plan.diagnosis.pairing.poisoned[:1]]
        self.first_seq = min([*self._touched_seqs, *announcing, self._reader.event_count])

    def header_line(self) -> bytes:
        line = self._reader.header_line.removeprefix(codecs.BOM_UTF8).strip() + b"\n"
        cut = self._reader.header.seed_length
        if not self._format.cut_in_header or self._plan.seq_map.new_cut(cut) == cut:
            return line
        return encode_row(json.loads(line) | {"seedLength": self._plan.seq_map.new_cut(cut)})

    def blocks(self, from_frame_at: int) -> Iterator[bytes]:
        """Runs of whole rows."""
        rows_left = self._plan.diagnosis.row_count  # A plain log's torn tail has lines too.
        for block in self._reader.blocks(from_frame_at):
            lines = split_lines(block)[:rows_left]
            rows_left -= len(lines)
            yield b"".join(map(self._rewritten, lines))

    def _rewritten(self, line: bytes) -> bytes:
        seq = row_seq(line)
        if seq < self.first_seq:
            return line + b"\n"
        plan = self._plan
        if seq not in self._touched_seqs:
            return renumber_line(line, plan.seq_map.new_seq, self._format.version)
        placed = b"".join(map(encode_row, plan.inserts.get(seq, ())))
        return placed if seq in plan.seq_map.moved else placed + self._edited(line, seq)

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
