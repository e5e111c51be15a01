"""The logs in a zip, such as DSH's export, read in place. Nothing is unpacked."""

import io
import re
import struct
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, cast

from dshlab.log import frames, limits
from dshlab.log.errors import LogError
from dshlab.log.homes import current_log_name

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extra field.
_ENCRYPTED = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError)


def members(archive: Path) -> dict[Path, zipfile.ZipInfo]:
    """Each file in the zip, by its path through the zip."""
    status = archive.stat()
    return _members(archive, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)  # A zipped home has thousands of logs, and each is opened more than once.
def _members(archive: Path, _version: tuple[int, int, int]) -> dict[Path, zipfile.ZipInfo]:
    with archive.open("rb") as file:
        try:
            with zipfile.ZipFile(_Bounded(file, archive)) as opened:
                entries = opened.infolist()
        except (*_DAMAGE, ValueError, NotImplementedError, OSError):
            cause = "this zip is damaged or incomplete. Export or download it again."
            raise LogError(archive, cause) from None
    found: dict[Path, zipfile.ZipInfo] = {}
    for entry in entries:
        # No name may lead out of the zip, where it would stand for a real file.
        *folders, name = (part.replace(":", "_") for part in re.split(r"[/\\]", entry.filename))
        if name.strip("."):
            path = archive.joinpath(*(part for part in folders if part.strip(". ")), name)
            if found.setdefault(path, entry) is not entry and current_log_name([name]):
                raise LogError(archive, f"this zip holds {path.relative_to(archive)} twice")
    return found


def logs_in(archive: Path, under: Path) -> list[Path]:
    """The current log of each session at or under that path, a parent before its subagents."""
    files = members(archive)
    if under in files:
        return [under]
    folders: dict[Path, list[str]] = {}
    for path in files:
        if path.is_relative_to(under):
            folders.setdefault(path.parent, []).append(path.name)
    logs = [
        folder / name
        for folder in sorted(folders)
        if folder.relative_to(archive).parts[:1] != ("files",)  # What the user attached.
        and (name := current_log_name(folders[folder]))
    ]
    limit = limits.max_plain_bytes(archive.stat().st_size)
    if sum(files[log].file_size for log in logs) > limit:
        raise LogError(archive, limits.past("its logs decompress to more than", limit))
    return logs


def open_member(archive: Path, log: Path) -> tuple[BinaryIO, int]:
    entry = members(archive).get(log)
    if entry is None:
        raise LogError(log, "is not in this zip")
    if entry.flag_bits & _ENCRYPTED:
        raise LogError(archive, "this zip has a password. Unpack it, and give the folder.")
    # Python cannot bound the memory that the other methods take.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        cause = "this zip is not compressed with deflate. Unpack it, and give the folder."
        raise LogError(archive, cause)
    if entry.file_size > (limit := limits.max_plain_bytes(entry.compress_size)):
        raise LogError(log, limits.past("it decompresses to more than", limit))
    member = _Member(archive, log, entry)
    if not frames.is_zstd(member.peek(4)):
        return cast(BinaryIO, member), entry.file_size
    with member:  # Frames are found by seeking to and fro, which a zip cannot do at speed.
        if entry.file_size > limits.MAX_ZIPPED_ZSTD_BYTES:
            cause = limits.past("it is larger than", limits.MAX_ZIPPED_ZSTD_BYTES)
            raise LogError(log, f"{cause} for a .zstd log in a zip. Unpack the zip first.")
        data = member.read(entry.file_size)
        return io.BytesIO(data), len(data)


class _Member(zipfile.ZipExtFile):
    """Has its own handle, so that the directory is parsed once and no file stays open."""

    def __init__(self, archive: Path, log: Path, entry: zipfile.ZipInfo) -> None:
        self._log = log
        file = archive.open("rb")
        file.seek(max(0, entry.header_offset))
        header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)  # If cut, `read` fails.
        file.seek(sum(_LOCAL_HEADER.unpack(header)), io.SEEK_CUR)
        super().__init__(file, "r", entry, None, True)

    def read(self, n: int | None = -1) -> bytes:
        try:
            return super().read(n)
        except _DAMAGE:
            self.close()
            cause = "the zip is damaged here. Export or download it again."
            raise LogError(self._log, cause) from None


class _Bounded(io.BufferedIOBase):
    """`ZipFile` reads the whole directory in one call, and makes an object of each entry."""

    def __init__(self, file: BinaryIO, archive: Path) -> None:
        self._file, self._archive = file, archive

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        if size and size > limits.MAX_ZIP_DIRECTORY_BYTES:
            cause = limits.past("its list of files is longer than", limits.MAX_ZIP_DIRECTORY_BYTES)
            raise LogError(self._archive, cause)
        return self._file.read(-1 if size is None else size)
