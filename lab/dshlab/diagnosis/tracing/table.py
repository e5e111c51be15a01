"""The turns of many logs, as one table."""

import csv
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from dshlab.diagnosis.tracing.context import Compaction, ContextTracer
from dshlab.log.discovery import Paths, Survey
from dshlab.log.errors import LabError, LabWarning, LogError
from dshlab.log.phases import PhaseTracer
from dshlab.log.reader import LogReader
from dshlab.log.steps import PHASES, Step, ToolRun
from dshlab.log.turns import Turn, TurnTracer
from dshlab.meter.attachments import home_of
from dshlab.parallel import map_logs
from dshlab.text import printable

PHASE_COLUMNS = {phase: f"phase_{phase}_ms" for phase in PHASES}
_FIELDS = tuple(name for name in Turn.__struct_fields__ if name != "phases_ms")
COLUMNS = (*_FIELDS, *PHASE_COLUMNS.values())
FORMULA_STARTS = ("=", "+", "-", "@", "'")


class _Traced(NamedTuple):
    turns: list[Turn] | None  # None if the log could not be read.
    compactions: list[Compaction]
    warning: str | None
    steps: Sequence[Step] = ()
    tools: Sequence[ToolRun] = ()


def trace_logs(
    paths: Paths, workers: int | None = None
) -> tuple[list[Turn], list[str], list[Compaction], list[Step], list[ToolRun]]:
    """All turns, a message for each log that was left out, and all that the turns hold."""
    survey = Survey(paths)
    logs = survey.logs
    traced = [_Traced(None, [], str(error)) for error in survey.unread]
    traced += map_logs(_trace_log, logs, workers)
    unreadable = [str(log.warning) for log in traced if log.turns is None]
    if len(traced) == len(unreadable) == 1:
        raise LabError(unreadable[0])
    for log in traced:
        if log.warning:
            warnings.warn(log.warning, LabWarning, stacklevel=3)
    if len(unreadable) == len(traced):
        raise LabError(f"None of the {len(logs)} logs could be read.")
    turns = [turn for log in traced for turn in log.turns or ()]
    compactions = [each for log in traced for each in log.compactions]
    steps = [step for log in traced for step in log.steps]
    return turns, unreadable, compactions, steps, [run for log in traced for run in log.tools]


def _trace_log(log: Path) -> _Traced:
    try:
        reader = LogReader(log)
        tracer, context = TurnTracer(reader.header), ContextTracer(reader.header, home_of(log))
        phases = PhaseTracer(reader.header.id)
        reader.fold(tracer.feed, context.feed, phases.feed)
    except LogError as error:
        return _Traced(None, [], str(error))
    turns = tracer.turns()
    context.fill_in(turns)
    own = [each for each in context.compactions if each.seq >= tracer.cut]
    return _Traced(turns, own, reader.torn_tail_warning(), *phases.fill_in(turns))


def flat_row(turn: Turn) -> dict[str, object]:
    """The turn in `COLUMNS`, where each phase has its own."""
    phases_ms = {column: turn.phases_ms.get(phase) for phase, column in PHASE_COLUMNS.items()}
    return {name: getattr(turn, name) for name in _FIELDS} | phases_ms


def write_csv(turns: Iterable[Turn], file: TextIO) -> None:
    """An id that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(_csv_cell, flat_row(turn).values()) for turn in turns)


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        text = printable(value)
        return "'" + text if text.lstrip().startswith(FORMULA_STARTS) else text
    return int(value) if isinstance(value, bool) else value
