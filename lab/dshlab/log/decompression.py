"""Whole zstd frames into text, a step ahead of the reader when there is a second core.

A log has about as many frames as rows. `zstandard` takes the GIL again after each, so in a thread
it would only wait for the reader. `cramjam` decompresses many frames in one call without the GIL,
but only whole ones, so a very large frame is still streamed with `zstandard`.
"""

import mmap
import os
import sys
from collections.abc import Iterator
from functools import cache
from itertools import cycle
from typing import BinaryIO

import cramjam
import zstandard

from dshlab.log import frames
from dshlab.log.limits import MIB

_THREAD_FROM_BYTES = MIB  # Of compressed input. Below this, a thread saves next to nothing.
_FIRST_STEP_BYTES = 2**17
# Of text. A step in a thread must outweigh the handing over; one without should fit the cache.
_STEP_BYTES_AHEAD = 3 * MIB
_STEP_BYTES_INLINE = MIB // 2
_BUFFER_BYTES = 4 * _STEP_BYTES_AHEAD

_Step = tuple[mmap.mmap, int]  # A buffer, and how much of it is filled.
_spare_buffers: list[mmap.mmap] = []  # Touching new memory is a tenth of reading a small log.


@cache
def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def decompress(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    """Pieces of at most a block, ending with a line where one fits. ZstdError at a bad frame."""
    is_ahead = end - start >= _THREAD_FROM_BYTES and usable_cores() > 1
    step_bytes = min(_STEP_BYTES_AHEAD, (end - start) // 3) if is_ahead else _STEP_BYTES_INLINE
    buffers = [_take_buffer() for _ in range(1 + is_ahead)]
    steps = _steps(file, start, end, step_bytes, cycle(buffers))
    for buffer, filled in _one_ahead(steps) if is_ahead else steps:
        at = 0
        while at < filled:
            stop = min(filled, at + frames.BLOCK_BYTES)
            stop = buffer.rfind(b"\n", at, stop) + 1 or stop
            yield buffer[at:stop]
            at = stop
    if not _spare_buffers:
        _spare_buffers.extend(buffers)


def _take_buffer() -> mmap.mmap:
    """Unlike a bytearray, it costs nothing for the part that is never filled."""
    try:
        return _spare_buffers.pop()
    except IndexError:
        private_after_fork = mmap.ACCESS_COPY if os.name == "posix" else mmap.ACCESS_WRITE
        return mmap.mmap(-1, _BUFFER_BYTES, access=private_after_fork)


def _steps(
    file: BinaryIO, start: int, end: int, step_bytes: int, buffers: Iterator[mmap.mmap]
) -> Iterator[_Step]:
    """Each step reads the next one's input before it ends.

    Reading lets go of the GIL. At the start of a step, that would hand it to the reader for good.
    """
    buffer = next(buffers)

    def read(wanted: int) -> bytes:
        file.seek(start)
        data = file.read(min(end - start, wanted))
        if start + len(data) < end and data.rfind(frames.MAGIC) <= 0:  # The frame may end soon.
            data += file.read(max(0, min(end - start, step_bytes) - len(data)))
        return data

    ahead = read(_FIRST_STEP_BYTES)
    while ahead:
        cut = len(ahead) if start + len(ahead) == end else max(0, ahead.rfind(frames.MAGIC))
        try:
            filled = cut and cramjam.zstd.decompress_into(memoryview(ahead)[:cut], buffer)
        except cramjam.DecompressionError:  # Too much text, or damage. Narrow it down to a frame.
            ahead = ahead[: cut // 2]
            if len(ahead) > len(frames.MAGIC):
                continue
            cut = 0
        if cut:
            start += cut
            wanted = max(_FIRST_STEP_BYTES, min(step_bytes, step_bytes * cut // (filled or 1)))
            ahead = read(wanted)
            yield buffer, filled
            buffer = next(buffers)
            continue
        frame = _LargeFrame(file, start, end, step_bytes // 3)
        stream = zstandard.ZstdDecompressor().stream_reader(frame)  # type: ignore[arg-type]
        while filled := stream.readinto1(buffer):
            frame.read_ahead()
            yield buffer, filled
            buffer = next(buffers)
        start = frame.end
        ahead = read(_FIRST_STEP_BYTES)
    if start < end:
        raise zstandard.ZstdError("the file became shorter while it was read")


class _LargeFrame:
    def __init__(self, file: BinaryIO, start: int, limit: int, piece_bytes: int) -> None:
        end = frames.frame_end(file, start, limit)
        if end is None:
            raise zstandard.ZstdError(f"no whole frame starts at byte {start:,}")
        self.end = end
        self._pieces = frames.read_range(file, start, end, piece_bytes)
        self._ahead = b""

    def read_ahead(self) -> None:
        self._ahead = self._ahead or next(self._pieces, b"")

    def read(self, _: int) -> bytes:
        self.read_ahead()
        piece, self._ahead = self._ahead, b""
        return piece


def _one_ahead(steps: Iterator[_Step]) -> Iterator[_Step]:
    """A thread for each step, so that none is left when the reader stops, however it stops."""
    from threading import Thread

    outcome: list[_Step | Exception | None] = []

    def advance() -> None:
        try:
            outcome.append(next(steps, None))
        except Exception as error:
            outcome.append(error)

    advance()
    while step := outcome.pop():
        if isinstance(step, Exception):
            raise step
        thread = Thread(target=advance, name="dshlab-decompress")
        try:
            thread.start()
        except RuntimeError:  # The system has no thread to spare.
            yield step
            advance()
            continue
        try:
            yield step
        finally:
            thread.join()
