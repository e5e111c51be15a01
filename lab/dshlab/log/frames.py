"""Zstd framing: where the whole frames end, and whether what follows them was truly cut short."""

from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, Literal, NamedTuple

import zstandard

from dshlab.log.limits import max_plain_bytes

MAGIC = b"\x28\xb5\x2f\xfd"
BLOCK_BYTES = 2**18  # Stays in the CPU's cache while it is parsed.

_SKIPPABLE_MAGIC_END = b"\x2a\x4d\x18"
_CHECKSUM_BYTES = 4  # Also the value of its flag.
_BLOCK_HEADER_BYTES = 3
_MAX_BLOCK_BYTES = 2**17
_FRAME_HEADER_BYTES = range(6, 19)
_PLAIN_FRAME_HEADER = MAGIC + b"\x04\x68"  # With a checksum, and a window of 8 MiB.
_SEARCH_BYTES = 2**16
_SLICE_BYTES = 512  # Bounds what one call can expand to.


class Framing(NamedTuple):
    complete_bytes: int
    tail: Literal["none", "torn", "zeros", "garbage"]
    is_padded: bool = False  # Zeros stand for the rest of a torn frame, so it looks corrupt.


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
    elif blocks_end := _blocks_end(file, start + _header_bytes(head[4]), size):
        end = blocks_end + (head[4] & _CHECKSUM_BYTES)
    else:
        return None
    return end if end <= size else None


def _header_bytes(flags: int) -> int:
    single_segment = flags >> 5 & 1
    return 6 - single_segment + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]


def _block_headers(file: BinaryIO, at: int, size: int) -> Iterator[tuple[int, int]]:
    """The offset and value of each, up to the one that is marked as the last."""
    while at + _BLOCK_HEADER_BYTES <= size:
        file.seek(at)
        header = int.from_bytes(file.read(_BLOCK_HEADER_BYTES), "little")
        if not header:  # No compressor writes this, but a crash can leave zeros inside a frame.
            return
        yield at, header
        if header & 1:
            return
        at = _block_end(at, header)


def _block_end(at: int, header: int) -> int:
    is_one_byte_repeated = header >> 1 & 3 == 1
    return at + _BLOCK_HEADER_BYTES + (1 if is_one_byte_repeated else header >> 3)


def _blocks_end(file: BinaryIO, start: int, size: int) -> int | None:
    for at, header in _block_headers(file, start, size):
        if header & 1:
            return _block_end(at, header)
    return None


def frame_ends(file: BinaryIO, size: int, start: int = 0) -> Iterator[int]:
    while end := frame_end(file, start, size):
        yield (start := end)


def find_framing(file: BinaryIO, size: int) -> Framing:
    """Judged from the end, since walking every frame costs as much as reading them."""
    whole = next(
        (
            start
            for back in (_SEARCH_BYTES, 64 * _SEARCH_BYTES)
            for start in _frame_starts_backwards(file, max(0, size - back), size)
            if frame_end(file, start, size)
        ),
        0,
    )
    last = complete = whole
    for end in frame_ends(file, size, whole):
        last, complete = complete, end
    written = _end_before_zeros(file, last, size)
    if written < complete and _is_cut_at(file, last, written, complete):
        return Framing(last, "torn", is_padded=True)
    if written <= complete:
        return Framing(complete, "none" if complete == size else "zeros")
    file.seek(complete)
    magic = file.read(len(MAGIC))
    if not MAGIC.startswith(magic[: written - complete]):
        return Framing(complete, "garbage")
    return Framing(complete, "torn", is_padded=not MAGIC.startswith(magic))


def _is_cut_at(file: BinaryIO, start: int, cut: int, end: int) -> bool:
    """Whether the zeros from `cut` are all that is wrong with a frame. A sound one may end so."""
    max_bytes = max_plain_bytes(end)
    if _has_right_checksum(read_range(file, start, end, _SLICE_BYTES), max_bytes):
        return False
    if cut <= end - _CHECKSUM_BYTES:
        return True
    # What is left of the checksum must be right. zstd gives one only by compressing.
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    try:
        for text in read_torn_frame(file, start, end - _CHECKSUM_BYTES, max_bytes):
            compressor.compress(text)
            if (max_bytes := max_bytes - len(text)) < 0:
                return False
    except zstandard.ZstdError:
        return False
    file.seek(end - _CHECKSUM_BYTES)
    return compressor.flush()[-_CHECKSUM_BYTES:].startswith(file.read(cut - file.tell()))


