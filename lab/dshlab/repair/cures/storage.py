"""Faults of the file. Any rewriting cures them, whatever its edit."""

import json
from collections.abc import Iterator
from itertools import islice

from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.findings import Finding, finding
from dshlab.log.rewriter import by_rows
from dshlab.log.text import LogText
from dshlab.repair.outcome import Change

CURED = {
    "header-frame": ("reframe-header", "Give the header a zstd frame of its own."),
    "byte-order-mark": ("drop-byte-order-mark", "Remove the byte order mark."),
    "empty-row": ("drop-empty-rows", "Remove the empty rows."),
    "no-final-newline": ("end-last-row", "End the last row with a newline."),
    "torn-tail": ("drop-torn-tail", "Drop the unfinished end, and keep every whole row before it."),
    "zero-tail": ("drop-zero-tail", "Drop the zeros at the end, and keep every whole row."),
    "wrong-encoding": ("re-encode", "Store the log in the encoding that its name promises."),
}
_INSIDE_WHOLE_FRAMES = frozenset({"header-frame", "byte-order-mark", "empty-row", "wrong-encoding"})


def storage_changes(diagnosis: Diagnosis) -> list[Change]:
    found = (each for each in diagnosis.findings if each.code in CURED)
    return [Change(CURED[each.code][0], each.seq, CURED[each.code][1]) for each in found]


def has_sound_frames(diagnosis: Diagnosis) -> bool:
    """Whether its whole frames may be copied as they are."""
    codes = {found.code for found in diagnosis.findings}
    return diagnosis.reader.compressed and not codes & _INSIDE_WHOLE_FRAMES


def clean_blocks(diagnosis: Diagnosis, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Without empty rows, carriage returns, or the lines of a plain log's damaged end."""
    codes = {found.code for found in diagnosis.findings}
    if diagnosis.reader.discarded and "seq-break" not in codes:
        yield from by_rows(lambda lines: islice(lines, diagnosis.row_count))(blocks)
        return
    # Empty rows that end a plain log are no finding.
    has_empty_row = diagnosis.reader.rows_before_empty_one is not None
    for block in blocks:
        if has_empty_row or b"\r" in block:
            yield from by_rows()(iter([block]))
        else:
            yield block


def should_be_compressed(log: LogText) -> bool:
    return {".zstd": True, ".jsonl": False}.get(log.path.suffix.lower(), log.compressed)


def hidden_loss(diagnosis: Diagnosis) -> Finding | None:
    """Damage that passes for a torn tail, though dropping it would drop whole rows."""
    reader = diagnosis.reader
    if reader.discarded and any(map(_is_json, islice(reader.lines(), diagnosis.row_count, None))):
        message = f"Whole rows lie in the damaged end, where {reader.discarded.cause}."
        return finding("unreadable", reader.event_count, message)
    return None


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return line.endswith(b"}")  # Whole, though damaged inside.
    return True
