"""From what the user gave to logs: files, folders, zips, session ids, or nothing at all."""

import errno
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from dshlab.log.errors import LabError, LabWarning, LogError
from dshlab.log.files import archive_of, file_kind
from dshlab.log.homes import (
    PROJECT_KEY,
    current_log_name,
    dsh_home,
    expanded,
    find_homes,
    sessions_named,
)
from dshlab.log.long_paths import extended, reachable
from dshlab.log.stores import STORE_FOLDER, store_in
from dshlab.text import first_few

Paths = Path | str | Iterable[Path | str] | None

_EXPORT_NAME = re.compile(r"dsh-session-.+\.zip", re.IGNORECASE)
# These hold plugins and caches, with thousands of files and test logs of their own.
_NEVER_SEARCHED = frozenset({"node_modules", ".git"})
_REST_OF_A_HOME = frozenset({"profiles", "storages", "attachments", "cache"})
_MAX_LISTED = 5


class Survey:
    """The current log of every session at or under the paths, each once. None means your homes."""

    def __init__(self, paths: Paths = None) -> None:
        self.logs: list[Path] = []
        self.unread: list[LogError] = []  # Folders, stores and zips that may hold more sessions.
        self.homes = find_homes() if paths is None else []  # Those searched for want of a path.
        self._visited: set[object] = set()
        if paths is None:
            if not self.homes:
                raise LabError(
                    f"{dsh_home()} does not exist. "
                    "Set DSH_HOME, or give the path of a DSH home or a log."
                )
            roots = [h / "sessions" if os.path.lexists(h / "sessions") else h for h in self.homes]
        else:
            given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
            if not given:
                raise LabError("The list of paths is empty, so there is no log to read.")
            roots = list(map(expanded, given))
        for root in roots:
            self._add(root)
        if self.logs:
            return
        if self.unread:
            raise self.unread[0]
        raise LabError(
            f"No session log (session.jsonl.zstd, session.v4.jsonl.zstd or the like) is under "
            f"{', '.join(map(str, roots))}. A log with another name must be given by that name."
        )

    def _add(self, given: Path) -> None:
        path = reachable(given)
        try:
            if os.path.isdir(path):  # noqa: PTH112
                self._walk(path)
            elif archive := path if file_kind(path) == "zip" else archive_of(path):
                self._add_zipped(archive, path)
            elif _exists(path):
                self._add_file(path)
            else:
                self._walk(_session_named(given))
        except LogError as error:
            self.unread.append(error)

    def _add_file(self, log: Path) -> None:
        if self._is_new(log):
            self.logs.append(log)

    def _add_zipped(self, archive: Path, under: Path) -> None:
        from dshlab.log.zips import logs_in

        if not (logs := logs_in(archive, under)):
            raise LogError(under, "no session log (session.jsonl or the like) is in this zip")
        self.logs += [log for log in logs if self._is_new(archive, log.relative_to(archive))]

    def _is_new(self, path: Path, member: Path | None = None) -> bool:
        """Whether no link or overlapping argument has led here before."""
        try:
            status = path.stat()
        except OSError:  # Reading it will say why.
            return True
        place = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
        is_new = (place, member) not in self._visited
        self._visited.add((place, member))
        return is_new

    def _walk(self, root: Path) -> None:
        waiting, found_before = [root], len(self.logs)
        while waiting:
            folder = reachable(waiting.pop())
            if not self._is_new(folder):
                continue
            folders, files = self._list(folder)
            if name := current_log_name(files):
                self._add_file(reachable(folder / name))
            for name in sorted(filter(_EXPORT_NAME.fullmatch, files)):
                self._add(folder / name)
            if STORE_FOLDER in folders:
                folders.remove(STORE_FOLDER)
                self._add_store(folder)
            folders -= _NEVER_SEARCHED | (_REST_OF_A_HOME if "sessions" in folders else set())
            waiting += [folder / name for name in sorted(folders, reverse=True)]
        # A store above the root may hold sessions of this project, or this very session.
        place = Path(os.path.abspath(root))  # noqa: PTH100
        if place.name == STORE_FOLDER or PROJECT_KEY.fullmatch(place.name):
            self._add_store(place.parent)
        elif len(self.logs) == found_before and PROJECT_KEY.fullmatch(place.parent.name):
            self._add_store(place.parent.parent)

    def _add_store(self, sessions: Path) -> None:
        if (store := store_in(sessions)) and self._is_new(sessions, Path(STORE_FOLDER)):
            self.unread.append(store)

    def _list(self, folder: Path) -> tuple[set[str], list[str]]:
        folders: set[str] = set()
        files: list[str] = []
        try:
            with os.scandir(folder) as listing:
                for entry in listing:
                    if self._is_folder(entry):
                        folders.add(entry.name)
                    else:
                        files.append(entry.name)
        except OSError as error:
            self.unread.append(LogError(folder, f"this folder cannot be read: {error.strerror}"))
        return folders, files

    def _is_folder(self, entry: os.DirEntry[str]) -> bool:
        try:
            if entry.is_symlink():
                entry.stat()  # `is_dir` is silent about a link to a disk that is not there.
            return entry.is_dir()
        except OSError as error:
            skipped = LogError(Path(entry.path), f"this link cannot be followed: {error.strerror}")
            if current_log_name([entry.name]):
                pass  # It is reported when it is read.
            elif error.errno in (errno.ELOOP, errno.ENOENT):  # No session can lie behind it.
                warnings.warn(str(skipped), LabWarning, stacklevel=1)
            else:
                self.unread.append(skipped)
            return False


def find_logs(paths: Paths = None) -> list[Path]:
    """The current log of every session at or under the paths, each once; by default, your own.

    A path may be a zip, or a session's id or the start of it. What cannot be searched is a warning.
    """
    survey = Survey(paths)
    for error in survey.unread:
        warnings.warn(str(error), LabWarning, stacklevel=2)
    return survey.logs


def resolve_log(log: Path | str) -> Path:
    """One log: a file, the one session in a folder, an export's main session, or a session id."""
    path = expanded(log)
    if file_kind(reachable(path)) == "other":
        return reachable(path)
    first, *others = find_logs(path)
    subagents = extended(first.parent / "subagents")
    if not all(extended(other).is_relative_to(subagents) for other in others):
        raise LogError(
            path, f"holds {len(others) + 1} sessions. Name one; `dshlab scan --all` lists them."
        )
    return first


def _exists(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        if isinstance(error, PermissionError) or error.errno == errno.ELOOP:
            raise LogError(path, f"cannot be read: {error.strerror}") from None
        return False
    return True


def _session_named(path: Path) -> Path:
    homes = [] if path.is_absolute() else find_homes()
    folders = sessions_named(path.as_posix(), homes)
    if len(folders) == 1:
        return folders[0]
    if folders:
        are_copies = len({folder.name for folder in folders}) < len(folders)
        listed = first_few((str(f) if are_copies else f.name for f in folders), _MAX_LISTED)
        raise LogError(path, f"{len(folders):,} sessions match ({listed}). Name one in full.")
    if homes and len(path.parts) == 1:
        searched = " or ".join(map(str, homes))
        cause = f"does not exist, and no session in {searched} has such an id"
        if store := next(filter(None, (store_in(home / "sessions") for home in homes)), None):
            cause = f"does not exist, and no log has such an id. It may be in {store}"
        raise LogError(path, cause)
    raise LogError(path, "does not exist")
