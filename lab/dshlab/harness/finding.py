"""Finding the user's profiles, and their own install of DSH."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dshlab.harness.errors import HarnessUnavailable
from dshlab.log.discovery import resolve_log
from dshlab.log.errors import LabError
from dshlab.log.homes import dsh_home, expanded, find_homes

DSH_PACKAGE = "node_modules/@deepseek-ai/dsh"

# Where the package may lie: in the resources of a desktop app, or in a project or an npm prefix.
_IN_AN_APP = tuple(
    f"{resources}/{depth}{DSH_PACKAGE}"
    for resources in ("resources", "Resources", "Contents/Resources")
    for depth in ("", "*/", "*/*/")
)
_PLACES = (DSH_PACKAGE, "@deepseek-ai/dsh", f"*/{DSH_PACKAGE}", *_IN_AN_APP)
_WHEEL_EXECUTABLES = ("*/runtime/deepseek-harness-*", "runtime/deepseek-harness-*")
_DESKTOP_NAMES = ("*[Dd]eep[Ss]eek*[Hh]arness*", "[Dd][Ss][Hh]*")


def find_profile(name: str | None = None, log: Path | None = None) -> Path:
    """The folder of a profile or, with no name, of the only one.

    It is sought in `$DSH_HOME`, then in the home that holds `log`, then in the usual homes.
    """
    with suppress(LabError):
        log = log and resolve_log(log)
    around = log.absolute().parents if log else ()
    its_home = [folder.parent for folder in around if folder.name == "sessions"]
    chosen = [dsh_home()] if os.environ.get("DSH_HOME") else []
    homes = dict.fromkeys(
        [*chosen, *its_home, dsh_home(), *find_homes(), *(around if name else ())]
    )
    profiles = {home: _profiles_of(home) for home in homes}
    for home, names in profiles.items():
        if name and (home / "profiles" / name / "package.json").is_file():
            return home / "profiles" / name  # An absolute `name` wins the join.
        if not name and len(names) == 1:
            return home / "profiles" / names[0]
        if not name and names:
            choices = " or ".join(f"--profile {known}" for known in names)
            raise LabError(f"{home} has several profiles. Choose one: {choices}.")
    home, names = next(((h, n) for h, n in profiles.items() if n), (dsh_home(), []))
    raise LabError(
        f"There is no profile {f'{name!r} ' if name else ''}in {home / 'profiles'}. "
        + (f"It has: {', '.join(names)}." if names else "Set DSH_HOME to your DSH home.")
    )


def _profiles_of(home: Path) -> list[str]:
    return sorted(path.parent.name for path in home.glob("profiles/[!.]*/package.json"))


def locate_install(path: Path) -> Path:
    """The folder of the package `@deepseek-ai/dsh` that `path` leads to, or else an executable."""
    if not path.exists():
        raise HarnessUnavailable(f"There is no DSH at {path}.")
    real = path.resolve()
    if real.is_file():
        if _is_package(real.parent.parent):
            return real.parent.parent
        # A desktop app keeps the package in its resources, and npm's shims for Windows beside them.
        app = real.parent.parent if real.parent.name == "MacOS" else real.parent
        nearby = _packages_in(app, _IN_AN_APP)
        if real.suffix in (".cmd", ".ps1"):
            nearby = _packages_in(real.parent, (DSH_PACKAGE, "../@deepseek-ai/dsh"))
        return nearby[0] if nearby else real
    if _is_package(real):
        return real
    executables = [file for place in _WHEEL_EXECUTABLES for file in real.glob(place)]
    if found := _packages_in(real, _PLACES) or sorted(executables, key=lambda f: len(f.name)):
        return found[0]
    raise HarnessUnavailable(
        f"{path} holds no {DSH_PACKAGE}. Name the dsh command, or the folder it was installed in. "
        "An app that keeps DSH inside app.asar must be unpacked first: npx @electron/asar extract."
    )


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
                yield from _packages_in(app, _IN_AN_APP)
