"""Which plugin a source file belongs to."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from dshlab.recorder.trace import Origin, PluginInfo

_PACKAGE_NAME = re.compile(r".*/node_modules/((?:@[^/]+/)?[^/]+)/")
RECORDER_COPY = "dshlab-recorder"  # The folder of the instruments in a recording.
_LAB_FILE = re.compile(rf"/(dshlab/(harness|recorder|engine)/plugins|{RECORDER_COPY})/")
_FILE_MODULE = re.compile(r"file:|data:|[/.~]|\w:/|.*\\")
_GIVEN_ROW = re.compile(r"dshlab-\d+-")
UNNAMED_ROW = re.compile(r"dshlab-unnamed-(\d+)-(.*)")
_EXPORTED_NAME = re.compile(r"""export\s+const\s+name\s*=\s*(['"])([^'"\\\n]+)\1""")

Row = dict[str, Any]


class Sources:
    """Built from the rows that the instruments describe; a later row replaces an earlier one.

    A foreign row's `url` is its file, or its package's folder with a closing slash.
    """

    def __init__(self, rows: Iterable[Row], replaced: Iterable[dict[str, str]] = ()) -> None:
        self._rows: dict[str, Row] = {row["id"]: row for row in rows}
        self._places = {key: _path(row["url"]) for key, row in self._rows.items() if "url" in row}
        self._replaced = list(replaced)
        self.owner = cache(self._owner)

    def plugins(self) -> list[PluginInfo]:
        return [self._info(key, row) for key, row in self._rows.items()]

    def is_foreign(self, key: str | None) -> bool:
        return key in self._rows and self._rows[key]["origin"] == "foreign"

    def known(self, key: str | None) -> str | None:
        return key if key in self._rows else None

    def _info(self, key: str, row: Row) -> PluginInfo:
        is_file = _FILE_MODULE.match(row["module"]) is not None
        module = short_name(row["module"]) if is_file else row["module"]
        origin: Origin = row["origin"]
        if self.is_foreign(key):
            origin = "file" if _GIVEN_ROW.match(row["row"]) else "profile"
        replaces = {
            f"{method['service']}.{method['method']}"
            for method in self._replaced
            if self.is_foreign(key) and self.owner(method["url"]) == key
        }
        name = row.get("name") or (is_file and (_written_name(row) or PurePosixPath(module).stem))
        return PluginInfo(
            key=key,
            name=wellformed(name or module),
            row="" if UNNAMED_ROW.match(row["row"]) else row["row"],
            origin=origin,
            module=module,
            replaces=tuple(sorted(replaces)),
            version=str(row["version"])[:40] if row.get("version") else None,
            part_of=wellformed(row["part_of"][:100]) if row.get("part_of") else None,
        )

    def _owner(self, url: str | None) -> str | None:
        """The key of the plugin that a file is part of. A shared library belongs to nobody."""
        if not url:
            return None
        file = _path(url)
        if _is_lab(file):
            return next((key for key, row in self._rows.items() if row["origin"] == "lab"), None)
        for key, place in self._places.items():
            is_inside = place.endswith("/") and file.startswith(place)
            if file == place or (is_inside and "node_modules/" not in file[len(place) :]):
                return key
        if package := _PACKAGE_NAME.match(file):
            return self._package_owner(package[1], file.partition("/node_modules/")[0])
        # A helper beside or below a plugin's file is its own, unless others share the folder.
        folders = {key: place.rpartition("/")[0] + "/" for key, place in self._places.items()}
        nearest = max((f for f in folders.values() if file.startswith(f)), key=len, default=None)
        claimants = [key for key, folder in folders.items() if folder == nearest]
        return claimants[0] if len(claimants) == 1 else None

    def _package_owner(self, name: str, installed_in: str) -> str | None:
        if name.startswith("@deepseek-ai/"):
            return next((key for key, row in self._rows.items() if row["module"] == name), None)
        users = {  # The harness has its own copy of many a library, which is nobody's.
            row["url"]: key
            for key, row in reversed(self._rows.items())
            if name in row.get("libraries", ()) and self._places[key].startswith(f"{installed_in}/")
        }
        return next(iter(users.values())) if len(users) == 1 else None


def _written_name(row: Row) -> str | None:
    """A module that never finished loading has exported nothing, but its text tells."""
    if "url" not in row:
        return None
    with suppress(OSError):
        file = Path(url2pathname(urlsplit(row["url"]).path))
        if found := _EXPORTED_NAME.search(file.read_text(encoding="utf-8", errors="replace")):
            return found[2]
    return None


@lru_cache(maxsize=4096)
def short_name(url: str) -> str:
    """A file from its package down, or its bare name, so that no folder of the user's shows."""
    path = _path(url)
    if url.startswith("node:"):
        return url
    if url.startswith("data:"):  # The address is the whole source.
        return "data:"
    if _is_lab(path):
        return f"dshlab/{path.rpartition('/')[2]}"
    return path.rpartition("/node_modules/" if "/node_modules/" in path else "/")[2]


def given_name(row: str) -> str:
    """A row's id, without what the lab put before it to load a file or to name the row."""
    unnamed = UNNAMED_ROW.match(row)
    return unnamed[2] if unnamed else _GIVEN_ROW.sub("", row, count=1)


def wellformed(text: str) -> str:
    """JavaScript strings may hold lone surrogates, which records cannot."""
    return text.encode("utf-8", "backslashreplace").decode()


def _path(url: str) -> str:
    return unquote(url.partition("?")[0]).removeprefix("file://").replace("\\", "/")


def _is_lab(path: str) -> bool:
    return _LAB_FILE.search(path) is not None
