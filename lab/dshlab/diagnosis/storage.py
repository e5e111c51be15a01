"""Faults of the file and its framing, and what else its reader has noted."""

import codecs
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from dshlab.diagnosis.fields import tolerated_faults
from dshlab.diagnosis.findings import Finding, finding, with_releases
from dshlab.diagnosis.reading import NO_SEQ, TOO_DEEP, CheckingReader
from dshlab.diagnosis.refusals import summed_up
from dshlab.diagnosis.rules import readers_of
from dshlab.log.errors import LogError, SeqBreakError, SeqGapError, UnsupportedError
from dshlab.log.text import LogText


def file_findings(reader: CheckingReader) -> list[Finding]:
    version = reader.header.version
    rows = (row for row in reader.odd_rows if row.seq < reader.event_count)
    found = summed_up((each for row in rows for each in tolerated_faults(row, version)), version)
    if reader.path.name.endswith(".jsonl" if reader.compressed else ".jsonl.zstd"):
        content, name = (
            ("compressed", "plain text") if reader.compressed else ("plain text", "zstd")
        )
        message = f"The file is {content}, but its name says {name}. Nothing is lost."
        found.append(_refused_by_all(reader, finding("wrong-encoding", None, message)))
    if not reader.header_has_own_frame():
        message = (
            "The first zstd frame holds more than the header, as after compressing the file "
            "again. Nothing is lost."
        )
        found.append(_refused_by_all(reader, finding("header-frame", None, message)))
    if reader.header_line.startswith(codecs.BOM_UTF8):
        message = "An editor has put a byte order mark before the header."
        found.append(_refused_by_all(reader, finding("byte-order-mark", None, message)))
    is_in_header = b"\n" in reader.header_line[:-1]
    if is_in_header or _has_empty_row(reader):
        empty = finding("empty-row", None, "The file has empty rows.")
        is_fatal = is_in_header or _turn_ends_after_empty_row(reader)
        found.append(_refused_unless_dropped(reader, empty, is_fatal=is_fatal))
    return found


def ending_findings(reader: CheckingReader) -> list[Finding]:
    """For a log that has been read to its end."""
    seq = reader.event_count
    if isinstance(reader.discarded, SeqBreakError):
        return [stop_finding(reader, reader.discarded)]
    if reader.framing.tail == "zeros" or reader.framing.is_padded:
        message = (
            "The file ends in zeros, as a power cut can leave them. "
            f"The {seq:,} events before them are good."
        )
        return [_refused_by_all(reader, finding("zero-tail", seq, message))]
    if reader.torn_tail:
        message = f"The end is torn: {reader.torn_tail}. The {seq:,} events before it are whole."
        found = finding("torn-tail", seq, message)
        harmless = "A crash or a write in progress leaves that. DSH opens the log without it."
    elif reader.lacks_final_newline:
        found = finding("no-final-newline", None, "The last row has no line ending.")
        harmless = "DSH drops that row when it opens the log."
    else:
        return []
    if reader.compressed and reader.framing.tail == "none":
        return [_refused_by_all(reader, found)]
    found.message += f" {harmless}"
    return [found]


def error_finding(error: LogError) -> Finding:
    """Where reading had to stop."""
    cause = f"{error.cause[:1].upper()}{error.cause[1:].removesuffix('.')}."
    if isinstance(error, UnsupportedError):
        return finding("not-read", None, cause)
    if not isinstance(error, SeqBreakError):
        return finding("unreadable", error.seq, cause)
    meaning = (
        "Those events are lost, unless a backup has them."
        if isinstance(error, SeqGapError)
        else "Two processes wrote to the log at once. What follows may hold real turns, so do not "
        "cut the file there."
    )
    return finding("seq-break", error.seq, f"{cause} {meaning}")


def stop_finding(reader: CheckingReader, error: LogError) -> Finding:
    """Passing one of our own limits says nothing about the releases."""
    found = error_finding(error)
    is_break = isinstance(error, SeqBreakError)
    if is_break or (error.cause.startswith("the row at") and TOO_DEEP not in error.cause):
        is_fatal = True
        with suppress(LogError):
            rest = islice(LogText(reader.path).lines(), reader.row_count, None)
            bad_row = next(rest, b"")
            # A wrong seq counts as a gap, as does a missing one before v2.
            has_wrong_seq = NO_SEQ in error.cause and (
                reader.header.version < 2 or b'"seq"' in bad_row
            )
            is_gap = is_break or has_wrong_seq
            is_fatal = (is_gap and _ends_turn(bad_row)) or any(map(_ends_turn, rest))
        return _refused_unless_dropped(reader, found, is_fatal=is_fatal)
    return _refused_by_all(reader, found) if "corrupt" in error.cause else found


def tail_droppers(reader: CheckingReader) -> Collection[str]:
    """The releases that silently drop a bad row and all after it, unless a turn ends there."""
    version = reader.header.version
    readers = readers_of(version).items()
    return [name for name, format_ in readers if format_ > version or not reader.compressed]


def _refused_unless_dropped(reader: CheckingReader, found: Finding, *, is_fatal: bool) -> Finding:
    version = reader.header.version
    droppers = () if is_fatal else tail_droppers(reader)
    if droppers:
        found.message += " Where DSH opens the log, it drops everything from there on."
    return with_releases(found, readers_of(version).keys() - droppers, version)


def _refused_by_all(reader: CheckingReader, found: Finding) -> Finding:
    return _refused_unless_dropped(reader, found, is_fatal=True)


def _ends_turn(line: bytes) -> bool:
    return b'"turn/end"' in line


def _has_empty_row(reader: CheckingReader) -> bool:
    """At the end of a plain log, empty rows are only a tail to discard."""
    before = reader.rows_before_empty_one
    return before is not None and (reader.compressed or before < reader.row_count)


def _turn_ends_after_empty_row(reader: CheckingReader) -> bool:
    with suppress(LogError):
        lines = LogText(reader.path).lines()
        return any(map(_ends_turn, islice(lines, reader.rows_before_empty_one, None)))
    return True
