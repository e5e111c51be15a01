"""A log's bytes, on disk or in a zip.

A log in a zip is a path that runs through it: `export.zip/subagents/a/session.v4.jsonl`. It can be
printed, pickled and given to a command, but only this module can open it.
"""

import io
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from dshlab.log.errors import LogError

_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")


def file_kind(path: Path) -> Literal["zip", "other"] | None:
    """By its content. None if it is no regular file: opening a pipe could wait for ever."""
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    try:
        with io.FileIO(path) as file:
            return "zip" if file.read(4) in _ZIP_STARTS else "other"
    except OSError:  # Reading it will say why.
        return "other"


def archive_of(path: Path) -> Path | None:
    """The zip that the path runs through, if any."""
    if os.path.lexists(path):
        return None
    nearest = next(filter(os.path.lexists, path.parents), None)
    return nearest if nearest and file_kind(nearest) == "zip" else None


def open_log(log: Path) -> BinaryIO:
    """Seekable, though seeking back in a zip starts again from its first byte."""
    return open_sized(log)[0]


def open_sized(log: Path) -> tuple[BinaryIO, int]:
    try:
        status = _status_or_zip(log)
        if isinstance(status, Path):
            from dshlab.log.zips import open_member

            return open_member(status, log)
        if not stat.S_ISREG(status.st_mode):
            raise LogError(log, "is not a regular file")
        file = log.open("rb", buffering=io.DEFAULT_BUFFER_SIZE)
        return file, file.seek(0, os.SEEK_END) - file.seek(0)
    except OSError as error:
        raise LogError(log, f"cannot be read: {error.strerror}") from None


def stored_bytes(log: Path) -> int:
    """The room that it takes on disk; 0 if it cannot be read."""
    with suppress(OSError, LogError, KeyError):
        status = _status_or_zip(log)
        if isinstance(status, Path):
            from dshlab.log.zips import members

            return members(status)[log].compress_size
        return status.st_size
    return 0


def _status_or_zip(log: Path) -> os.stat_result | Path:
    try:
        return log.stat()
    except OSError:
        if archive := archive_of(log):
            return archive
        raise
