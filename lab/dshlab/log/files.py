"""A log's bytes, on disk or in a zip.

A log in a zip is a path that runs through it: `export.zip/subagents/a/session.v4.jsonl`. It can be
printed, pickled and given to a command, but only this module can open it.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from dshlab.log.errors import LogError

_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")


def is_zip(path: Path) -> bool:
    """By its content. A pipe is never opened, since that could wait for ever."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                return file.read(4) in _ZIP_STARTS
    return False


def archive_of(path: Path) -> Path | None:
    """The zip that the path runs through, if any."""
    if os.path.lexists(path):
        return None
    nearest = next(filter(os.path.lexists, path.parents), None)
    return nearest if nearest and is_zip(nearest) else None


def open_log(log: Path) -> BinaryIO:
    """Seekable, though seeking back in a zip starts again from its first byte."""
    return open_sized(log)[0]


def open_sized(log: Path) -> tuple[BinaryIO, int]:
    try:
        if archive := archive_of(log):
            from dshlab.log.zips import open_member

            return open_member(archive, log)
        if not stat.S_ISREG(log.stat().st_mode):  # Opening a pipe could wait for ever.
            raise LogError(log, "is not a regular file")
        file = log.open("rb")
        return file, os.fstat(file.fileno()).st_size
    except OSError as error:
        raise LogError(log, f"cannot be read: {error.strerror}") from None


def stored_bytes(log: Path) -> int:
    """The room that it takes on disk; 0 if it cannot be read."""
    with suppress(OSError, LogError, KeyError):
        if archive := archive_of(log):
            from dshlab.log.zips import members

            return members(archive)[log].compress_size
        return log.stat().st_size
    return 0
