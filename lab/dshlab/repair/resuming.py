"""Where a rewrite may start. Turns after a fault mostly fail, so most of a log lies before it."""

from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import zstandard

from dshlab.log import frames
from dshlab.log.rewriter import BlockEdit
from dshlab.log.text import LogText
from dshlab.repair.renumbering import OPENING


def ends_before(seq: int, block: bytes) -> bool:
    """Whether the block's last row is known to start before `seq`."""
    opening = OPENING.match(block, block.rfind(b"\n", 0, -1) + 1)
    return opening is not None and int(opening[2]) < seq


def edited_from(seq: int, edit: BlockEdit, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The blocks before `seq` as they are, and the rest after the edit."""
    for block in blocks:
        if not ends_before(seq, block):
            yield from edit(chain([block], blocks))
            return
        yield block
    yield from edit(blocks)


def frame_before(seq: int, log: LogText) -> int:
    """The offset of the last frame that starts at or before `seq`, found by bisection."""
    with log.open() as source:
        start = frames.frame_end(source, 0, log.file_bytes) or 0
        end = log.framing.complete_bytes
        while end - start > 1:
            middle = (start + end) // 2
            found = frames.next_frame(source, middle, log.framing.complete_bytes)
            found_seq = _opening_seq(source, found) if found and found < end else None
            if found and found_seq is not None and found_seq <= seq:
                start = found
            else:
                end = middle
    return start


def _opening_seq(source: BinaryIO, offset: int) -> int | None:
    source.seek(offset)
    try:
        text = zstandard.ZstdDecompressor().stream_reader(source, closefd=False).read(512)
    except zstandard.ZstdError:
        return None
    opening = OPENING.match(text)
    return int(opening[2]) if opening else None
