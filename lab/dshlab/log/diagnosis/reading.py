"""A reader that checks each row's fields while it decodes them.

A row with the usual shape comes as a struct. Any other comes as a `Loose`, to be looked at closely.
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any

import msgspec

from dshlab.log.decoding import BadRowError, without_lone_surrogates
from dshlab.log.diagnosis import rules
from dshlab.log.diagnosis.shapes import Loose
from dshlab.log.diagnosis.structs import struct
from dshlab.log.known_types import KNOWN_TYPES
from dshlab.log.legacy import LEGACY_TYPES
from dshlab.log.reader import LogReader

CHUNK_TYPES = frozenset({"assistant/chunk", *rules.RUN_MEMBERS})
NO_SEQ = "is malformed: it has no seq"
TOO_DEEP = "is nested deeper than the limit"

_EMPTY_ROW = re.compile(rb"\n[ \t\r]*\n")
_MAX_KINDS = 256
_NOT_USUAL = (msgspec.MsgspecError, UnicodeError, RecursionError)
# Nearly every log has these; naming them saves learning them from a failed block.
_USUAL_TYPES = """
    agent/inbox/spliced approval/policy assistant/message permission/preset request/context
    request/header sandbox/mode session/end-seed session/title step/end step/start system/message
    tool/call tool/result turn/end turn/start user/message
"""


class LooseRun(Loose):
    seq = property(lambda self: self["seq0"])


class _Tag(msgspec.Struct):
    type: str


_TAGS = msgspec.json.Decoder(_Tag)


@cache
def known_rows(version: int) -> frozenset[str]:
    return KNOWN_TYPES[version].union(CHUNK_TYPES if version < 2 else ())


class _FastDecoder:
    """msgspec needs every tag beforehand, so each new event type joins the union when first met."""

    def __init__(self, version: int) -> None:
        self._version = version
        self._kinds: dict[str, type[msgspec.Struct]] = {}
        self.run_kinds: set[type] = {LooseRun}
        self._learn(*known_rows(version) & {*_USUAL_TYPES.split(), *CHUNK_TYPES})

    def decode_block(self, block: bytes) -> list[Any] | None:
        try:
            return self._decoder.decode_lines(block)
        except _NOT_USUAL:
            return None

    def decode_line(self, line: bytes) -> Any:
        """None if the row is not of the usual shape."""
        with suppress(*_NOT_USUAL):
            return self._decoder.decode(line)
        with suppress(*_NOT_USUAL):
            row_type = _TAGS.decode(line).type
            is_new = row_type not in (*self._kinds, *LEGACY_TYPES, "")
            if is_new and len(self._kinds) < _MAX_KINDS:
                self._learn(row_type)
                return self._decoder.decode(line)
        return None

    def _learn(self, *row_types: str) -> None:
        for row_type in row_types:
            known_type = row_type if row_type in known_rows(self._version) else None
            shape = rules.strictest_row_shape(known_type, self._version)
            self._kinds[row_type] = struct(shape, "type", row_type)
            if known_type in rules.RUN_MEMBERS:
                self.run_kinds.add(self._kinds[row_type])
        self._decoder = msgspec.json.Decoder(reduce(or_, self._kinds.values()))


_fast_decoder = cache(_FastDecoder)


class CheckingReader(LogReader):
    """It also notices the empty rows that it skips, since the harness does not skip them."""

    def __init__(self, log: Path | str) -> None:
        super().__init__(log)
        self.has_empty_row = False
        self._fast = _fast_decoder(self.header.version)
        self.run_kinds = self._fast.run_kinds

    def decode_block(self, block: bytes) -> list[Any] | None:
        return self._fast.decode_block(block)

    def decode_line(self, line: bytes) -> tuple[Any, bool]:
        if (row := self._fast.decode_line(line)) is not None:
            return row, False
        readable = without_lone_surrogates(line)
        return self._loose_row(readable), readable != line

    def blocks(self, from_frame_at: int = 0) -> Iterator[bytes]:
        ends_empty = False
        for block in super().blocks(from_frame_at):
            # Splitting lines is several times faster than any search for two bytes.
            if ends_empty or any(map(bytes.isspace, io.BytesIO(block))):
                text = b"\n" * (1 + ends_empty) + block
                ends_empty = bool(_EMPTY_ROW.search(text))
                # At the end of a plain log they are only a tail to discard.
                if _EMPTY_ROW.search(text if self.compressed else text.rstrip()):
                    self.has_empty_row = True
            yield block

    def _loose_row(self, line: bytes) -> Loose:
        """Raises BadRowError if the row's place among the events cannot be told."""
        row = parse_loosely(line)
        if type(row) is not Loose:
            raise BadRowError("is malformed: it is not a JSON object")
        if not isinstance(row.type, str):
            row.type = ""
        members = rules.RUN_MEMBERS.get(row.type) if self.header.version < 2 else None
        if type(row.get("seq0" if members else "seq")) is not int:
            raise BadRowError(NO_SEQ)
        if not members:
            return row
        lists: Any = [getattr(row.data, name, None) for name in ("dt", members)]
        if not all(type(each) is list for each in lists) or len(lists[0]) + 1 != len(lists[1]):
            raise BadRowError("is malformed: its chunks and their times do not fit")
        return LooseRun(row)


def parse_loosely(line: bytes) -> Any:
    """As JavaScript reads it: bad UTF-8 is no error, and 1.0 is a whole number."""
    try:
        text = line.decode(errors="replace")
        return json.loads(text, object_hook=Loose, parse_float=_number, parse_constant=int)
    except RecursionError:
        raise BadRowError(TOO_DEEP) from None
    except ValueError:
        raise BadRowError("is not JSON in UTF-8") from None


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
