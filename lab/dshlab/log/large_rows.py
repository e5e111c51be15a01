"""Refusing a row that would take too much memory, before it is decoded.

Its length is no guide. `[]` takes 2 bytes as JSON and 64 in Python, and one emoji makes Python keep
every letter of a text in 4 bytes.
"""

import re
from collections.abc import Iterable, Iterator

from dshlab.log import limits

ALWAYS_FITS_BYTES = 2 * limits.MAX_ROW_CONTAINERS

_ONE_BYTE_LETTERS = bytes(range(0x80))
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_WIDEST = rb"[\xf0-\xf4]"
_ESCAPED_WIDEST = rb"\\u[dD][89abAB]"
_ESCAPED_WIDE = rb"\\u(?!00)"


def limit_passed(pieces: list[bytes]) -> str | None:
    """Says which, if the row in these pieces passes one."""
    values = containers = 0
    for structure in _outside_strings(pieces):
        values += structure.count(b",")
        containers += structure.count(b"[") + structure.count(b"{")
        if containers > (limit := limits.MAX_ROW_CONTAINERS):
            return f"a row has more lists and objects, nested or not, than the limit of {limit:,}"
        if values > limits.MAX_ROW_VALUES:
            return f"a row has more values than the limit of {limits.MAX_ROW_VALUES:,}"
    if 4 * sum(map(len, pieces)) > limits.MAX_ROW_BYTES and (
        sum(map(_letters, pieces)) * max(map(_bytes_a_letter, pieces)) > limits.MAX_ROW_BYTES
    ):
        return limits.past("the text of a row needs more memory than", limits.MAX_ROW_BYTES)
    return None


def _outside_strings(pieces: Iterable[bytes]) -> Iterator[bytes]:
    in_string = is_escaped = False
    for piece in filter(None, pieces):
        piece = piece[is_escaped:]
        is_escaped = (len(piece) - len(piece.rstrip(b"\\"))) % 2 == 1
        if in_string and b'"' not in piece:
            continue
        parts = piece.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        yield b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0


def _letters(piece: bytes) -> int:
    return len(piece if piece.isascii() else piece.translate(None, _CONTINUATION_BYTES))


def _bytes_a_letter(piece: bytes) -> int:
    beyond_ascii = b"" if piece.isascii() else piece.translate(None, _ONE_BYTE_LETTERS)
    has_escapes = b"u" in piece and b"\\u" in piece
    if re.search(_WIDEST, beyond_ascii) or (has_escapes and re.search(_ESCAPED_WIDEST, piece)):
        return 4
    return 2 if beyond_ascii or (has_escapes and re.search(_ESCAPED_WIDE, piece)) else 1
