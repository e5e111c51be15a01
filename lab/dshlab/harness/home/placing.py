"""Putting a copy of a log where the harness will look for it, damage and all."""

import codecs
import glob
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
from dshlab.log.limits import MAX_ROW_BYTES
from dshlab.log.long_paths import extended
from dshlab.log.rewriter import FrameWriter, encode_row
from dshlab.log.text import LogText

# Builds after 0.2.1rc2 use the second name, in the same format.
_DIRECTORY_CHANGES = ("working-directory/change", "workspace-root/change")
_FIRST_FORMAT_WITH_CHANGES = 4
_PRESET_SELECTED = "agent-preset/selected"


@dataclass(frozen=True, slots=True)
class Placed:
    session_id: str
    log_format: int
    compressed: bool
    preset: str | None = None  # Only the web app has presets.


def place(log: Path, home: Path, workspace: Path, previous: Placed | None) -> Placed:
    """Put `log` in a home, in place of the previous session.

    Only working directories change, so that nothing reads or writes the user's project. Every other
    byte, and the framing, stay as they are.
    """
    text, home = LogText(log), extended(home)
    header = text.header
    incoming = home / "incoming"  # The log may be one that this very home holds.
    write_moved(text, incoming, workspace, follows_changes=_changes_directory(text))
    for session_id in {header.id, previous.session_id if previous else header.id}:
        folder = session_folder(home, str(workspace), session_id)
        shutil.rmtree(folder, ignore_errors=True)
        # What the harness cached of the original does not fit a copy that was cut or adapted.
        for cached in home.glob(f"storages/session_projcache/*/{glob.escape(folder.name)}.json"):
            cached.unlink()
    folder = session_folder(home, str(workspace), header.id)
    folder.mkdir(parents=True)
    name = header.format.file_name
    incoming.rename(folder / (name if text.compressed else name.removesuffix(".zstd")))
    return Placed(header.id, header.version, text.compressed)


def selected_preset(log: Path) -> str | None:
    """The agent preset that DSH mounts: the one chosen last, or else the header's."""
    text = LogText(log)
    preset, marker = text.header.agent_preset, _PRESET_SELECTED.encode()
    with suppress(LogError):  # The harness reads no further either.
        for block in text.blocks():
            lines = block.split(b"\n") if marker in block else ()
            for line in (line for line in lines if marker in line):
                with suppress(ValueError, LookupError, TypeError):
                    if (event := json.loads(line))["type"] == _PRESET_SELECTED:
                        preset = event["data"]["agentPreset"]
    return preset if isinstance(preset, str) else None


def write_moved(
    text: LogText, target: Path, workspace: Path, *, follows_changes: bool = False
) -> None:
    """Copy a log with `workspace` as its header's directory, and perhaps as every later one."""
    with text.open() as source, target.open("wb") as copy:
        if text.compressed:
            end = frame_end(source, 0, text.file_bytes)
            if end is None:
                raise LogError(text.path, "its first frame is incomplete")
            opening = first_frame(source, MAX_ROW_BYTES)
            source.seek(end)
        else:
            opening = source.readline()
        writer = FrameWriter(copy, text.compressed)
        writer.write(_redirected(_moved(opening, workspace), workspace))
        for piece in _whole_pieces(text, source) if follows_changes else ():
            writer.write(_redirected(piece, workspace))
        shutil.copyfileobj(source, copy)


def session_log(home: Path, workspace: Path, session_id: str) -> Path:
    return resolve_log(session_folder(home, str(workspace), session_id))


def _mentions_change(rows: bytes) -> bool:
    return any(kind.encode() in rows for kind in _DIRECTORY_CHANGES)


def _changes_directory(text: LogText) -> bool:
    if text.header.version < _FIRST_FORMAT_WITH_CHANGES:
        return False
    with suppress(LogError):  # The harness reads no further either.
        return any(_mentions_change(block) for block in text.blocks())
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
        if _mentions_change(torn):
            yield torn[: torn.rfind(b"\n") + 1]
            start = source.tell()
    source.seek(start)


def _redirected(rows: bytes, workspace: Path) -> bytes:
    lines = rows.split(b"\n")
    for number, line in enumerate(lines):
        if _mentions_change(line):
            with suppress(ValueError, LookupError, TypeError):  # The harness refuses such a row.
                if (event := json.loads(line))["type"] in _DIRECTORY_CHANGES:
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
