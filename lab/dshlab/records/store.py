"""Record files: one per study, a heading line and then one JSON line per observation."""

import json
import re
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from dshlab.log.errors import LabError
from dshlab.records.machine import Machine, this_machine

# Released records must stay readable: add fields with defaults, or raise this and migrate.
FORMAT_VERSION = 2
SUFFIX = ".records.jsonl"

SettingsT = TypeVar("SettingsT")
RowT = TypeVar("RowT")
KindT = TypeVar("KindT")
Stored = dict[str, Any]  # Settings or a row, as plain JSON.
Migration = Callable[[Stored, list[Stored]], tuple[Stored, list[Stored]]]


class _Version(msgspec.Struct):
    dshlab_records: int


class _Heading(_Version):
    study: str
    started: str
    machine: Machine
    settings: Any


@dataclass(frozen=True)
class Records(Generic[SettingsT, RowT]):
    study: str
    started: str
    machine: Machine
    settings: SettingsT
    rows: list[RowT]

    def of(self, kind: type[KindT]) -> list[KindT]:
        """The rows of one struct type."""
        return [row for row in self.rows if isinstance(row, kind)]

    def provenance(self) -> str:
        commit = f" ({self.machine.commit})" if self.machine.commit else ""
        return (
            f"Recorded {self.started} in `{self.study}{SUFFIX}` by dshlab "
            f"{self.machine.dshlab}{commit} on {self.machine.describe()}; "
            f"{self.machine.describe_load()}."
        )


@dataclass(frozen=True)
class RecordFile(Generic[SettingsT, RowT]):
    """One study's file. `row_type` is a struct, or a union of tagged structs."""

    study: str
    settings_type: type[SettingsT]
    row_type: Any
    from_format_1: Migration | None = None  # If its settings or rows have changed since then.

    def path(self, directory: Path) -> Path:
        return directory / f"{self.study}{SUFFIX}"

    @contextmanager
    def create(self, directory: Path, settings: SettingsT) -> Iterator[Callable[[RowT], None]]:
        """Start the file with the run's settings, and yield a function that saves a row at once."""
        directory.mkdir(parents=True, exist_ok=True)
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        with self.path(directory).open("wb") as file:

            def save(row: object) -> None:
                file.write(_encode(row) + b"\n")
                file.flush()

            save(_Heading(FORMAT_VERSION, self.study, started, this_machine(), settings))
            yield save

    def load(self, directory: Path) -> Records[SettingsT, RowT] | None:
        """The study's records in `directory`, or None if it was not run there."""
        path = self.path(directory)
        if not path.is_file():
            return None
        try:
            first, _, rest = path.read_bytes().removeprefix(BOM_UTF8).lstrip().partition(b"\n")
            version = msgspec.json.decode(first, type=_Version).dshlab_records
            if version > FORMAT_VERSION:
                raise LabError(
                    f"{path} is in record format {version}, and this dshlab reads up to "
                    f"{FORMAT_VERSION}. Upgrade dshlab."
                )
            heading = msgspec.json.decode(first, type=_Heading)
            settings, text = heading.settings, _without_cut_row(rest)
            if version == 1 and self.from_format_1:
                stored = msgspec.json.Decoder().decode_lines(text)
                settings, stored = self.from_format_1(settings, stored)
                text = msgspec.json.Encoder().encode_lines(stored)
            settings = msgspec.convert(settings, self.settings_type)
            rows = msgspec.json.Decoder(self.row_type).decode_lines(text)
        except (msgspec.MsgspecError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise LabError(f"{path} is damaged, or dshlab did not write it: {error}.") from error
        return Records(heading.study, heading.started, heading.machine, settings, rows)

    def require(self, directory: Path) -> Records[SettingsT, RowT]:
        records = self.load(directory)
        if records is None:
            raise LabError(f"{directory} holds no {self.study} records.")
        return records


def _encode(row: object) -> bytes:
    try:
        return msgspec.json.encode(row)
    except UnicodeEncodeError:  # An id from JavaScript may hold a lone surrogate: spell it out.
        text = json.dumps(msgspec.to_builtins(row), ensure_ascii=False)
        return re.sub("[\ud800-\udfff]", lambda lone: rf"\\u{ord(lone[0]):04x}", text).encode()


def _without_cut_row(text: bytes) -> bytes:
    """Drop the half-written last row of a run that was killed."""
    whole, _, last = text.rpartition(b"\n")
    try:
        msgspec.json.decode(last)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return whole
    return text
