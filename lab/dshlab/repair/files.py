"""The steps on disk. After any one of them, the log is the old one or the new one, whole."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from dshlab.repair.lock import LogInUseError

Fingerprint = tuple[int, int, int]

_CHANGED = "changed while it was being repaired"


def fingerprint(log: Path) -> Fingerprint:
    status = log.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def staging_beside(target: Path) -> Iterator[Path]:
    """An empty private file, which the harness ignores and which is gone afterwards."""
    staged = target.with_name(f"dshlab-{os.urandom(6).hex()}.tmp")
    staged.touch(0o600, exist_ok=False)
    try:
        yield staged
    finally:
        staged.unlink(missing_ok=True)


def settle(staged: Path, like: Path) -> None:
    """Get a file onto the disk, with the permissions of another."""
    status = like.stat()
    with staged.open("r+b") as file:
        os.fsync(file.fileno())
    if sys.platform != "win32":
        with suppress(PermissionError):  # Under sudo, the log must stay its user's.
            os.chown(staged, status.st_uid, status.st_gid)
    staged.chmod(stat.S_IMODE(status.st_mode))


def publish(staged: Path, target: Path) -> None:
    """Give a finished file its name. Raises FileExistsError rather than replace anything."""
    try:
        os.link(staged, target)
    except OSError:
        target.touch(exist_ok=False)  # Claims the name on a file system with no hard links.
        staged.replace(target)


def swap_in(staged: Path, log: Path, before: Fingerprint, caches: list[Path]) -> Path:
    """Replace the log, unless it has changed since `before`. Returns the backup."""
    backup = _back_up(log)
    try:
        _sync_folder(log.parent)
        if fingerprint(log) != before:
            raise LogInUseError(log, _CHANGED)
        for cache in caches:  # First: the old log needs no cache, and the new must not have it.
            cache.unlink(missing_ok=True)
        staged.replace(log)
    except (OSError, LogInUseError):
        backup.unlink()
        raise
    # The backup is the old file itself, so it shows a write that slipped in after the check.
    if backup.stat().st_size != before[1]:
        backup.replace(log)
        raise LogInUseError(log, _CHANGED)
    _sync_folder(log.parent)
    return backup


def storages(log: Path) -> set[Path]:
    """The storage folder of the DSH home that the log lies in, if any; two if a link leads out."""
    places = (place.parents for place in (log.absolute(), log.resolve()))
    return {
        up[3].resolve() / "storages" for up in places if len(up) > 3 and up[2].name == "sessions"
    }


def projection_caches(log: Path, session_id: str) -> list[Path]:
    """The harness's cached figures for the session."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", session_id):  # The harness caches no other id.
        return []
    caches = (folder / f"session_projcache/sessions/{session_id}.json" for folder in storages(log))
    return sorted(filter(os.path.isfile, caches))


def _back_up(log: Path) -> Path:
    names = (f"{log.name}{f'.{number}' if number > 1 else ''}.bak" for number in count(1))
    backup = next(path for path in map(log.with_name, names) if not os.path.lexists(path))
    try:
        os.link(log, backup)  # Whole at once, and it needs no space.
    except OSError:
        with staging_beside(log) as copy:
            shutil.copyfile(log, copy)
            settle(copy, log)
            publish(copy, backup)
    return backup


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
