"""Where DSH keeps its sessions, and how it names their folders."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dshlab.log.long_paths import plain, reachable

_LOG_NAME = re.compile(r"session(?:\.v([1-9][0-9]*))?\.jsonl(\.zstd)?", re.IGNORECASE)
PROJECT_KEY = re.compile(r"--.*--|_no-cwd", re.DOTALL)  # The name of a project's folder.
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")
_MAX_KEY_CHARACTERS = 251
_USUAL_ID_START = "session-"


def expanded(path: Path | str) -> Path:
    """With `~` expanded, which neither cmd.exe nor `make LOGS=~/x` does. `~nobody` is a name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def dsh_home() -> Path:
    """The home of DSH from npm, and of the official desktop app."""
    return expanded(os.environ.get("DSH_HOME") or "~/.dsh")


def find_homes() -> list[Path]:
    """The DSH homes that exist: `dsh_home`, then that of the desktop app which keeps its own."""
    settings_folders = (
        os.environ.get("APPDATA"),
        "~/Library/Application Support",
        os.environ.get("XDG_CONFIG_HOME"),
        "~/.config",
    )
    desktop_homes = [
        expanded(folder) / "dsh-desktop" / "harness" for folder in settings_folders if folder
    ]
    homes: dict[str, Path] = {}
    for home in (dsh_home(), *desktop_homes):
        if os.path.isdir(home):  # noqa: PTH112
            homes.setdefault(os.path.realpath(home), home)
    return list(homes.values())


def is_usual_home(home: Path | None) -> bool:
    """Whether a command finds the sessions and profiles of this home by their names."""
    return home is not None and any(home.resolve() == own.resolve() for own in find_homes())


def home_holding(log: Path) -> Path | None:
    """The DSH home in which the log lies, if it lies in one. Links are not followed."""
    return _home_above(os.path.dirname(os.path.dirname(plain(log))))  # noqa: PTH120


@lru_cache  # A home has thousands of logs in a few projects.
def _home_above(project: str) -> Path | None:
    sessions = Path(project).parent
    return sessions.parent if sessions.name.lower() == "sessions" else None


def sessions_named(name: str, homes: list[Path]) -> list[Path]:
    """The folder of the session with this id or, failing that, of each whose id starts so.

    The `session-` that most ids start with may be left out.
    """
    wanted = _escape(name)
    starts = (wanted.lower(), _USUAL_ID_START + wanted.lower())
    found = [
        project / session
        for home in homes
        for project in map((home / "sessions").joinpath, _names_in(home / "sessions"))
        for session in _names_in(project)
        if session.lower().startswith(starts) and current_log_name(_names_in(project / session))
    ]
    return (
        [folder for folder in found if folder.name == wanted]
        or [folder for folder in found if folder.name.lower() in starts]
        or found
    )


def _names_in(folder: Path) -> Iterator[str]:
    with suppress(OSError):
        yield from sorted(os.listdir(reachable(folder)))  # noqa: PTH208


def current_log_name(names: Iterable[str]) -> str | None:
    """Of the files in one folder, the log of the newest format. Migration leaves the older ones."""
    generations = [
        (int(match[1] or 0), bool(match[2]), name)
        for name in names
        if (match := _LOG_NAME.fullmatch(name))
    ]
    return max(generations)[2] if generations else None


def session_folder(home: Path, cwd: str | None, session_id: str) -> Path:
    """The only place where the harness accepts a log with this header."""
    escaped_id = "~002E" * len(session_id) if session_id in (".", "..") else _escape(session_id)
    return home.joinpath("sessions", project_key(cwd), escaped_id)


def project_key(cwd: str | None) -> str:
    if cwd is None:
        return "_no-cwd"
    key = _escape(re.sub(r"[/\\:]+", "-", cwd)).lstrip("-") or "root"
    return f"--{key[:_MAX_KEY_CHARACTERS]}--"


def _escape(text: str) -> str:
    def code_units(unsafe: re.Match[str]) -> str:
        return "~" + unsafe[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()

    return _UNSAFE.sub(code_units, text)
