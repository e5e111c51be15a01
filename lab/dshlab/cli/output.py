"""Printing. Ids and names come from logs and plugins, so none may steer the terminal."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Sequence

import msgspec

from dshlab.text import cell, count, printable

ANSWER_WORDS = 150  # More would scroll the verdict off a small screen.
Paragraph = Sequence[str]  # Its lines.


def say(text: str = "") -> None:
    """Print one line."""
    _write(printable(text))


def say_lines(lines: Iterable[str]) -> None:
    _write("\n".join(map(printable, lines)))


def say_answer(answer: Sequence[Paragraph], notes: Sequence[Paragraph], files: Paragraph) -> None:
    """Print the answer, and each of the notes that fits. They come in order of importance."""
    shown, left_out = [*answer], 0
    for note in notes:
        if is_brief([*shown, note, [_left_out(len(notes)), *files]]):
            shown.append(note)
        else:
            left_out += 1
    ending = [_left_out(left_out), *files] if left_out else files
    say_lines([*(line for lines in shown if any(lines) for line in (*lines, "")), *ending])


def is_brief(paragraphs: Iterable[Paragraph]) -> bool:
    return sum(len(line.split()) for lines in paragraphs for line in lines) <= ANSWER_WORDS


def _left_out(notes: int) -> str:
    return f"The report has {count(notes, 'more note')}."


def warn(text: str, label: str = "warning") -> None:
    print(f"dshlab: {label}: {printable(text)}", file=sys.stderr)


def print_json(result: object) -> None:
    """Print structs, dataclasses and containers as one ASCII JSON object; paths become strings."""
    _write(json.dumps(msgspec.to_builtins(result, enc_hook=str), allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, numbers to the right."""
    values = list(rows)
    aligned = [_aligned(name, [row[at] for row in values]) for at, name in enumerate(columns)]
    _write("\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True)))


def _aligned(name: str, values: list[object]) -> list[str]:
    texts = [cell(value) for value in (name, *values)]
    widths = list(map(_width, texts))
    widest = max(widths)
    pad = str.ljust if any(isinstance(value, str) for value in values) else str.rjust
    return [
        pad(text, len(text) + widest - width) for text, width in zip(texts, widths, strict=True)
    ]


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
