"""Finding logs, and where the harness expects one to be."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from dshlab.log.errors import LabError, LabWarning, LogError

Paths = Path | str | Iterable[Path | str] | None

_LOG_NAME = re.compile(r"session(?:\.v([1-9][0-9]*))?\.jsonl(\.zstd)?", re.IGNORECASE)
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")
_MAX_KEY_CHARACTERS = 251


def dsh_home() -> Path:
    return Path(os.environ.get("DSH_HOME") or "~/.dsh").expanduser()


def session_folder(home: Path, cwd: str | None, session_id: str) -> Path:
    """The only place where the harness accepts a log with this header."""
    escaped_id = "~002E" * len(session_id) if session_id in (".", "..") else _escape(session_id)
    return home / "sessions" / project_key(cwd) / escaped_id


def project_key(cwd: str | None) -> str:
    if cwd is None:
        return "_no-cwd"
    key = _escape(re.sub(r"[/\\:]+", "-", cwd)).lstrip("-") or "root"
    return f"--{key[:_MAX_KEY_CHARACTERS]}--"


def _escape(text: str) -> str:
    def code_units(unsafe: re.Match[str]) -> str:
        return "~" + unsafe[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()

    return _UNSAFE.sub(code_units, text)


def find_logs(paths: Paths = None) -> list[Path]:
    """The current log of every session at or under the paths, each once; by default, your own."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
    roots = [Path(path).expanduser() for path in given] or [dsh_home()]
    visited: set[tuple[int, int]] = set()
    logs: list[Path] = []
    missing = [root for root in roots if not root.exists()]
    for root in roots:
        if root not in missing:
            logs += _walk(root, visited) if root.is_dir() else _unvisited(root, visited)
    if missing and not logs:
        hint = "" if given else " Set DSH_HOME, or give the path of a DSH home or a log."
        raise LabError(f"{missing[0]} does not exist.{hint}")
    if not logs:
        raise LabError(
            f"No session log (session.jsonl.zstd, session.v4.jsonl.zstd or the like) is under "
            f"{', '.join(map(str, roots))}. A log with another name must be given by that name."
        )
    for root in missing:
        warnings.warn(f"{root} does not exist", LabWarning, stacklevel=2)
    return logs


def resolve_log(log: Path | str) -> Path:
    """The file itself, or the current log of the one session in a folder."""
    path = Path(log).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        raise LogError(path, "is not a regular file" if path.exists() else "does not exist")
    first, *others = find_logs(path)
    if others:
        raise LogError(
            path, f"holds {len(others) + 1} sessions. Name one; `dshlab scan --all` lists them."
        )
    return first


def _unvisited(path: Path, visited: set[tuple[int, int]]) -> Iterator[Path]:
    """Yield the path unless a link or an overlapping argument has led to it before."""
    try:
        status = path.stat()
    except OSError:  # Reading it will say why.
        yield path
        return
    identity = (status.st_dev, status.st_ino)
    if not status.st_ino or identity not in visited:
        visited.add(identity)
        yield path


def _walk(folder: Path, visited: set[tuple[int, int]]) -> Iterator[Path]:
    if not any(_unvisited(folder, visited)):
        return
    try:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry.is_dir() for entry in listing}
    except OSError as error:
        warnings.warn(f"{folder} was skipped: {error.strerror}", LabWarning, stacklevel=1)
        return
    generations = [
        (int(match[1] or 0), bool(match[2]), name)
        for name, is_folder in entries.items()
        if not is_folder and (match := _LOG_NAME.fullmatch(name))
    ]
    if generations:
        yield from _unvisited(folder / max(generations)[2], visited)
    folders = sorted(name for name, is_folder in entries.items() if is_folder)
    # The rest of a home holds plugins, with thousands of files and fixtures of their own.
    for name in ["sessions"] if "sessions" in folders else folders:
        yield from _walk(folder / name, visited)
