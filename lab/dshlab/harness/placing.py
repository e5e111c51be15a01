"""Putting a copy of a log where the harness will look for it, damage and all."""

import codecs
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from dshlab.log.discovery import resolve_log, session_folder
from dshlab.log.errors import LogError
from dshlab.log.frames import first_frame, frame_end
from dshlab.log.limits import MAX_ROW_BYTES
from dshlab.log.text import LogText
from dshlab.logwriter import FrameWriter, encode_row


@dataclass(frozen=True, slots=True)
class Placed:
    session_id: str
    log_format: int
    compressed: bool
    preset: str | None


def place(log: Path, home: Path, workspace: Path) -> Placed:
    """Make `log` the only session of a home.

    Only the header's `cwd` changes, so that nothing reads or writes the user's project. Every other
    byte, and the framing, stay as they are.
    """
    text = LogText(log)
    header = text.header
    name = header.format.file_name
    incoming = home / "incoming"  # The log may be one that this very home holds.
    with text.path.open("rb") as source, incoming.open("wb") as copy:
        if text.compressed:
            end = frame_end(source, 0, text.path.stat().st_size)
            if end is None:
                raise LogError(text.path, "its first frame is incomplete")
            opening = first_frame(source, MAX_ROW_BYTES)
            source.seek(end)
        else:
            opening, name = source.readline(), name.removesuffix(".zstd")
        FrameWriter(copy, text.compressed).write(_moved(opening, workspace))
        shutil.copyfileobj(source, copy)
    for stale in ("sessions", "storages"):
        shutil.rmtree(home / stale, ignore_errors=True)
    folder = session_folder(home, str(workspace), header.id)
    folder.mkdir(parents=True)
    incoming.rename(folder / name)
    return Placed(header.id, header.version, text.compressed, header.agent_preset)


def session_log(home: Path, workspace: Path, session_id: str) -> Path:
    return resolve_log(session_folder(home, str(workspace), session_id))


def _moved(opening: bytes, workspace: Path) -> bytes:
    line, newline, rest = opening.partition(b"\n")
    if not line.removeprefix(codecs.BOM_UTF8).strip():
        return opening  # The harness refuses a log that opens with an empty row.
    bom = codecs.BOM_UTF8 if line.startswith(codecs.BOM_UTF8) else b""
    header = encode_row({**json.loads(line), "cwd": str(workspace)})
    return bom + header.removesuffix(b"\n") + newline + rest
