"""A log file as lines of JSON, streamed in blocks: compressed or plain, whole or torn."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

from dshlab.log import frames, large_rows, limits
from dshlab.log.decompression import decompress
from dshlab.log.discovery import resolve_log
from dshlab.log.errors import LogError
from dshlab.log.files import open_log, open_sized
from dshlab.log.header import parse_header, refuse_other_encodings
from dshlab.log.stores import refuse_if_stale

_USUAL_HEADER_BYTES = 4096


class LogText:
    """The header, read at once, and the lines after it, as the file stood when this was made."""

    def __init__(self, log: Path | str) -> None:
        self.path = resolve_log(log)
        self.torn_tail: str | None = None  # What was left out; final once the lines are read.
        self.lacks_final_newline = False
        self._is_header_alone = False  # In its frame, as far as reading the header showed.
        file, self.file_bytes = open_sized(self.path)
        with file:
            self.compressed = frames.is_zstd(file.read(4))
            self.framing = frames.Framing(self.file_bytes, "none")
            if self.compressed:
                self.framing = frames.find_framing(file, self.file_bytes)
            self.header_line, self._header_end = self._read_header_line(file)
        self.header = parse_header(self.header_line, self.path)
        refuse_if_stale(self.path, self.header.id)

    def header_has_own_frame(self) -> bool:
        """The harness refuses a compressed log whose first frame is not exactly the header."""
        if not self.compressed or self._is_header_alone:
            return True
        with self.open() as file:
            return frames.first_frame(file, self._header_end + 1) == self.header_line

    def blocks(self, from_frame_at: int = 0) -> Generator[bytes, None, None]:
        """Runs of whole lines, each ended by a newline: all, or from the frame at that offset."""
        pending: list[bytes] = []
        pending_bytes = blank_bytes = 0
        skip_bytes = 0 if from_frame_at else self._header_end
        with self.open() as file, closing(self._text(file, skip_bytes, from_frame_at)) as pieces:
            for piece in pieces:
                cut = piece.rfind(b"\n") + 1
                pending_bytes += piece.find(b"\n") if cut else len(piece)
                if pending_bytes > limits.MAX_ROW_BYTES:
                    raise self._past_limit("a row is longer than", limits.MAX_ROW_BYTES)
                if not cut:
                    pending.append(piece)
                    continue
                if pending_bytes > large_rows.ALWAYS_FITS_BYTES:
                    self._check_size([*pending, piece[: piece.find(b"\n")]])
                block = b"".join([*pending, memoryview(piece)[:cut]]) if pending else piece[:cut]
                pending_bytes = len(piece) - cut
                pending = [piece[cut:]] if pending_bytes else []
                blank_bytes = blank_bytes + len(block) if block.isspace() else 0
                if blank_bytes > limits.MAX_BLANK_BYTES:
                    raise self._past_limit("it has empty rows past", limits.MAX_BLANK_BYTES)
                yield block
        if pending_bytes > large_rows.ALWAYS_FITS_BYTES:
            self._check_size(pending)
        last_line = b"".join(pending)
        pending.clear()
        yield from self._finish(last_line)

    def lines(self) -> Iterator[bytes]:
        """Each row without its line ending. Only the byte 0x0A ends one, never U+2028."""
        for block in self.blocks():
            yield from split_lines(block)

    def objects(self) -> Iterator[dict[str, Any]]:
        """Each row whole and unchecked, for code that rewrites logs. `LogReader` is far faster."""
        for number, line in enumerate(self.lines(), 1):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise LogError(self.path, f"row {number} is not a JSON object")
            yield row

    def open(self) -> BinaryIO:
        """The log's bytes as stored, whether it lies on disk or in a zip."""
        return open_log(self.path)

    def _text(
        self, file: BinaryIO, skip_bytes: int = 0, start: int = 0
    ) -> Generator[bytes, None, None]:
        limit = limits.max_plain_bytes(self.file_bytes)
        if self.file_bytes > limit:
            raise self._past_limit("it is larger than", limit)
        seen = 0
        try:
            for piece in self._pieces(file, start, limit):
                yield piece[max(0, skip_bytes - seen) :]
                seen += len(piece)
                if seen > limit:
                    raise self._past_limit("it decompresses to more than", limit)
        except zstandard.ZstdError as error:
            raise LogError(self.path, f"a zstd frame is corrupt: {_zstd_reason(error)}") from None

    def _pieces(self, file: BinaryIO, start: int, limit: int) -> Iterator[bytes]:
        if not self.compressed:
            yield from frames.read_range(file, 0, self.file_bytes)
            return
        complete = self.framing.complete_bytes
        yield from decompress(file, start, complete)
        if self.framing.tail == "torn":
            yield from frames.read_torn_frame(file, complete, self.file_bytes, limit)

    def _read_header_line(self, file: BinaryIO) -> tuple[bytes, int]:
        if self.compressed:  # Nearly always the first frame, which spares decompressing a block.
            try:
                first = frames.first_frame(file, _USUAL_HEADER_BYTES)
            except zstandard.ZstdError:
                first = b""
            if first.startswith(b"{") and (end := first.find(b"\n") + 1):
                self._is_header_alone = end == len(first) < _USUAL_HEADER_BYTES
                return first[:end], end
        start = b""
        for piece in self._text(file):
            start += piece
            refuse_other_encodings(start, self.path)
            text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
            if (newline := text.find(b"\n")) >= 0:
                end = len(start) - len(text) + newline + 1
                return start[:end], end
            if len(start) > limits.MAX_HEADER_BYTES:
                raise self._past_limit("not a session log: no header in", limits.MAX_HEADER_BYTES)
        if not start.strip():
            is_cut = self.framing.tail == "torn"
            found = "its first zstd frame is cut short" if is_cut else "the file is empty"
            raise LogError(self.path, f"not a session log, as it has no header: {found}")
        self.lacks_final_newline = True
        return start, len(start)

    def _finish(self, last_line: bytes) -> Iterator[bytes]:
        after = f"after byte {self.framing.complete_bytes:,}"
        if self.framing.tail == "garbage":
            raise LogError(self.path, f"it is corrupt: what comes {after} is no zstd frame")
        if self.framing.tail == "torn":
            self.torn_tail = f"the last zstd frame, {after}, is cut short"
        elif self.framing.tail == "zeros":
            self.torn_tail = f"only zeros come {after}"
        elif last_line.strip():
            try:
                json.loads(last_line)
            except (ValueError, RecursionError):
                self.torn_tail = "the last line is unfinished"
            else:  # Editors drop the final newline; the row itself is whole.
                self.lacks_final_newline = True
                yield last_line + b"\n"

    def _check_size(self, row: list[bytes]) -> None:
        if cause := large_rows.limit_passed(row):
            raise LogError(self.path, cause)

    def _past_limit(self, what: str, limit_bytes: int) -> LogError:
        return LogError(self.path, limits.past(what, limit_bytes))


def _zstd_reason(error: zstandard.ZstdError) -> str:
    reason = str(error).rpartition("error: ")[2]
    return reason[:1].lower() + reason[1:]


def split_lines(block: bytes) -> list[bytes]:
    return [line for line in map(bytes.strip, block.split(b"\n")) if line]
