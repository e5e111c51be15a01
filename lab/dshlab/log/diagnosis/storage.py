"""Faults of the file and its framing, as opposed to its events."""

import codecs
import io
import re
from collections.abc import Iterator

from dshlab.log.diagnosis.findings import Finding, finding
from dshlab.log.errors import LogError, SeqBreakError
from dshlab.log.reader import LogReader

_EMPTY_ROW = re.compile(rb"\n[ \t\r]*\n")


class WatchfulReader(LogReader):
    """Notices the empty rows that the reader skips, since the harness does not skip them."""

    has_empty_row = False

    def blocks(self, from_frame_at: int = 0) -> Iterator[bytes]:
        ends_empty = False
        for block in super().blocks(from_frame_at):
            # Splitting lines is several times faster than any search for two bytes.
            if ends_empty or any(map(bytes.isspace, io.BytesIO(block))):
                text = b"\n" * (1 + ends_empty) + block
                ends_empty = bool(_EMPTY_ROW.search(text))
                # At the end of a plain log they are only a tail to discard.
                if _EMPTY_ROW.search(text if self.compressed else text.rstrip()):
                    self.has_empty_row = True
            yield block


def file_findings(reader: WatchfulReader) -> list[Finding]:
    found = []
    if not reader.header_has_own_frame():
        message = (
            "The first zstd frame is not exactly the header, as after recompressing the file. "
            "The harness refuses the log, but nothing is lost."
        )
        found.append(finding("header-frame", None, message))
    if reader.header_line.startswith(codecs.BOM_UTF8):
        message = "An editor has put a byte order mark before the header. The harness refuses it."
        found.append(finding("byte-order-mark", None, message))
    if reader.has_empty_row or b"\n" in reader.header_line[:-1]:
        message = "The file has empty rows, which the harness takes for corruption."
        found.append(finding("empty-row", None, message))
    return found


def ending_findings(reader: LogReader) -> list[Finding]:
    """For a log that has been read to its end."""
    seq = reader.event_count
    if isinstance(reader.discarded, SeqBreakError):
        return [error_finding(reader.discarded)]
    if reader.framing.tail == "zeros":
        message = (
            "Zeros follow the last whole frame, as a power cut can leave them. The harness "
            f"refuses the log, but the {seq:,} events before them are good."
        )
        return [finding("zero-tail", seq, message)]
    if reader.torn_tail:
        message = f"The end is torn: {reader.torn_tail}. The {seq:,} events before it are whole."
        found = finding("torn-tail", seq, message)
        healing = "A crash or a write in progress leaves that, and the harness resumes without it."
    elif reader.lacks_final_newline:
        found = finding("no-final-newline", None, "The last row has no line ending.")
        healing = "The harness drops that row when it resumes."
    else:
        return []
    if reader.compressed and reader.framing.tail == "none":
        found.severity, healing = "damage", "Inside a complete frame, the harness refuses that."
    found.message += f" {healing}"
    return [found]


def error_finding(error: LogError) -> Finding:
    """Where reading had to stop."""
    cause = f"{error.cause[:1].upper()}{error.cause[1:].removesuffix('.')}."
    if not isinstance(error, SeqBreakError):
        return finding("unreadable", error.seq, cause)
    meaning = (
        "Two processes wrote to the log at once. What follows may hold real turns, so do not cut "
        "the file there."
        if "duplicate" in error.cause
        else "Those events are lost, unless a backup has them."
    )
    return finding("seq-break", error.seq, f"{cause} {meaning} The harness stops reading here.")
