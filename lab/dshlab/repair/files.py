"""The steps on disk. After any one of them, the log is the old one or the new one, whole."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dshlab.log.errors import LabError, LogError
from dshlab.log.files import archive_of
from dshlab.log.homes import PROJECT_KEY, expanded, find_homes
from dshlab.log.long_paths import reachable
from dshlab.repair.access_lists import copy_access_list
from dshlab.repair.drafts import Drafts
from dshlab.repair.lock import LogInUseError
from dshlab.repair.places import homes_of

Fingerprint = tuple[int, int, int]

_CHANGED = "changed while it was being repaired"


class WriteError(LabError, OSError):
    """A file could not be written, and the log is as it was."""


@contextmanager
def writing(what: object, log: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise WriteError(f"Could not write {what}: {cause}. {log} is unchanged.") from error


def checked_output(output: Path | str) -> Path:
    target = reachable(expanded(output))
    if os.path.lexists(target):
        raise LabError(
            f"{target} exists, and --output never overwrites. Name a new file, or use --apply to "
            "replace the log itself."
        )
    if archive_of(target):
        raise LabError(f"{target} lies in a zip, which is never written. Name a file outside it.")
    if not target.parent.is_dir():
        raise LabError(f"There is no folder {target.parent} to write {target.name} into.")
    roots = {(home / "sessions").resolve() for home in find_homes()}
    for folders in (target.absolute().parts[:-1], target.resolve().parts[:-1]):
        in_reach = "sessions" in map(str.lower, folders[-3:]) or Path(*folders) in roots
        if in_reach or any(map(PROJECT_KEY.fullmatch, folders)):
            raise LabError(
                f"{target} lies in a sessions folder, where one stray log can stop every session "
                "from opening. Name a file elsewhere, or use --apply to replace the log itself."
            )
    return target


def require_on_disk(log: Path) -> None:
    if archive := archive_of(log):
        raise LabError(
            f"{archive} is a zip, which is never changed. Repair the session in your DSH home, "
            "by its id, or write a repaired copy with --output FILE."
        )


def fingerprint(log: Path) -> Fingerprint:
    status = log.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def reading(log: Path) -> Iterator[None]:
    """A log is opened many times. If it is replaced meanwhile, what was read says nothing of it."""

    def inode() -> int | None:
        return log.stat().st_ino if log.exists() else None

    before = inode()
    try:
        yield
    except LogError as error:  # It may name a draft, which means nothing to the user.
        raise type(error)(log, error.cause, error.seq) from None
    finally:
        if inode() != before:
            raise LogInUseError(log, _CHANGED)


def settle(staged: Path, like: Path) -> None:
    """Get a file onto the disk, with the permissions of another."""
    with staged.open("r+b") as file:
        os.fsync(file.fileno())
    if not (archive := archive_of(like)):
        copy_permissions(staged, like)
    elif sys.platform == "win32":  # Private, as it stays elsewhere, may mean for administrators.
        copy_access_list(staged, archive)


def copy_permissions(staged: Path, like: Path) -> None:
    status = like.stat()
    if sys.platform != "win32":
        with suppress(PermissionError):  # Under sudo, the log must stay its user's.
            os.chown(staged, status.st_uid, status.st_gid)
    staged.chmod(stat.S_IMODE(status.st_mode))
    copy_access_list(staged, like)


def publish(staged: Path, target: Path) -> None:
    """Give a finished file its name. Raises FileExistsError rather than replace anything."""
    try:
        os.link(staged, target)
    except OSError:
        target.touch(exist_ok=False)  # Claims the name on a file system with no hard links.
        staged.replace(target)


def swap_in(staged: Path, log: Path, backup: Path, before: Fingerprint, caches: list[Path]) -> None:
    """Replace the log and keep it as `backup`, unless it has changed since `before`."""
    if sys.platform == "win32":
        _require_replaceable(log)
    _back_up(log, backup)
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
        publish(log, staged)  # In an undo, this is the user's backup.
        backup.replace(log)
        raise LogInUseError(log, _CHANGED)
    _sync_folder(log.parent)


def projection_caches(log: Path, session_id: str) -> list[Path]:
    """The harness's cached figures for the session."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", session_id):  # The harness caches no other id.
        return []
    caches = (h / f"storages/session_projcache/sessions/{session_id}.json" for h in homes_of(log))
    return sorted(filter(os.path.isfile, caches))


def backups(log: Path, ending: str = "bak") -> dict[int, Path]:
    """By number: `NAME.bak` is 1, `NAME.2.bak` is 2. The highest is the newest."""
    name = re.compile(rf"{re.escape(log.name)}(?:\.([1-9][0-9]*))?\.{ending}")
    found = (name.fullmatch(path.name) for path in log.parent.iterdir())
    return {int(match[1] or 1): log.with_name(match[0]) for match in found if match}


def drop_false_backups(log: Path) -> None:
    """Remove each that is only a second name of the log, and would hide the real ones from an undo.

    A kill before the swap leaves one. So does a program that opens the log just then on Windows.
    """
    own = log.lstat()
    for backup in backups(log).values() if own.st_nlink > 1 else ():
        if os.path.samestat(backup.lstat(), own):
            backup.unlink()


def next_backup(log: Path, ending: str = "bak") -> Path:
    number = max(backups(log, ending), default=0) + 1
    return log.with_name(f"{log.name}{f'.{number}' if number > 1 else ''}.{ending}")


def _require_replaceable(log: Path) -> None:
    """What stops Windows from replacing the log would also stop it from removing the backup."""
    if not os.access(log, os.W_OK):
        raise OSError("the log is read-only")
    log.rename(log)  # Fails if another program has it open.


def _back_up(log: Path, backup: Path) -> None:
    try:
        os.link(log, backup)  # Whole at once, and it needs no space.
    except OSError:
        with Drafts(log.parent) as drafts:
            copy = drafts.new_file()
            shutil.copyfile(log, copy)
            settle(copy, log)
            publish(copy, backup)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
