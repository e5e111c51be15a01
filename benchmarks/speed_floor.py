"""What the speed of reading a log is measured against."""

from pathlib import Path

import zstandard

from dshlab.log.files import open_log
from dshlab.log.frames import BLOCK_BYTES


def decompress_only(logs: list[Path]) -> None:
    """The floor that every reader pays: one core, in the block size that suits it best."""
    decompressor = zstandard.ZstdDecompressor()
    for log in logs:
        with open_log(log) as file:  # A zip's log is inflated by reading it.
            is_plain = log.suffix == ".jsonl"
            stream = file if is_plain else decompressor.stream_reader(file, read_across_frames=True)
            while stream.read(BLOCK_BYTES):
                pass
