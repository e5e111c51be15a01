"""The names and versions of a user's plugins, read from their manifests. None is run."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from dshlab.harness.home.patch_edits import PATCH_NAME

_PACKAGE = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]{1,40})?")
_MODULE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts")
_STOCK = ("@deepseek-ai/", "cordis:")


class _PatchLoader(yaml.CBaseLoader):
    """Every value is text, but for code, which may hold anything and is dropped."""


_PatchLoader.add_constructor("tag:yaml.org,2002:js", lambda *_: None)


class SharedPlugin(msgspec.Struct, frozen=True):
    name: str  # Of the package, or of the file without its folder.
    version: str | None = None

    @property
    def is_file(self) -> bool:
        return self.name.endswith(_MODULE_SUFFIXES)


def bare_name(name: str) -> str:
    """A name with no folder or query in it, and nothing that a shell or a web page would act on."""
    if _PACKAGE.fullmatch(name):
        return name
    path = re.split(r"(?<=\w)\?", name)[0]
    last = re.split(r"[/\\]", path.rstrip("/\\"))[-1]
    return re.sub(r"[^\w.-]+", "-", last).lstrip(".-") or "unnamed"


def plugin_at(path: Path) -> SharedPlugin:
    """A plugin's file, or its package folder."""
    manifest = _manifest(path)
    version = str(manifest.get("version"))
    return shared_plugin(str(manifest.get("name") or path.name), version)


def shared_plugin(name: str, version: str | None) -> SharedPlugin:
    """What stands in the place of a version may be a path or an address."""
    return SharedPlugin(bare_name(name), version if _VERSION.fullmatch(version or "") else None)


def loaded_plugin(module: str, version: str | None) -> SharedPlugin:
    """A row may load a part of a package."""
    package = _PACKAGE.match(module)
    return shared_plugin(package[0] if package and "/" in module else module, version)


def plugins_of_profile(profile: Path, notes: list[str]) -> Iterator[SharedPlugin]:
    """Its bundles, and the rows that its own patch and that of its home insert."""
    modules: list[object] = []
    with suppress(LookupError, TypeError):
        modules += _manifest(profile)["dsh"]["profile"]["bundles"]
    for owner, folder in (("profile", profile), ("home", profile.parent.parent)):
        try:
            if (patch := folder / PATCH_NAME).is_file():
                modules += _inserted_modules(yaml.load(patch.read_bytes(), _PatchLoader))
        except (OSError, yaml.YAMLError, RecursionError):  # DSH may read it, but is never started.
            notes.append(f"The {owner}'s {PATCH_NAME} was not readable, so plugins may be missing.")
    for module in modules:
        if isinstance(module, str) and module and not module.startswith(_STOCK):
            package = _PACKAGE.match(module)
            place = profile / "node_modules" / package[0] if package else None
            yield plugin_at(place) if place and place.is_dir() else shared_plugin(module, None)


def _inserted_modules(rows: object) -> Iterator[object]:
    for row in rows if isinstance(rows, list) else ():
        if isinstance(row, dict) and not _is_true(row.get("disabled")):
            yield row.get("name")
            yield from _inserted_modules(row.get("insert"))
            yield from _inserted_modules(row.get("config") if _is_true(row.get("group")) else None)


def _is_true(value: object) -> bool:
    return value in ("true", "True", "TRUE")


def _manifest(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(manifest := json.loads((folder / "package.json").read_bytes()), dict):
            return manifest
    return {}
