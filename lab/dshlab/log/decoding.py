"""Lines into typed rows: the usual ones at once, and the others with a closer look."""

import re
from functools import lru_cache, reduce
from operator import getitem, or_
from typing import Annotated, Any

import msgspec

from dshlab.log.errors import plain_reason
from dshlab.log.events import TYPED_KINDS, Row, kind_of
from dshlab.log.legacy import LEGACY_TYPES, upgrade

# JavaScript writes lone surrogates as escapes, which msgspec refuses. This noncharacter stands
# in for them: it has the same UTF-16 length, and that is all the lab reads from text.
LONE_SURROGATE = "\ufdd0"
_ESCAPE = rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2})|\\)"
MAX_KINDS = 256
JSON_ERRORS = (msgspec.MsgspecError, UnicodeError, RecursionError)


class BadRowError(Exception):
    """Says what is wrong with a line, without quoting it."""


class _Tag(msgspec.Struct):
    type: Annotated[str, msgspec.Meta(min_length=1)]


class _UsualDecoder:
    """msgspec needs every tag beforehand, so each new event type joins the union when first met."""

    def __init__(self) -> None:
        self._kinds = dict(TYPED_KINDS)
        self._decoder: msgspec.json.Decoder[Row] | None = None

    def learn(self, event_type: str) -> None:
        if event_type not in self._kinds and len(self._kinds) < MAX_KINDS:
            self._kinds[event_type] = kind_of(event_type)
            self._decoder = None

    def current(self) -> "msgspec.json.Decoder[Row]":
        """It raises one of `JSON_ERRORS` at a line that needs `decode_line`."""
        if self._decoder is None:
            self._decoder = msgspec.json.Decoder(reduce(or_, list(self._kinds.values())))
        return self._decoder


_USUAL = _UsualDecoder()
_TAGS = msgspec.json.Decoder(_Tag)
usual_decoder = _USUAL.current


def type_in(line: bytes) -> str:
    return _TAGS.decode(line).type


def decode_line(line: bytes) -> tuple[Row, bool]:
    """The row, and whether it holds a lone surrogate."""
    try:
        try:
            return _decode(line), False
        except msgspec.DecodeError:
            replaced = without_lone_surrogates(line)
            if replaced == line:
                raise
            return _decode(replaced), True
    except RecursionError:
        raise BadRowError("is nested deeper than the limit") from None
    except msgspec.ValidationError as error:
        raise BadRowError(f"is malformed: {plain_reason(error)}") from None
    except (msgspec.DecodeError, UnicodeError):
        raise BadRowError("is not JSON in UTF-8") from None


def without_lone_surrogates(line: bytes) -> bytes:
    if b"\\ud" not in line and b"\\uD" not in line:
        return line
    replaced = bytearray(line)  # `re.sub` would keep an object for each of millions of escapes.
    for found in re.finditer(_ESCAPE, line):
        if found[1]:
            replaced[found.start() : found.end()] = rb"\ufdd0"
    return bytes(replaced)


def _decode(line: bytes) -> Row:
    event_type = type_in(line)
    if event_type in LEGACY_TYPES:
        return _decode(msgspec.json.encode(upgrade(msgspec.json.decode(line))))
    _USUAL.learn(event_type)
    try:
        return _decoder_for(event_type).decode(line)
    except msgspec.ValidationError:
        return _without_wrong_fields(upgrade(msgspec.json.decode(line)))


def _without_wrong_fields(row: dict[str, Any]) -> Row:
    """A wrong value counts as absent. So a row is malformed only if it needs that field."""
    first_error = None
    while True:
        try:
            return _decoder_for(row["type"]).decode(msgspec.json.encode(row))
        except msgspec.ValidationError as error:
            first_error = first_error or error
            place = re.search(r" - at `\$\.(data[\w.]*|ignorable)`$", str(error))
            if not place:
                raise first_error from None
            *parents, name = place[1].split(".")
            del reduce(getitem, parents, row)[name]


@lru_cache(maxsize=MAX_KINDS)
def _decoder_for(event_type: str) -> "msgspec.json.Decoder[Row]":
    return msgspec.json.Decoder(kind_of(event_type))


def decode_raw(raw: msgspec.Raw) -> Any:
    """Decode a field that was left raw; None if it was absent."""
    return msgspec.json.decode(raw) if len(raw) else None
