"""Rows and frames, written as the harness writes them, and the one way to rewrite a log."""

import codecs
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import zstandard

from dshlab.log.frames import BLOCK_BYTES, frame_end, read_range
from dshlab.log.text import LogText, split_lines

Event = dict[str, Any]
# Takes a log's rows, each as its bytes with no line ending. Gives the rows to write in their
# place, as such bytes or as events. It may drop rows, add rows, or stop early.
Edit = Callable[[Iterator[bytes]], Iterable[bytes | Event]]
# The same for blocks of whole rows, each row with its newline. It can pass over rows unseen.
BlockEdit = Callable[[Iterator[bytes]], Iterable[bytes]]
_FRAME_BYTES = 8 * BLOCK_BYTES
_QUEUED_FRAMES = 4
_THREAD_FROM_BYTES = 2**20


class NotJson(float):
    """NaN or Infinity, as a script may write them. That is damage, and is written back as it is."""


def encode_row(row: Mapping[str, Any]) -> bytes:
    """One line of compact JSON, with lone surrogates escaped as JavaScript does."""
    try:
        return msgspec.json.encode(row) + b"\n"
    except (UnicodeEncodeError, TypeError):  # The second is for NotJson.
        text = json.dumps(row, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace") + b"\n"


class FrameWriter:
    """Each `write` of whole lines is one zstd frame. The first must be the header alone."""

    def __init__(self, file: BinaryIO, compressed: bool = True, level: int = 3) -> None:
        self._file = file
        self._compressor = (
            zstandard.ZstdCompressor(level=level, write_checksum=True, write_content_size=False)
            if compressed
            else None
        )

    def frame(self, lines: bytes) -> bytes:
        return self._compressor.compress(lines) if self._compressor else lines

    def write(self, lines: bytes) -> None:
        if lines:
            self._file.write(self.frame(lines))


def decode_row(line: bytes) -> Event | None:
    """A whole row, lone surrogates included, or None if the line is not a JSON object."""
    try:
        try:
            row = msgspec.json.decode(line)
        except msgspec.DecodeError:
            row = json.loads(line, parse_constant=NotJson)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def each_event(
    change: Callable[[Event], Event | None], only: Callable[[bytes], object] = bool
) -> Edit:
    """An edit that decodes the lines that `only` selects, and passes each to `change`.

    That returns the event to write, or None to keep the line's bytes.
    """

    def edit(lines: Iterator[bytes]) -> Iterator[bytes | Event]:
        for line in lines:
            event = decode_row(line) if only(line) else None
            yield (event and change(event)) or line

    return edit


def by_rows(*edits: Edit) -> BlockEdit:
    """Each edit in turn. Even with none, empty rows go and every line ends in a bare newline."""

    def edit_blocks(blocks: Iterator[bytes]) -> Iterator[bytes]:
        lines: Iterator[bytes] = chain.from_iterable(map(split_lines, blocks))
        for edit in edits:
            lines = (row if isinstance(row, bytes) else encode_row(row)[:-1] for row in edit(lines))
        return (b"\n".join([*group, b""]) for group in _grouped(lines, BLOCK_BYTES))

    return edit_blocks


def rewrite(
    log: LogText,
    file: BinaryIO,
    *edits: Edit,
    header: Event | None = None,
    compressed: bool = True,
    level: int = 3,
) -> None:
    """Stream a log through edits into a file. No row is checked, so damage passes through.

    Only the whole rows of a torn log are read. Without `header`, the log's own is kept.
    """
    rewrite_blocks(log, file, by_rows(*edits), header=header, compressed=compressed, level=level)


def rewrite_blocks(
    log: LogText,
    file: BinaryIO,
    edit: BlockEdit,
    *,
    header: Event | None = None,
    compressed: bool = True,
    level: int = 3,
    from_frame_at: int = 0,
) -> None:
    """The frames before the offset `from_frame_at` are copied as they are, and are not edited."""
    writer = FrameWriter(file, compressed, level)
    if header or not from_frame_at:
        writer.write(encode_row(header) if header else header_line(log))
    if from_frame_at:
        with log.open() as source:
            start = frame_end(source, 0, log.file_bytes) if header else 0
            file.writelines(read_range(source, start or 0, from_frame_at))
    frames = map(b"".join, _grouped(edit(log.blocks(from_frame_at)), _FRAME_BYTES))
    if log.file_bytes - from_frame_at < _THREAD_FROM_BYTES:
        for frame in frames:
            writer.write(frame)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:  # Neither zstd nor a zip's deflate needs the GIL.
        writes: deque[Future[None]] = deque()
        for frame in frames:
            writes.append(thread.submit(writer.write, frame))
            while writes and (len(writes) > _QUEUED_FRAMES or len(frame) > 2 * _FRAME_BYTES):
                writes.popleft().result()
        for write in writes:
            write.result()


def _grouped(pieces: Iterable[bytes], group_bytes: int) -> Iterator[list[bytes]]:
    group, size = [], 0
    for piece in pieces:
        group.append(piece)
        size += len(piece)
        if size > group_bytes:
            yield group
            group, size = [], 0
    yield group


def header_line(log: LogText) -> bytes:
    """Without what an editor may have put around it."""
    return log.header_line.removeprefix(codecs.BOM_UTF8).strip() + b"\n"
