"""The first line of a log."""

import json
from pathlib import Path

import msgspec

from dshlab.log.errors import LogError, UnsupportedError, plain_reason
from dshlab.log.formats import FORMATS, Format
from dshlab.log.stores import IN_SQLITE, foreign_format


class Header(msgspec.Struct, frozen=True, rename="camel"):
    version: int
    id: str
    created_at: float = 0
    cwd: str | None = None
    parent_session: str | None = None
    origin: str | None = None
    agent_preset: str | None = None
    seed_length: int = 0
    is_seeded: bool = False

    @property
    def format(self) -> Format:
        return FORMATS[self.version]

    def __repr__(self) -> str:  # Without the working directory, which is private.
        return f"Header(version={self.version}, id={self.id!r})"


_OTHER_ENCODINGS = {
    (b"\x1f\x8b",): "it is compressed with gzip. Decompress it first, as with `gzip -d`.",
    (b"\xff\xfe\0\0", b"\0\0\xfe\xff"): "it is saved as UTF-32. Save it as UTF-8.",
    (b"\xff\xfe", b"\xfe\xff", b"{\0", b"\0{"): (
        "it is saved as UTF-16, as `>` in Windows PowerShell does. Save it as UTF-8."
    ),
    (b"PK\x03\x04",): "it is a zip inside another file. Unpack the outer one first.",
    (b"7z\xbc\xaf", b"Rar!", b"\xfd7zXZ", b"BZh"): (
        "it is an archive, but not a zip. Unpack it first."
    ),
}


def refuse_other_encodings(start: bytes, path: Path) -> None:
    if start.startswith(b"SQLi"):
        raise UnsupportedError(path, IN_SQLITE)
    for starts, cause in _OTHER_ENCODINGS.items():
        if start.startswith(starts):
            raise LogError(path, cause)


def parse_header(line: bytes, path: Path) -> Header:
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        cause = "its first line is not a JSON header in UTF-8"
        if line.startswith(b"{") and b"}\r{" in line:
            cause = "its lines end in CR alone, where LF or CRLF is needed"
        raise LogError(path, f"not a session log: {cause}") from None
    if not isinstance(fields, dict) or fields.get("type") != "session":
        is_event = isinstance(fields, dict) and ("seq" in fields or "seq0" in fields)
        found = "an event, so the header is missing" if is_event else "not a session header"
        raise LogError(path, f"not a session log: its first line is {found}")
    version = fields.get("version")
    if type(version) is int and version > max(FORMATS):
        raise UnsupportedError(path, foreign_format(version))
    try:
        header = msgspec.convert(fields, Header)
    except ValueError as error:
        raise LogError(path, f"the session header is malformed: {plain_reason(error)}") from None
    if header.version not in FORMATS:
        raise LogError(path, f"there is no format version {header.version}")
    return header
