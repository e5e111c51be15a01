"""The turns of many logs, as one table."""

import csv
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import msgspec

from dshlab.log.discovery import Paths, find_logs
from dshlab.log.errors import LabError, LabWarning, LogError
from dshlab.log.reader import LogReader
from dshlab.log.turns import Turn, TurnTracer
from dshlab.parallel import map_logs
from dshlab.text import printable

COLUMNS = Turn.__struct_fields__
FORMULA_STARTS = ("=", "+", "-", "@", "'")


def trace_logs(paths: Paths, workers: int | None = None) -> tuple[list[Turn], list[str]]:
    """The turns of every session, and a message for each log that was left out."""
    logs = find_logs(paths)
    traced = map_logs(_trace_log, logs, workers)
    unreadable = [str(message) for turns, message in traced if turns is None]
    if len(logs) == len(unreadable) == 1:
        raise LabError(unreadable[0])
    for _, message in traced:
        if message:
            warnings.warn(message, LabWarning, stacklevel=3)
    if len(unreadable) == len(logs):
        raise LabError(f"None of the {len(logs)} logs could be read.")
    return [turn for turns, _ in traced for turn in turns or ()], unreadable


def _trace_log(log: Path) -> tuple[list[Turn] | None, str | None]:
    try:
        reader = LogReader(log)
        tracer = TurnTracer(reader.header)
        reader.fold(tracer.feed)
    except LogError as error:
        return None, str(error)
    return tracer.turns(), reader.torn_tail_warning()


def write_csv(turns: Iterable[Turn], file: TextIO) -> None:
    """An id that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(_csv_cell, msgspec.structs.astuple(turn)) for turn in turns)


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        text = printable(value)
        return "'" + text if text.lstrip().startswith(FORMULA_STARTS) else text
    return int(value) if isinstance(value, bool) else value
