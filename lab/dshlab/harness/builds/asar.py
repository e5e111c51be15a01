"""The DSH inside a desktop app's `app.asar`, unpacked into the cache so that Node can run it."""

import json
import shutil
import struct
from pathlib import Path
from typing import Any, BinaryIO

from dshlab.harness.builds.cache import cached, derived_name
from dshlab.harness.errors import HarnessUnavailable

_Folder = dict[str, Any]
_PREAMBLE = struct.Struct("<4xI4xI")  # The size of the padded index, and of its JSON text.


def unpacked_modules(archive: Path) -> Path | None:
    """The `node_modules` that holds `@deepseek-ai/dsh`, or None if the archive has none."""
    try:
        with archive.open("rb") as file:
            padded_bytes, text_bytes = _PREAMBLE.unpack(file.read(_PREAMBLE.size))
            top = json.loads(file.read(text_bytes))["files"]
            way = next(
                (way for way in ("dsh/node_modules", "node_modules") if _has_dsh(top, way)), None
            )
            if way is None:
                return None
            beside = archive.with_name(f"{archive.name}.unpacked") / way

            def unpack(folder: Path) -> None:
                _unpack(_at(top, way), folder / "node_modules", file, 8 + padded_bytes, beside)

            return cached(derived_name("app", archive), unpack) / "node_modules"
    except (OSError, ValueError, LookupError, TypeError, struct.error):
        raise HarnessUnavailable(f"{archive} cannot be read as an app's archive.") from None


def _at(folder: _Folder, way: str) -> _Folder:
    for name in way.split("/"):
        folder = folder.get(name, {}).get("files", {})
    return folder


def _has_dsh(top: _Folder, way: str) -> bool:
    return "package.json" in _at(top, f"{way}/@deepseek-ai/dsh")


def _unpack(folder: _Folder, target: Path, file: BinaryIO, data_at: int, beside: Path) -> None:
    """Native modules and programs are listed, but lie in a folder `beside` the archive."""
    target.mkdir()
    for name, entry in folder.items():
        if Path(name).name != name or name == "..":
            raise ValueError(name)
        if "files" in entry:
            _unpack(entry["files"], target / name, file, data_at, beside / name)
        elif entry.get("unpacked") and (beside / name).is_file():
            shutil.copy(beside / name, target / name)
        elif "offset" in entry:
            file.seek(data_at + int(entry["offset"]))
            (target / name).write_bytes(file.read(entry["size"]))
