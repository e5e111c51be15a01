"""Zstd framing: where the complete frames end, and what they and a torn last one hold."""

from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, Literal, NamedTuple

import zstandard

MAGIC = b"\x28\xb5\x2f\xfd"
BLOCK_BYTES = 2**18  # Stays in the CPU's cache between decompressing and parsing.

_SKIPPABLE_MAGIC_END = b"\x2a\x4d\x18"
# Fed in after the file. A damaged length can swallow the last frames silently, and this with them.
_END_MARK = b"\xff"
_END_FRAME = MAGIC + b"\x20\x01\x08\x00\x00" + _END_MARK + b"\x01\x00\x00"
_SEARCH_BYTES = 2**16
_TORN_SLICE_BYTES = 512  # Bounds what one call can expand to.


class Framing(NamedTuple):
    complete_bytes: int
    tail: Literal["none", "torn", "zeros", "garbage"]


def is_zstd(start: bytes) -> bool:
    return start[:4] == MAGIC or start[1:4] == _SKIPPABLE_MAGIC_END


def frame_end(file: BinaryIO, start: int, size: int) -> int | None:
    """The offset after the frame at `start`, or None if no whole frame lies there."""
    file.seek(start)
    head = file.read(8)
    if len(head) < 8 or not is_zstd(head):
        return None
    if head[:4] != MAGIC:
        end = start + 8 + int.from_bytes(head[4:], "little")
        return end if end <= size else None
    flags = head[4]
    single_segment = flags >> 5 & 1
    size_bytes = (single_segment, 2, 4, 8)[flags >> 6]
    end = start + 6 - single_segment + (0, 1, 2, 4)[flags & 3] + size_bytes
    while end + 3 <= size:
        file.seek(end)
        block = int.from_bytes(file.read(3), "little")
        if not block:  # No compressor writes this, but a crash can leave zeros inside a frame.
            return None
        end += 3 + (1 if block >> 1 & 3 == 1 else block >> 3)
        if block & 1:
            end += flags & 4  # The checksum.
            return end if end <= size else None
    return None


def frame_ends(file: BinaryIO, size: int) -> Iterator[int]:
    end: int | None = 0
    while end is not None:
        if end := frame_end(file, end, size):
            yield end


def find_framing(file: BinaryIO, size: int) -> Framing:
    # The decompressor is silent about a cut, and walking every frame costs a third of reading
    # them. A last frame that ends with the file settles the usual case.
    search_from = file.seek(max(0, size - _SEARCH_BYTES))
    last = file.read(size - search_from).rfind(MAGIC)
    if last >= 0 and frame_end(file, search_from + last, size) == size:
        return Framing(size, "none")
    complete = max(frame_ends(file, size), default=0)
    if complete == size:
        return Framing(size, "none")
    if not any(block.strip(b"\0") for block in read_range(file, complete, size)):
        return Framing(complete, "zeros")
    file.seek(complete)
    return Framing(complete, "torn" if MAGIC.startswith(file.read(4)) else "garbage")


def read_range(file: BinaryIO, start: int, end: int, step: int = BLOCK_BYTES) -> Iterator[bytes]:
    file.seek(start)
    while block := file.read(min(step, end - file.tell())):
        yield block


def first_frame(file: BinaryIO, max_bytes: int) -> bytes:
    file.seek(0)
    return zstandard.ZstdDecompressor().stream_reader(file, closefd=False).read(max_bytes)


class _Prefix:
    """A file's first bytes, so that what a live writer appends meanwhile is not read."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._blocks = chain(read_range(file, start, end), [_END_FRAME])

    def read(self, _: int) -> bytes:
        return next(self._blocks, b"")


def decompress(file: BinaryIO, framing: Framing, size: int, start: int = 0) -> Iterator[bytes]:
    source = _Prefix(file, start, framing.complete_bytes)
    stream = zstandard.ZstdDecompressor().stream_reader(
        source,  # type: ignore[arg-type]
        read_size=BLOCK_BYTES,
        read_across_frames=True,
    )
    reached_end = False
    while block := stream.read(BLOCK_BYTES):
        reached_end = block.endswith(_END_MARK)
        yield block.removesuffix(_END_MARK)
    # If frames follow a cut one, that is damage and not the end of a write.
    if not reached_end or next_frame(file, framing.complete_bytes + 1, size):
        raise zstandard.ZstdError("it runs into the frames after it")
    if framing.tail == "torn":
        torn = zstandard.ZstdDecompressor().decompressobj()
        for piece in read_range(file, framing.complete_bytes, size, _TORN_SLICE_BYTES):
            try:
                yield torn.decompress(piece)
            except zstandard.ZstdError:
                return


def next_frame(file: BinaryIO, start: int, size: int) -> int | None:
    """Where the next whole frame starts, by its magic number, which UTF-8 cannot contain."""
    while start < size:
        file.seek(start)
        found = file.read(_SEARCH_BYTES + len(MAGIC)).find(MAGIC)
        if found >= 0 and frame_end(file, start + found, size):
            return start + found
        start += found + 1 or _SEARCH_BYTES
    return None
