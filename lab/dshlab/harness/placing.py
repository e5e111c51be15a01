"""Putting a copy of a log where the harness will look for it, damage and all."""

import codecs
import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from zstandard import ZstdDecompressor, ZstdError

from dshlab.log.discovery import resolve_log
from dshlab.log.errors import LogError
from dshlab.log.frames import first_frame, frame_end
from dshlab.log.homes import session_folder
from dshlab.log.known_types import KNOWN_TYPES
from dshlab.log.limits import MAX_ROW_BYTES
from dshlab.log.text import LogText
from dshlab.logwriter import FrameWriter, encode_row

_DIRECTORY_CHANGE = "working-directory/change"


@dataclass(frozen=True, slots=True)
class Placed:
    session_id: str
    log_format: int
    compressed: bool
    preset: str | None


def place(log: Path, home: Path, workspace: Path) -> Placed:
    """Make `log` the only session of a home.

    Only working directories change, so that nothing reads or writes the user's project. Every other
    byte, and the framing, stay as they are.
    """
    text = LogText(log)
    header = text.header
    name = header.format.file_name
    incoming = home / "incoming"  # The log may be one that this very home holds.
    with text.open() as source, incoming.open("wb") as copy:
        if text.compressed:
            end = frame_end(source, 0, text.file_bytes)
            if end is None:
                raise LogError(text.path, "its first frame is incomplete")
            opening = first_frame(source, MAX_ROW_BYTES)
            source.seek(end)
        else:
            opening, name = source.readline(), name.removesuffix(".zstd")
        writer = FrameWriter(copy, text.compressed)
        writer.write(_redirected(_moved(opening, workspace), workspace))
        if _changes_directory(text):
            for piece in _whole_pieces(text, source):
                writer.write(_redirected(piece, workspace))
        shutil.copyfileobj(source, copy)
    for stale in ("sessions", "storages"):
        shutil.rmtree(home / stale, ignore_errors=True)
    folder = session_folder(home, str(workspace), header.id)
    folder.mkdir(parents=True)
    incoming.rename(folder / name)
    return Placed(header.id, header.version, text.compressed, header.agent_preset)


def session_log(home: Path, workspace: Path, session_id: str) -> Path:
    return resolve_log(session_folder(home, str(workspace), session_id))


def _changes_directory(text: LogText) -> bool:
    if _DIRECTORY_CHANGE not in KNOWN_TYPES[text.header.version]:
        return False
    with suppress(LogError):  # The harness reads no further either.
        return any(_DIRECTORY_CHANGE.encode() in block for block in text.blocks())
    return False


def _whole_pieces(text: LogText, source: BinaryIO) -> Iterator[bytes]:
    """The remaining lines or frames, leaving `source` at the first frame that is damaged."""
    if not text.compressed:
        yield from source
        return
    start = source.tell()
    with suppress(ZstdError):
        while end := frame_end(source, start, text.file_bytes):
            source.seek(start)
            yield ZstdDecompressor().stream_reader(source.read(end - start)).read()
            start = end
        source.seek(start)
        # The harness keeps the whole rows of a torn frame, so those must not pass as they are.
        torn = ZstdDecompressor().decompressobj().decompress(source.read())
        if _DIRECTORY_CHANGE.encode() in torn:
            yield torn[: torn.rfind(b"\n") + 1]
            start = source.tell()
    source.seek(start)


def _redirected(rows: bytes, workspace: Path) -> bytes:
    lines = rows.split(b"\n")
    for number, line in enumerate(lines):
        if _DIRECTORY_CHANGE.encode() in line:
            with suppress(ValueError, LookupError, TypeError):  # The harness refuses such a row.
                if (event := json.loads(line))["type"] == _DIRECTORY_CHANGE:
                    event["data"]["cwd"] = str(workspace)
                    lines[number] = encode_row(event).removesuffix(b"\n")
    return b"\n".join(lines)


def _moved(opening: bytes, workspace: Path) -> bytes:
    line, newline, rest = opening.partition(b"\n")
    if not line.removeprefix(codecs.BOM_UTF8).strip():
        return opening  # The harness refuses a log that opens with an empty row.
    bom = codecs.BOM_UTF8 if line.startswith(codecs.BOM_UTF8) else b""
    header = encode_row({**json.loads(line), "cwd": str(workspace)})
    return bom + header.removesuffix(b"\n") + newline + rest
