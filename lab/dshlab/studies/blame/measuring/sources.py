"""Which plugin a source file belongs to."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from dshlab.harness.options import PACKAGE
from dshlab.studies.blame.records import Origin, PluginInfo

_PACKAGE_FOLDER = re.compile(r".*/node_modules/(?:@[^/]+/)?[^/]+/")
_LAB_FILES = tuple(
    f"{PACKAGE.as_uri()}/{name}" for name in ("studies/blame/plugins/", "harness/plugins/")
)
_FILE_ROW_PREFIX = "dshlab-"


class Sources:
    """Built from the rows that the blame plugin describes; a later row replaces an earlier one."""

    def __init__(
        self, harness_url: str, rows: Iterable[dict[str, Any]], replaced: Iterable[dict[str, str]]
    ) -> None:
        self._harness = _path(harness_url)
        self._rows: dict[str, dict[str, Any]] = {row["id"]: row for row in rows}
        self._main_files = {key: _main_file(row) for key, row in self._rows.items()}
        self._origins = {key: self._origin(key) for key in self._rows}
        self._owners: dict[str, str | None] = {}
        self._replaced = list(replaced)

    def plugins(self) -> list[PluginInfo]:
        return [self._info(key, row) for key, row in self._rows.items()]

    def owner(self, url: str | None) -> str | None:
        """The key of the plugin that a file is part of. Libraries belong to nobody."""
        if not url:
            return None
        if url not in self._owners:
            self._owners[url] = self._find_owner(_path(url))
        return self._owners[url]

    def listener_owner(self, url: str | None, registered_by: str | None) -> str | None:
        """A plugin may register on another's context, so foreign code outranks the registration."""
        author = self.owner(url)
        is_foreign = self._origins.get(author or "", "stock") != "stock"
        if is_foreign and self._origins.get(registered_by or "", "stock") == "stock":
            return author
        return self.known(registered_by) or author

    def known(self, key: str | None) -> str | None:
        return key if key in self._rows else None

    def _origin(self, key: str) -> Origin:
        row, file = self._rows[key], self._main_files[key]
        if _is_lab(file):
            return "lab"
        if row["row"].startswith(_FILE_ROW_PREFIX) and row["module"].startswith("file:"):
            return "file"
        if file.startswith(self._harness):
            return "stock"
        is_unlocated_stock = not file and row["module"].startswith(("@deepseek-ai/", "cordis:"))
        return "stock" if is_unlocated_stock else "profile"

    def _info(self, key: str, row: dict[str, Any]) -> PluginInfo:
        is_file = row["module"].startswith(("file:", "/", ".")) or "\\" in row["module"]
        module = short_name(row["module"]) if is_file else row["module"]
        replaces = {
            f"{method['service']}.{method['method']}"
            for method in self._replaced
            if self.owner(method["url"]) == key
        }
        return PluginInfo(
            key=key,
            name=wellformed(row["name"] or (PurePosixPath(module).stem if is_file else module)),
            row=row["row"],
            origin=self._origins[key],
            module=module,
            replaces=tuple(sorted(replaces)),
        )

    def _find_owner(self, file: str) -> str | None:
        if _is_lab(file):
            return next((key for key, origin in self._origins.items() if origin == "lab"), None)
        for key, main in self._main_files.items():
            if file == main:
                return key
        if package := _PACKAGE_FOLDER.match(file):
            for key, main in self._main_files.items():
                named = f"/node_modules/{self._rows[key]['module']}/"
                if main.startswith(package[0]) if main else package[0].endswith(named):
                    return key
            return None
        # A helper beside or below a plugin's main file is its own, unless others share the folder.
        folders = {
            key: main.rpartition("/")[0] + "/"
            for key, main in self._main_files.items()
            if main and self._origins[key] in ("file", "profile")
        }
        nearest = max((f for f in folders.values() if file.startswith(f)), key=len, default=None)
        claimants = [key for key, folder in folders.items() if folder == nearest]
        return claimants[0] if len(claimants) == 1 else None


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


def wellformed(text: str) -> str:
    """JavaScript strings may hold lone surrogates, which records cannot."""
    return text.encode("utf-8", "backslashreplace").decode()


def _main_file(row: dict[str, Any]) -> str:
    module: str = row["module"]
    return _path(module if module.startswith("file:") else row.get("url") or "")


def _path(url: str) -> str:
    return unquote(url.partition("?")[0]).removeprefix("file://").replace("\\", "/")


def _is_lab(path: str) -> bool:
    return path.startswith(tuple(map(_path, _LAB_FILES)))
