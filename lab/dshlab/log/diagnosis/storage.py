"""Faults of the file and its framing, as opposed to its events."""

import codecs
import re

from dshlab.log import frames
from dshlab.log.diagnosis.findings import Finding, finding
from dshlab.log.errors import LogError, SeqBreakError
from dshlab.log.reader import LogReader

_EMPTY_ROW = re.compile(rb"\n[ \t\r]*\n")


def opening_findings(reader: LogReader) -> list[Finding]:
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
    if b"\n" in reader.header_line[:-1] or (not reader.compressed and _has_empty_row(reader)):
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
            f"After the last whole frame, {reader.torn_tail}, as a power cut can leave. "
            "The harness refuses the log, but every event before them is good."
        )
        return [finding("zero-tail", seq, message)]
    if reader.torn_tail:
        message = (
            f"The end is torn: {reader.torn_tail}. A crash or a write in progress leaves that. "
            f"The {seq:,} events before it are whole."
        )
        if not reader.compressed or reader.framing.tail == "torn":
            message += " The harness drops the rest when it resumes."
        return [finding("torn-tail", seq, message)]
    if reader.lacks_final_newline:
        message = "The last row has no line ending, so the harness will not accept that row."
        return [finding("no-final-newline", None, message)]
    return []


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


def _has_empty_row(reader: LogReader) -> bool:
    """Only plain logs are searched: they are the ones that people open in an editor."""
    carried = b""
    with reader.path.open("rb") as file:
        for block in frames.read_range(file, 0, reader.file_bytes):
            if _EMPTY_ROW.search(carried + block):
                return True
            carried = block[-8:]
    return False
