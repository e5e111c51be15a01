"""Where a log lies for DSH, whatever links or relative path it was named by."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dshlab.log.errors import LabError
from dshlab.log.homes import find_homes, home_holding, session_folder
from dshlab.log.long_paths import plain, reachable
from dshlab.log.text import LogText


def places_of(log: Path) -> list[Path]:
    """Each path `HOME/sessions/PROJECT/SESSION/NAME` that is known to lead to the log."""
    # Only the shell knows through which links it came to the working directory.
    names = (Path(os.environ.get("PWD", ""), log), log, log.parent.resolve() / log.name)
    spelled = [Path(os.path.abspath(name)) for name in (*names, log.resolve())]  # noqa: PTH100
    in_a_home = [path for path in spelled if home_holding(path) and _leads_to(path, log)]
    return list(dict.fromkeys(in_a_home + places_in(find_homes(), log)))


def places_in(homes: Iterable[Path], log: Path) -> list[Path]:
    """A link cannot be followed backwards, so this looks from each home towards the log."""
    real = log.resolve()
    endings = [Path(*real.relative_to(real.anchor).parts[-3:])]
    with suppress(LabError):
        header = LogText(log).header
        folder = Path(*session_folder(Path(), header.cwd, header.id).parts[1:])
        name = header.format.file_name
        endings += [folder / name, folder / name.removesuffix(".zstd")]
    paths = (reachable(home.absolute() / "sessions" / end) for home in homes for end in endings)
    return [path for path in paths if _leads_to(path, log)]


def homes_of(log: Path) -> set[Path]:
    return {Path(plain(place)).parents[3].resolve() for place in places_of(log)}


def _leads_to(path: Path, log: Path) -> bool:
    """A hard link in another folder does not: a repair leaves that file as it is."""
    with suppress(OSError):
        return path.samefile(log) and path.resolve().parent.samefile(log.resolve().parent)
    return False
