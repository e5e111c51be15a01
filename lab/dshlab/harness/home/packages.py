"""The rows that load the plugins of a `Setup`. A package is linked in as `dsh plugin add` would."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dshlab.harness.builds.build import pinned_build
from dshlab.harness.builds.releases import NEWEST
from dshlab.harness.home.config_files import read_config
from dshlab.harness.home.mirror import FolderLink, Item
from dshlab.harness.home.profile import BootProfile
from dshlab.harness.options import Plugin
from dshlab.harness.profiles import PACKAGE_NAME, bundle_patches, read_manifest
from dshlab.log.errors import LabError

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    inserted: list[Row] | None  # The rows of its own patch. None if it is no bundle.

    @property
    def main_row(self) -> Row | None:
        """The row that takes the plugin's config: the one that loads the package itself."""
        rows = self.inserted or []
        return next((row for row in rows if row.get("name") == self.name), next(iter(rows), None))


def read_package(folder: Path) -> Package:
    name = str(read_manifest(folder).get("name") or "unnamed-plugin")
    if not PACKAGE_NAME.fullmatch(name):
        raise LabError(f"{folder / 'package.json'} has the name {name!r}, which npm would refuse.")
    if (patches := bundle_patches(folder)) is None:
        return Package(name, None)
    entries = [entry for file in patches for entry in read_config(file, pinned_build(NEWEST)) or []]
    return Package(name, [row for entry in entries for row in entry.get("insert", [])])


def plugin_rows(plugins: Sequence[Plugin]) -> Iterator[Row]:
    for number, plugin in enumerate(plugins, 1):
        package = read_package(plugin.path) if plugin.path.is_dir() else None
        if package is None or package.inserted is None:
            name = package.name if package else plugin.path.as_uri()
            row = {"id": _row_id(number, plugin), "name": name, "config": dict(plugin.config)}
            yield {"insert": [row]}
        elif plugin.config:
            main = package.main_row
            if main is None or "id" not in main:
                raise LabError(f"{package.name} cannot take a config: give its row an id.")
            yield {"id": main["id"], "config": {**(main.get("config") or {}), **plugin.config}}


def linked_packages(
    plugins: Sequence[Plugin], profile: BootProfile
) -> tuple[dict[str, Any] | None, dict[str, Item]]:
    """The profile's manifest and files, with each package in place of any of the same name."""
    manifest, files = deepcopy(profile.manifest), dict(profile.files)
    for folder in (plugin.path for plugin in plugins if plugin.path.is_dir()):
        package = read_package(folder)
        link = f"{profile.folder}/node_modules/{package.name}"
        files = {name: item for name, item in files.items() if not name.startswith(f"{link}/")}
        files[link] = FolderLink(str(folder))
        manifest = manifest or profile.stock_manifest
        manifest.setdefault("dependencies", {})[package.name] = f"link:{folder}"
        bundles = manifest["dsh"]["profile"]["bundles"]
        if package.inserted is not None and package.name not in bundles:
            bundles.append(package.name)
    return manifest, files


def _row_id(number: int, plugin: Plugin) -> str:
    return f"dshlab-{number}-{plugin.path.stem}"
