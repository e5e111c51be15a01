"""Printing. Ids and names come from logs and plugins, so none may steer the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence

import msgspec

from dshlab.text import cell, printable


def say(text: str = "") -> None:
    """Print one line."""
    print(printable(text))


def warn(text: str, label: str = "warning") -> None:
    print(f"dshlab: {label}: {printable(text)}", file=sys.stderr)


def print_json(result: object) -> None:
    """Print structs, dataclasses and containers as one ASCII JSON object; paths become strings."""
    print(json.dumps(msgspec.to_builtins(result, enc_hook=str), allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, numbers to the right."""
    values = list(rows)
    lines = [list(columns), *([cell(value) for value in row] for row in values)]
    layout = "  ".join(
        "{:%s%d}"  # noqa: UP031
        % (
            "<" if any(isinstance(row[column], str) for row in values) else ">",
            max(len(line[column]) for line in lines),
        )
        for column in range(len(columns))
    )
    print("\n".join(layout.format(*line).rstrip() for line in lines))
