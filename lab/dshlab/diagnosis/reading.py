"""A reader that checks each row's fields while it decodes them.

A row with the usual shape comes as a struct. Any other comes as a `Loose`, to be looked at closely.
"""

import json
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, reduce
from math import inf
from operator import or_
from pathlib import Path
from typing import Any

import msgspec

from dshlab.diagnosis import rules
from dshlab.diagnosis.shapes import ANYTHING, Loose, violations
from dshlab.diagnosis.structs import struct
from dshlab.log.decoding import (
    JSON_ERRORS,
    MAX_KINDS,
    BadRowError,
    type_in,
    without_lone_surrogates,
)
from dshlab.log.known_types import KNOWN_TYPES
from dshlab.log.legacy import LEGACY_TYPES
from dshlab.log.reader import LogReader
from dshlab.log.rewriter import decode_row
from dshlab.log.text import split_lines

CHUNK_TYPES = frozenset({"assistant/chunk", *rules.RUN_MEMBERS})
NO_SEQ = "is malformed: it has no seq"
TOO_DEEP = "is nested deeper than the limit"
_KEPT_BLOCKS = 4  # About a megabyte, which holds the last few turns of most logs.


class LooseRun(Loose):
    seq = property(lambda self: self["seq0"])


@cache
def known_rows(version: int) -> frozenset[str]:
    return KNOWN_TYPES[version].union(CHUNK_TYPES if version < 2 else ())


class _FastDecoder:
    """msgspec needs every tag beforehand, so each new event type joins the union when first met."""

    def __init__(self, version: int) -> None:
        self._version = version
        self._kinds: dict[str, type[msgspec.Struct]] = {}
        self.run_kinds: set[type] = {LooseRun}
        self._learn("turn/start")  # A union cannot be empty.

    def decode_new_type(self, line: bytes) -> Any:
        """None unless the row is the first of its type, and of the usual shape."""
        with suppress(*JSON_ERRORS):
            row_type = type_in(line)
            is_new = row_type not in (*self._kinds, *LEGACY_TYPES)
            if is_new and len(self._kinds) < MAX_KINDS:
                self._learn(row_type)
                return self.decoder.decode(line)
        return None

    def _learn(self, row_type: str) -> None:
        known_type = row_type if row_type in known_rows(self._version) else None
        shape = rules.strictest_row_shape(known_type, self._version)
        self._kinds[row_type] = struct(shape, "type", row_type)
        if known_type in rules.RUN_MEMBERS:
            self.run_kinds.add(self._kinds[row_type])
        self.decoder = msgspec.json.Decoder(reduce(or_, self._kinds.values()))


_fast_decoder = cache(_FastDecoder)


class CheckingReader(LogReader):
    """Like the harness, it minds an empty row, and a line that is not exactly one row."""

    def __init__(self, log: Path | str) -> None:
        super().__init__(log)
        self.rows_before_empty_one: int | None = None  # Of the first.
        self.odd_rows: list[Loose] = []  # Those that are not as `rules.EXPECTED`.
        self._fast = _fast_decoder(self.header.version)
        self.run_kinds = self._fast.run_kinds
        self._latest: deque[tuple[int, bytes]] = deque(maxlen=_KEPT_BLOCKS)  # By their first seq.

    def decode_block(self, block: bytes) -> tuple[list[Any], str | None]:
        self._latest.append((self.event_count, block))
        return self.decode_by_line(block)

    def lines_again(self, from_seq: int) -> Iterable[bytes]:
        """From that seq or an earlier one. The log's end needs no second reading."""
        lines: list[bytes] = []
        for first_seq, block in reversed(self._latest):
            lines[:0] = split_lines(block)
            if first_seq <= from_seq:
                return lines[bisect_left(lines, float(from_seq), key=_seq_in) :]
        return self.lines()

    def usual_decoder(self) -> "msgspec.json.Decoder[Any]":
        return self._fast.decoder

    def decode_line(self, line: bytes) -> tuple[Any, bool]:
        if (row := self._fast.decode_new_type(line)) is not None:
            return row, False
        readable = without_lone_surrogates(line)
        return self._loose_row(readable), readable != line

    def note_empty_row(self, rows_before: int) -> None:
        if self.rows_before_empty_one is None:
            self.rows_before_empty_one = rows_before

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
        if any(violations(rules.EXPECTED.get(row.type, ANYTHING), row)):
            self.odd_rows.append(parse_loosely(line))  # A copy, as the checks change a row.
        if not members:
            return row
        lists: Any = [getattr(row.data, name, None) for name in ("dt", members)]
        if not all(type(each) is list for each in lists) or len(lists[0]) + 1 != len(lists[1]):
            raise BadRowError("is malformed: its chunks and their times do not fit")
        return LooseRun(row)


def _seq_in(line: bytes) -> float:
    row = decode_row(line) or {}
    seq = row.get("seq", row.get("seq0"))
    return seq if isinstance(seq, int | float) else inf  # Only a dropped tail has such a line.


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