def _frame_starts_backwards(file: BinaryIO, start: int, end: int) -> Iterator[int]:
    file.seek(start)
    data = file.read(end - start)
    found = len(data)
    while (found := data.rfind(MAGIC, 0, found)) >= 0:
        yield start + found


def _end_before_zeros(file: BinaryIO, start: int, end: int) -> int:
    while end > start:
        at = file.seek(max(start, end - BLOCK_BYTES))
        if kept := file.read(end - at).rstrip(b"\0"):
            return at + len(kept)
        end = at
    return start


def next_frame(file: BinaryIO, start: int, size: int) -> int | None:
    """Where the next whole frame starts, by its magic number, which UTF-8 cannot contain."""
    while start < size:
        file.seek(start)
        found = file.read(_SEARCH_BYTES + len(MAGIC)).find(MAGIC)
        if found >= 0 and frame_end(file, start + found, size):
            return start + found
        start += found + 1 or _SEARCH_BYTES
    return None


def read_range(file: BinaryIO, start: int, end: int, step: int = BLOCK_BYTES) -> Iterator[bytes]:
    file.seek(start)
    while block := file.read(min(step, end - file.tell())):
        yield block


def first_frame(file: BinaryIO, max_bytes: int) -> bytes:
    file.seek(0)
    return zstandard.ZstdDecompressor().stream_reader(file, closefd=False).read(max_bytes)


def read_torn_frame(file: BinaryIO, start: int, size: int, max_bytes: int) -> Iterator[bytes]:
    """What a frame that runs past the end still holds. ZstdError unless it was truly cut short."""
    if next_frame(file, start + 1, size):
        raise zstandard.ZstdError("it runs into the frames after it")
    written = _end_before_zeros(file, start, size)
    ends = {size, *range(written, min(size, written + _CHECKSUM_BYTES))}
    others = (frame for end in ends for frame in _with_other_headers(file, start, end))
    if any(_has_right_checksum(frame, max_bytes) for frame in others):
        raise zstandard.ZstdError("the last one is all there, but a header in it is damaged")
    decompressor = zstandard.ZstdDecompressor().decompressobj()
    yield from map(decompressor.decompress, read_range(file, start, written, _SLICE_BYTES))
    try:  # These zeros may be the end of a block, or what a power cut left in place of one.
        yield decompressor.decompress(file.read(min(size - written, _CHECKSUM_BYTES)))
    except zstandard.ZstdError:
        return


def _with_other_headers(file: BinaryIO, start: int, size: int) -> Iterator[Iterator[bytes]]:
    """Each way to change one header so that the frame ends exactly with the file.

    A damaged length looks just like a cut. Only the checksum can tell them apart.
    """
    end = size - _CHECKSUM_BYTES
    for first in (start + header_bytes for header_bytes in _FRAME_HEADER_BYTES):
        if _blocks_end(file, first, size) == end:
            yield chain([_PLAIN_FRAME_HEADER], read_range(file, first, size, _SLICE_BYTES))
    file.seek(start + len(MAGIC))
    first = start + _header_bytes(int.from_bytes(file.read(1)))
    # A damaged header is the last one reached or, if it led into noise, shortly before that.
    for at, header in list(_block_headers(file, first, size))[-3:]:
        rest = end - at - _BLOCK_HEADER_BYTES
        as_last = [rest << 3 | kind << 1 | 1 for kind in (0, 2) if 0 < rest <= _MAX_BLOCK_BYTES]
        for other in {*as_last, *(header ^ 1 << bit for bit in range(8 * _BLOCK_HEADER_BYTES))}:
            after = _block_end(at, other)
            if (after if other & 1 else _blocks_end(file, after, size)) == end:
                yield chain(
                    [_PLAIN_FRAME_HEADER],
                    read_range(file, first, at, _SLICE_BYTES),
                    [other.to_bytes(_BLOCK_HEADER_BYTES, "little")],
                    read_range(file, at + _BLOCK_HEADER_BYTES, size, _SLICE_BYTES),
                )


def _has_right_checksum(frame: Iterator[bytes], max_bytes: int) -> bool:
    decompressor = zstandard.ZstdDecompressor().decompressobj()
    try:
        for piece in frame:
            max_bytes -= len(decompressor.decompress(piece))
            if max_bytes < 0:
                return False
    except zstandard.ZstdError:
        return False
    return decompressor.eof
