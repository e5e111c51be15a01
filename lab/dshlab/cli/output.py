"""Printing. Ids and names come from logs and plugins, so none may steer the terminal."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Sequence

import msgspec

from dshlab.text import cell, printable


def say(text: str = "") -> None:
    """Print one line."""
    _write(printable(text))


def say_lines(lines: Iterable[str]) -> None:
    _write("\n".join(map(printable, lines)))


def warn(text: str, label: str = "warning") -> None:
    print(f"dshlab: {label}: {printable(text)}", file=sys.stderr)


def print_json(result: object) -> None:
    """Print structs, dataclasses and containers as one ASCII JSON object; paths become strings."""
    _write(json.dumps(msgspec.to_builtins(result, enc_hook=str), allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, numbers to the right."""
    values = list(rows)
    lines = [list(columns), *([cell(value) for value in row] for row in values)]
    to_left = [any(isinstance(row[i], str) for row in values) for i in range(len(columns))]
    widths = [max(_width(line[i]) for line in lines) for i in range(len(columns))]
    say_lines("  ".join(map(_padded, line, widths, to_left)).rstrip() for line in lines)


def _padded(text: str, width: int, to_left: bool) -> str:
    padding = " " * (width - _width(text))
    return text + padding if to_left else padding + text


def _width(text: str) -> int:
    """Columns on a terminal, where a Chinese character takes two."""
    if text.isascii():  # Spares most runs the import.
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def _write(text: str) -> None:
    """A reader that stops early, as `head` does, must not change the work or the exit status."""
    try:
        print(text, flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is Windows' word for it.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
