"""The turns of many logs, as one table."""

import csv
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import msgspec

from dshlab.display import Tabular
from dshlab.log.discovery import Paths, find_logs
from dshlab.log.errors import LabError, LabWarning, LogError
from dshlab.log.formats import FORMATS
from dshlab.log.reader import LogReader
from dshlab.log.turns import Turn, TurnTracer
from dshlab.parallel import map_logs
from dshlab.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dshlab.report.document import Figure

COLUMNS = Turn.__struct_fields__
FORMULA_STARTS = ("=", "+", "-", "@", "'")


class Trace(Tabular, msgspec.Struct, frozen=True):
    turns: list[Turn]
    unreadable: list[str] = []  # One message for each log that was left out.

    def table_rows(self) -> Sequence[object]:
        return self.turns

    def table_columns(self) -> Sequence[str]:
        return COLUMNS

    def figure(self, log_format: int | None = None) -> "Figure":
        """Cold against warm preStep in one format; by default, the one with the most turns."""
        from dshlab.report.document import Figure  # These import matplotlib.
        from dshlab.report.replay_figures import plot_presteps

        if log_format is None:
            log_format = max(FORMATS, key=[turn.format for turn in self.turns].count)
        turns = [turn for turn in self.turns if turn.format == log_format]

        def draw(axes: "Axes") -> None:
            plot_presteps(axes, turns, published=(), replay=())
            axes.set_title(f"Format v{log_format}")

        return Figure("presteps", draw, "Cold against warm preStep.", ["from your logs"])


def trace(paths: Paths = None, workers: int | None = None) -> Trace:
    """Every turn of every session under the paths. An unreadable log is skipped with a warning."""
    logs = find_logs(paths)
    traced = map_logs(_trace_log, logs, workers)
    unreadable = [str(message) for turns, message in traced if turns is None]
    if len(logs) == len(unreadable) == 1:
        raise LabError(unreadable[0])
    for _, message in traced:
        if message:
            warnings.warn(message, LabWarning, stacklevel=2)
    if len(unreadable) == len(logs):
        raise LabError(f"None of the {len(logs)} logs could be read.")
    return Trace([turn for turns, _ in traced for turn in turns or ()], unreadable)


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
