"""What may be shown of an error from inside the harness: the words that its code spells out.

An error can quote any session that a plugin has read, in any form. No list of what to remove would
be complete, so only fixed words are kept.
"""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from dshlab.harness.builds.build import Build
from dshlab.harness.errors import HarnessUnavailable
from dshlab.harness.options import Setup

LEFT_OUT = "[left out]"
_MAX_CHARACTERS = 400
_CODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".py")
_LITERAL_ENDS = bytes.maketrans(b"\"'`{}$\\", bytes(7))
_TOKEN = re.compile(r"[\w$@](?:[A-Za-z0-9_$@./-]*[A-Za-z0-9_$]|(?<![A-Za-z0-9]))?|.")
_PHRASE = re.compile(r"\w\W+\w|[^\x00-\x7f]{4}")  # One plain word could be anybody's.
_PROPERTY = re.compile(r"(?<=\(reading ')[\w$]+|(?<=\(setting ')[\w$]+")
_CALLEE = re.compile(r"[\w$.]+(?= is not (?:a function|a constructor|defined|iterable))")
_OF_NODE = re.compile(
    r"\b(?:Type|Range|Reference|Syntax)?Error\b|is not (?:a function|a constructor|defined"
    r"|iterable|valid JSON)|Cannot (?:read|set) properties of (?:undefined|null)|\((?:read|sett)ing"
    r"|Maximum call stack size exceeded|Invalid (?:string|array) length|fetch failed"
    r"|Cannot find (?:package|module)|The requested module|does not provide an export named"
    + "".join(f"|\\b{name}\\b" for name in errno.errorcode.values())
    + "".join(f"|(?<=: ){re.escape(os.strerror(code).lower())}" for code in errno.errorcode)
)

Span = tuple[int, int]


def code_files(setup: Setup, build: Build) -> Iterator[Path]:
    """The code that can have worded an error: the lab's, the plugins' and the harness's."""
    places = [Path(__file__).parent, *(plugin.path for plugin in (*setup.plugins, *setup.preload))]
    if setup.profile:
        places += [setup.profile, *setup.profile.glob("node_modules/*")]  # Those may be links.
        places += setup.profile.parents[1].glob("*.*js")
    with suppress(HarnessUnavailable):
        if tree := build.code_folder(stock_node=True):
            places += [*tree.glob("@deepseek-ai"), *tree.glob("node_modules/@deepseek-ai")]
    files = {file for place in places for file in (place, *place.rglob("*"))}
    return (file for file in files if file.suffix in _CODE_SUFFIXES and file.is_file())


def fixed_words(message: str, code: Iterable[Path], names: Iterable[str] = ()) -> str:
    """`message`, with all left out but whole string literals of `code`, and the `names` of rows."""
    text = " ".join(message.split())[:_MAX_CHARACTERS]
    tokens = [found.span() for found in _TOKEN.finditer(text)]
    edges = [0, *(end for _, end in tokens)]
    literals: dict[bytes, list[Span]] = {}
    for start, end in combinations(edges, 2):
        if _PHRASE.search(text, start, end):
            literals.setdefault(_encoded(text[start:end]), []).append((start, end))
    spellings = _spellings(text, tokens)
    shown = [found.span() for found in _OF_NODE.finditer(text)]
    shown += [found.span() for name in names for found in re.finditer(re.escape(name), text)]
    for file in code:
        with suppress(OSError):
            source = file.read_bytes()
            pieces = literals.keys() & source.translate(_LITERAL_ENDS).split(b"\0")
            shown += [span for piece in pieces for span in literals[piece]]
            shown += [span for spelling, span in spellings if spelling in source]
    return _blanked(text, tokens, shown)


def _spellings(text: str, tokens: list[Span]) -> list[tuple[bytes, Span]]:
    """Single words that are the code's own if it holds them in this form."""
    spellings = [(f".{found[0]}", found.span()) for found in _PROPERTY.finditer(text)]
    spellings += [(found[0], found.span()) for found in _CALLEE.finditer(text)]
    for start, end in tokens[-1:]:
        spellings += [(f"Error({q}{text[start:end]}{q})", (start, end)) for q in "'\""]
    return [(_encoded(spelling), span) for spelling, span in spellings]


def _blanked(text: str, tokens: list[Span], shown: list[Span]) -> str:
    kept = {at for start, end in shown for at in range(start, end)}
    parts = (
        text[start:end]
        if kept.issuperset(range(start, end)) or text[start:end] in " .,:()'\""
        else "\0"
        for start, end in tokens
    )
    return re.sub(r"\0(?:[ .,:()'\"]*\0)*", LEFT_OUT, "".join(parts))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")
