"""Rows and frames, written as the harness writes them."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import msgspec
import zstandard

from dshlab.log.frames import BLOCK_BYTES


def encode_row(row: Mapping[str, Any]) -> bytes:
    """One line of compact JSON, with lone surrogates escaped as JavaScript does."""
    try:
        return msgspec.json.encode(row) + b"\n"
    except UnicodeEncodeError:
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

    def write_lines(self, lines: Iterable[bytes]) -> None:
        """Gather single lines into frames of about a block each."""
        pending = bytearray()
        for line in lines:
            pending += line
            if len(pending) > BLOCK_BYTES:
                self.write(bytes(pending))
                pending.clear()
        self.write(bytes(pending))
