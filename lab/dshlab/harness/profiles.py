"""A user's profiles as they lie on disk: where they are, and what they list. Nothing is run."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dshlab.log.discovery import resolve_log
from dshlab.log.errors import LabError
from dshlab.log.homes import dsh_home, find_homes, home_holding

PATCH_NAME = "cordis.patch.yml"
PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")


def find_profile(name: str | None = None, log: Path | None = None) -> Path:
    """The folder of a profile or, with no name, of the only one.

    It is sought in `$DSH_HOME`, then in the home that holds `log`, then in the usual homes.
    """
    with suppress(LabError):
        log = log and resolve_log(log)
    around = log.absolute().parents if log else ()
    its_home = filter(None, [log and home_holding(log)])
    chosen = [dsh_home()] if os.environ.get("DSH_HOME") else []
    homes = dict.fromkeys(
        [*chosen, *its_home, dsh_home(), *find_homes(), *(around if name else ())]
    )
    profiles = {home: profile_names(home) for home in homes}
    for home in homes:
        if name and (home / "profiles" / name / "package.json").is_file():
            return home / "profiles" / name  # An absolute `name` wins the join.
        if not name and (only := only_profile(home)):
            return only
    home, names = next(((h, n) for h, n in profiles.items() if n), (dsh_home(), []))
    raise LabError(
        f"There is no profile {f'{name!r} ' if name else ''}in {home / 'profiles'}. "
        + (f"It has: {', '.join(names)}." if names else "Set DSH_HOME to your DSH home.")
    )


def only_profile(home: Path) -> Path | None:
    """None if the home has no profile. If it has several, the error says how to choose."""
    names = profile_names(home)
    if len(names) > 1:
        choices = " or ".join(f"--profile {name}" for name in names)
        raise LabError(f"{home} has several profiles. Choose one: {choices}.")
    return home / "profiles" / names[0] if names else None


def profile_names(home: Path) -> list[str]:
    return sorted(path.parent.name for path in home.glob("profiles/[!.]*/package.json"))


def home_of(profile: Path) -> Path | None:
    """The DSH home that holds a profile, if it is in one."""
    home = profile.parent.parent
    return home if profile.parent.name == "profiles" and home != Path.home() else None


def own_patches(profile: Path) -> list[Path]:
    """The profile's and then its home's, as DSH applies them. They need not exist."""
    return [folder / PATCH_NAME for folder in (profile, home_of(profile)) if folder]


def read_manifest(folder: Path, encoding: str = "utf-8-sig") -> dict[str, Any]:
    """The package.json of a profile or a package."""
    file = folder / "package.json"
    try:
        manifest = json.loads(file.read_text(encoding, errors="replace"))  # As Node reads it.
    except json.JSONDecodeError as error:
        raise LabError(f"{file} is not valid JSON in UTF-8: {error}.") from None
    except (OSError, ValueError):
        manifest = None
    if not isinstance(manifest, dict):
        raise LabError(f"{file} is not a package manifest.")
    return manifest


def version_at(package: Path) -> str | None:
    with suppress(LabError, KeyError):
        return str(read_manifest(package)["version"])
    return None


def bundles_of(profile: Path) -> list[str]:
    match read_manifest(profile):
        case {"dsh": {"profile": {"bundles": list(bundles)}}}:
            return [bundle for bundle in bundles if isinstance(bundle, str)]
    raise LabError(f"{profile / 'package.json'} does not list dsh.profile.bundles.")


def bundle_patches(package: Path) -> list[Path] | None:
    """None if the package is no bundle."""
    match read_manifest(package):
        case {"dsh": {"bundle": {"patch": str() | list() as patch}}}:
            return [package / file for file in ([patch] if isinstance(patch, str) else patch)]
    return None


def rows_in(patch: object, *, with_disabled: bool = True) -> Iterator[dict[str, Any]]:
    """The rows of a parsed patch, with those that it inserts and those of groups."""
    for row in patch if isinstance(patch, list) else ():
        if isinstance(row, dict) and (with_disabled or row.get("disabled") not in (True, "true")):
            yield row
            for inner in (row.get("insert"), row.get("group") and row.get("config")):
                yield from rows_in(inner, with_disabled=with_disabled)
