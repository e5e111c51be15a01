"""Sessions that DSH keeps where the lab cannot read them: in SQLite, or in a fork's own format."""

# pathlib here would add a tenth to the scan of a home.
# ruff: noqa: PTH100, PTH118, PTH120, PTH208

import os
import re
from contextlib import suppress
from os.path import abspath, dirname, join, lexists, split
from pathlib import Path

from dshlab.log.errors import UnsupportedError
from dshlab.log.formats import FORMATS
from dshlab.log.homes import current_log_name

STORE_FOLDER = ".segments"  # In `sessions`, beside the folders of the projects.
_EXPORT = "Type /export in the session, and give dshlab the zip."
IN_SQLITE = f"DSH keeps sessions in this SQLite store, and dshlab does not read them. {_EXPORT}"


def store_in(sessions: Path) -> UnsupportedError | None:
    """The folder counts, and not the database, which a setting can put elsewhere."""
    store = sessions / STORE_FOLDER
    with suppress(OSError):
        if any(store.iterdir()):
            return UnsupportedError(store, IN_SQLITE)
    return None


def foreign_format(version: int) -> str:
    return (
        f"format v{version} probably comes from a fork of DSH. The official formats that dshlab "
        f"knows end at v{max(FORMATS)}, and each fork has its own rules after that. This is no "
        "sign of damage. Use the tools of the DSH that wrote it; /export keeps the format."
    )


def refuse_if_stale(log: Path, session_id: str) -> None:
    """DSH leaves the old file behind when it moves a session, and never reads it again."""
    for folder, name in map(split, {abspath(log), os.path.realpath(log)}):
        if not current_log_name([name]):
            continue
        if _is_in_store(join(dirname(dirname(folder)), STORE_FOLDER), session_id):
            cause = f"this file is out of date: DSH moved the session to a SQLite store. {_EXPORT}"
            raise UnsupportedError(log, cause)
        with suppress(OSError):
            current = current_log_name(os.listdir(folder)) or ""
            version = int(found[0]) if (found := re.search("[0-9]+", current)) else 0
            if current != name and version > max(FORMATS):
                cause = f"this file is out of date: the session goes on in {current}, whose "
                raise UnsupportedError(log, cause + foreign_format(version))


def _is_in_store(store: str, session_id: str) -> bool:
    """DSH writes a small file for each session that it has put there."""
    if not lexists(store):
        return False
    from hashlib import sha256  # Slow to import.

    digest = sha256(session_id.encode(errors="replace")).hexdigest()
    return lexists(join(store, f"{digest}.json"))
