"""How a shape is written.

A shape is one of:
- a dict: an object with these keys. All others become one key, with filler of their size
- a list of one shape: an array
- a frozenset: a string that is kept if it is one of these words, and else gets an alias
- a Tagged, or a Treat, which says how a value is treated

A value of another type than its shape expects is COUNTED_JSON.
A size is exact only where the meter may count it.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

Shape = Any


class Treat(Enum):
    OPAQUE = auto()  # Any JSON. Only its type and its rough size are kept.
    COUNTED_JSON = auto()  # The same, with its exact size.
    NUMBER = auto()  # Kept: a number, true, false, or arrays of those.
    ID = auto()  # An alias.
    TOOL_NAME = auto()  # An alias of as many tokens.
    TOOLS = auto()  # An array of TOOL, of which only the total size is kept.
    TEXT = auto()  # Filler of roughly the same length.
    COUNTED_TEXT = auto()  # Filler of the same length.
    RESULT_TEXT = auto()  # COUNTED_TEXT, but for the sentence that migration compares.
    ERROR_TEXT = auto()  # TEXT, but for the words that mark the scheduler's crash.
    ARGUMENTS = auto()
    DELTA = auto()  # A piece of streamed text. It is filled when the reply is whole.
    MESSAGE_ID = auto()  # An alias. Some ids are built from another id and a seq.
    ATTACHMENT_ID = auto()
    FILE_BYTES = auto()  # Rounded, as an exact size can identify a file.
    BLOCK_TYPE = auto()  # COUNTED_TEXT, if it is not the harness's own.
    DIRECTORY = auto()
    INSTANT = auto()
    TIME_ZONE = auto()
    AGENT_PRESET = auto()
    SURFACE_OP = auto()  # The word `append`, or a REPLACEMENT.
    CONTENT = auto()  # An array of BLOCK, which may hold blocks again.


class Tagged(NamedTuple):
    """An object whose shape depends on the word under one key."""

    key: str
    shapes: dict[str, dict[str, Shape]]
    otherwise: dict[str, Shape]


def words(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


def fields(
    numbers: str = "", *, ids: str = "", texts: str = "", opaque: str = "", **others: Shape
) -> dict[str, Shape]:
    named = {Treat.NUMBER: numbers, Treat.ID: ids, Treat.TEXT: texts, Treat.OPAQUE: opaque}
    return {key: rule for rule, keys in named.items() for key in keys.split()} | others


def each(names: str, shape: Shape) -> dict[str, Shape]:
    return dict.fromkeys(names.split(), shape)
