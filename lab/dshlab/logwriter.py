"""Rows and frames, written as the harness writes them."""

import json
from collections.abc import Mapping
from typing import Any, BinaryIO

import msgspec
import zstandard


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
