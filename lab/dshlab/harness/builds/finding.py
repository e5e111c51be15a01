"""Finding the user's own install of DSH."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from dshlab.harness.builds.asar import unpacked_modules
from dshlab.harness.errors import HarnessUnavailable
from dshlab.log.homes import expanded

DSH_PACKAGE = "node_modules/@deepseek-ai/dsh"

_IN_A_PROJECT = (DSH_PACKAGE, "@deepseek-ai/dsh", f"*/{DSH_PACKAGE}")  # Or in an npm prefix.
_IN_RESOURCES = tuple(f"{depth}{DSH_PACKAGE}" for depth in ("", "*/", "*/*/"))
_WHEEL_EXECUTABLES = ("*/runtime/deepseek-harness-*", "runtime/deepseek-harness-*")
_DESKTOP_NAMES = ("*[Dd]eep[Ss]eek*[Hh]arness*", "[Dd][Ss][Hh]*")


def locate_install(path: Path) -> Path:
    """The folder of the package `@deepseek-ai/dsh` that `path` leads to, or else an executable."""
    if not path.exists():
        raise HarnessUnavailable(f"There is no DSH at {path}.")
    real = path.resolve()
    found = _package_in_app(real) or (_behind_file(real) if real.is_file() else _in_folder(real))
    if found is None:
        raise HarnessUnavailable(
            f"{path} holds no {DSH_PACKAGE}. Name the dsh command, or the folder that has it."
        )
    return found


def _behind_file(file: Path) -> Path | None:
    if _is_package(file.parent.parent):
        return file.parent.parent
    if file.suffix in (".cmd", ".ps1"):  # What npm writes on Windows, in place of a link.
        return next(iter(_packages_in(file.parent, (DSH_PACKAGE, "../@deepseek-ai/dsh"))), file)
    # To ask a desktop app for its version would open it.
    is_app = file.suffix in (".AppImage", ".asar") or (file.parent / "resources.pak").exists()
    return None if is_app or file.parent.name == "MacOS" else file


def _in_folder(folder: Path) -> Path | None:
    executables = [file for place in _WHEEL_EXECUTABLES for file in folder.glob(place)]
    packages = [folder] if _is_package(folder) else _packages_in(folder, _IN_A_PROJECT)
    return next(iter(packages or sorted(executables, key=lambda file: len(file.name))), None)


def _package_in_app(path: Path) -> Path | None:
    """`path` may be a desktop app's folder or program, its resources, or its `dsh` command."""
    folder = path if path.is_dir() else path.parent
    if _is_package(folder) or _is_package(folder.parent):
        return None
    around = [f for f in (folder, *folder.parents[:3]) if f.name.lower() == "resources"]
    for resources in (folder / "resources", folder / "Contents/Resources", *around):
        # An archive comes first: the folder beside it has only the native parts of each package.
        archive = resources / "app.asar"
        if modules := archive.is_file() and unpacked_modules(archive):
            return modules / "@deepseek-ai/dsh"
        if packages := _packages_in(resources, _IN_RESOURCES):
            return packages[0]
    return _package_in_app(folder.parents[1]) if folder.name == "MacOS" else None


def _is_package(folder: Path) -> bool:
    manifest = folder / "package.json"
    is_dsh = manifest.is_file() and b'"@deepseek-ai/dsh"' in manifest.read_bytes()
    return is_dsh and (folder / "lib" / "bin.js").is_file()


def _packages_in(folder: Path, places: tuple[str, ...]) -> list[Path]:
    return [p.resolve() for place in places for p in sorted(folder.glob(place)) if _is_package(p)]


def likely_installs(profile: Path) -> Iterator[Path]:
    """Where the DSH that runs this profile may be, likeliest first."""
    # Up to 0.1.5, DSH links its own packages here at every start.
    yield from _packages_in(profile.parent, (DSH_PACKAGE,))
    is_desktop = profile.name == "desktop" or "dsh-desktop" in profile.parts
    if is_desktop:
        yield from _desktop_installs()
    if command := shutil.which("dsh"):
        yield Path(command)
    caches = (os.environ.get("NPM_CONFIG_CACHE") or "~/.npm", "~/AppData/Local/npm-cache")
    ran = [p for cache in caches for p in _packages_in(expanded(cache), (f"_npx/*/{DSH_PACKAGE}",))]
    yield from sorted(ran, key=lambda package: package.stat().st_mtime, reverse=True)
    if not is_desktop:
        yield from _desktop_installs()


def _desktop_installs() -> Iterator[Path]:
    programs = os.environ.get("PROGRAMFILES", "/opt")
    for folder in ("/Applications", "~/Applications", "~/AppData/Local/Programs", programs):
        for name in _DESKTOP_NAMES:
            for app in sorted(expanded(folder).glob(name)):
                if any(app.glob("resources")) or any(app.glob("Contents/Resources")):
                    yield app
