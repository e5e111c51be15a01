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
_ROOM = 4  # A step's buffer, as a multiple of the text that is expected.

_Step = tuple[mmap.mmap, int]  # A buffer, and how much of it is filled.


@cache
def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def decompress(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    """Pieces of at most a block, ending with a line where one fits. ZstdError at a bad frame."""
    if end - start >= _THREAD_FROM_BYTES and usable_cores() > 1:
        steps = _one_ahead(_steps(file, start, end, _STEP_BYTES_AHEAD, buffer_count=2))
    else:
        steps = _steps(file, start, end, _STEP_BYTES_INLINE, buffer_count=1)
    for buffer, filled in steps:
        at = 0
        while at < filled:
            stop = min(filled, at + frames.BLOCK_BYTES)
            stop = buffer.rfind(b"\n", at, stop) + 1 or stop
            yield buffer[at:stop]
            at = stop


def _steps(
    file: BinaryIO, start: int, end: int, step_bytes: int, buffer_count: int
) -> Iterator[_Step]:
    """Each step reads the next one's input before it ends.

    Reading lets go of the GIL. At the start of a step, that would hand it to the reader for good.
    """
    buffers = cycle([mmap.mmap(-1, _ROOM * step_bytes) for _ in range(buffer_count)])
    buffer = next(buffers)
    ahead = _read(file, start, min(end - start, _FIRST_STEP_BYTES))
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
            ahead = _read(file, start, min(end - start, wanted))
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
        ahead = _read(file, start, min(end - start, step_bytes // 3))
    if start < end:
        raise zstandard.ZstdError("the file became shorter while it was read")


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)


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
