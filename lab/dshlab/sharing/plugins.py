"""The names and versions of a user's plugins, read from their manifests. None is run."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from dshlab.harness.home.config_files import read_config
from dshlab.harness.profiles import (
    PACKAGE_NAME,
    bundles_of,
    own_patches,
    read_manifest,
    rows_in,
    version_at,
)
from dshlab.log.errors import LabError

_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]{1,40})?")
_MODULE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts")
_STOCK = ("@deepseek-ai/", "cordis:")


class SharedPlugin(msgspec.Struct, frozen=True):
    name: str  # Of the package, or of the file without its folder.
    version: str | None = None

    @property
    def is_file(self) -> bool:
        return self.name.endswith(_MODULE_SUFFIXES)


def bare_name(name: str) -> str:
    """A name with no folder or query in it, and nothing that a shell or a web page would act on."""
    if PACKAGE_NAME.fullmatch(name):
        return name
    path = re.split(r"(?<=\w)\?", name)[0]
    last = re.split(r"[/\\]", path.rstrip("/\\"))[-1]
    return re.sub(r"[^\w.-]+", "-", last).lstrip(".-") or "unnamed"


def plugin_at(path: Path) -> SharedPlugin:
    """A plugin's file, or its package folder."""
    name = None
    with suppress(LabError):
        name = read_manifest(path).get("name")
    return shared_plugin(str(name or path.name), version_at(path))


def shared_plugin(name: str, version: str | None) -> SharedPlugin:
    return SharedPlugin(bare_name(name), safe_version(version))


def safe_version(version: str | None) -> str | None:
    """What stands in the place of a version may be a path or an address."""
    return version if _VERSION.fullmatch(version or "") else None


def loaded_plugin(module: str, version: str | None) -> SharedPlugin:
    """A row may load a part of a package."""
    package = PACKAGE_NAME.match(module)
    return shared_plugin(package[0] if package and "/" in module else module, version)


def plugins_of_profile(profile: Path, notes: list[str]) -> Iterator[SharedPlugin]:
    """Its bundles, and the rows that its own patch and that of its home insert."""
    modules: list[object] = []
    try:
        modules += bundles_of(profile)
    except LabError:
        notes.append("The profile's package.json was not readable, so plugins may be missing.")
    for owner, patch in zip(("profile", "home"), own_patches(profile), strict=False):
        rows = None
        with suppress(LabError, OSError):  # DSH may read it, but is never started.
            rows = (patch.is_file() and read_config(patch)) or []
        modules += [row.get("name") for row in rows_in(rows, with_disabled=False)]
        if not isinstance(rows, list):
            notes.append(f"The {owner}'s {patch.name} was not readable, so plugins may be missing.")
    for module in modules:
        if isinstance(module, str) and module and not module.startswith(_STOCK):
            package = PACKAGE_NAME.match(module)
            place = profile / "node_modules" / package[0] if package else None
            yield plugin_at(place) if place and place.is_dir() else shared_plugin(module, None)
