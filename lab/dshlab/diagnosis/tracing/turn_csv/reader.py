"""From the columns of a CSV file to turns."""

import warnings
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, get_args

from dshlab.diagnosis.tracing.table import COLUMNS, FORMULA_STARTS, PHASE_COLUMNS
from dshlab.diagnosis.tracing.turn_csv.numbers import BLANKS, is_rounded, read_numbers
from dshlab.diagnosis.tracing.turn_csv.sheet import Sheet, read_sheet
from dshlab.log.errors import LabWarning
from dshlab.log.formats import FORMATS
from dshlab.log.homes import expanded
from dshlab.log.steps import PHASES
from dshlab.log.turns import CompactionOutcome, State, Turn, TurnOutcome
from dshlab.text import count

# Workbooks are listed so that they get advice on saving as CSV, not a complaint about a log.
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")

_REQUIRED = COLUMNS[: COLUMNS.index("surface_nodes") + 1]
_COUNTS = (
    *("turn", "seq", "surface_nodes", "compactions_before"),
    *("context_tokens", "context_window", "overflow_tokens", "tokens_removed"),
)
_NAMES = ("session_id", "parent_session", "agent_preset")
_DURATIONS = (
    *("prestep_ms", "lower_bound_ms", "compaction_ms", "compaction_total_ms", "total_ms"),
    *PHASE_COLUMNS.values(),
)
_FLAGS = {"0": False, "1": True, "false": False, "true": True, "": False}
_CLOCKS = ("start_time_ms", "end_time_ms")
_CHOICES: dict[str, Mapping[str, object]] = {
    "state": {state: state for state in get_args(State)},
    "outcome": {outcome: outcome for outcome in get_args(TurnOutcome)},
    "format": {f"{prefix}{version}": version for prefix in ("", "v") for version in FORMATS},
    "compacting": _FLAGS,
    "is_cut": _FLAGS,
    "cut_phase": {phase: phase for phase in PHASES} | dict.fromkeys(BLANKS),
}
T = TypeVar("T")


def read_turns_csv(path: Path | str) -> list[Turn]:
    """Read turns as `dshlab trace --csv` writes them. Only its first ten columns are needed."""
    sheet = read_sheet(
        expanded(path),
        _REQUIRED,
        COLUMNS[len(_REQUIRED) :],
        ("state", "outcome"),
    )
    if skipped := sheet.skipped_lines:
        _warn(sheet, f"skipped {count(len(skipped), 'row')} with no turn, from line {skipped[0]}")
    present = sheet.columns.keys()
    values: dict[str, Sequence[Any]] = {
        **read_numbers(
            sheet,
            counts=[name for name in _COUNTS if name in present],
            measures=[*(name for name in _DURATIONS if name in present), *_intact_clocks(sheet)],
        ),
        **{name: _choose(sheet, name, _CHOICES[name]) for name in _CHOICES if name in present},
        **{name: _ids(sheet, name) for name in _NAMES if name in present},
    }
    if "compaction_outcomes" in present:
        values["compaction_outcomes"] = _outcomes(sheet, "compaction_outcomes")
    for name in ("session_id", "turn", "seq"):
        if None in values[name]:
            raise sheet.row_error(values[name].index(None), f"{name} is empty")
    for name in ("compaction_ms", "compactions_before", "compaction_total_ms", "tokens_removed"):
        if name in values:
            values[name] = [value or 0 for value in values[name]]
    turns = list(map(Turn, *(values[name] for name in _REQUIRED)))
    for name in values.keys() - {*_REQUIRED, *PHASE_COLUMNS.values()}:
        for turn, value in zip(turns, values[name], strict=True):
            setattr(turn, name, value)
    for phase, name in PHASE_COLUMNS.items():
        for turn, ms in zip(turns, values.get(name, ()), strict=False):
            if ms is not None:
                turn.phases_ms[phase] = ms
    _check_durations(sheet, turns)
    if "compactions_before" not in present:
        _infer_compactions(turns)
    return turns


def _choose(sheet: Sheet, name: str, choices: Mapping[str, T]) -> list[T]:
    value_of = {}
    for cell in dict.fromkeys(sheet.columns[name]):
        # A spreadsheet may have given 0 and 1 decimals.
        word, _, decimals = cell.strip().lower().replace(",", ".").partition(".")
        if word not in choices or decimals.strip("0"):
            raise sheet.error(name, cell, f"is not one of {', '.join(filter(None, choices))}")
        value_of[cell] = choices[word]
    return [value_of[cell] for cell in sheet.columns[name]]


def _outcomes(sheet: Sheet, name: str) -> list[str]:
    known, text_of = get_args(CompactionOutcome), {}
    for cell in dict.fromkeys(sheet.columns[name]):
        words = [word for word in cell.lower().split() if word not in BLANKS]
        if not set(words) <= set(known):
            raise sheet.error(name, cell, f"is not a list of {', '.join(known)}")
        text_of[cell] = " ".join(words)
    return [text_of[cell] for cell in sheet.columns[name]]


def _ids(sheet: Sheet, name: str) -> list[str | None]:
    id_of: dict[str, str | None] = {}
    for cell in dict.fromkeys(sheet.columns[name]):
        if "+" in cell and is_rounded(cell):
            problem = (
                "was read as a number and rounded. Import the column as Text, from a new trace"
            )
            raise sheet.error(name, cell, problem)
        text = cell.strip()
        guarded = text.startswith("'") and text[1:].lstrip().startswith(FORMULA_STARTS)
        blank = not text or (name != "session_id" and text.lower() in BLANKS)
        id_of[cell] = None if blank else text[1:] if guarded else text
    return [id_of[cell] for cell in sheet.columns[name]]


def _intact_clocks(sheet: Sheet) -> list[str]:
    """Excel rounds 13-digit times when it saves a CSV. No threshold needs them, so carry on."""
    names = [name for name in _CLOCKS if name in sheet.columns]
    for name in names:
        cells = sheet.columns[name]
        if "e" in "".join(cells).lower() and (cell := next(filter(is_rounded, cells), None)):
            _warn(
                sheet,
                f"a spreadsheet rounded {name} (to {cell.strip()}), so clock times are ignored. "
                "The thresholds are unaffected; the guard's replay assumes evenly spaced turns",
            )
            return []
    return names


def _check_durations(sheet: Sheet, turns: list[Turn]) -> None:
    for row, turn in enumerate(turns):
        if turn.outcome == "stepped":
            if turn.prestep_ms is None:
                raise sheet.row_error(row, "the outcome is stepped, but prestep_ms is empty")
        elif turn.prestep_ms:
            problem = f"a turn that is {turn.outcome} has no prestep_ms; use lower_bound_ms"
            raise sheet.row_error(row, problem)
        else:
            turn.prestep_ms = None  # Not the 0 with which a spreadsheet may fill a blank.


def _infer_compactions(turns: list[Turn]) -> None:
    """Without their column, compactions show as a surface that halves while the log grows."""
    previous = None
    for turn in sorted(turns, key=attrgetter("session_id", "format", "seq")):
        if previous and (previous.session_id, previous.format) == (turn.session_id, turn.format):
            before, now = previous.surface_nodes, turn.surface_nodes
            halved = before is not None and now is not None and 2 * now < before
            turn.compactions_before = previous.compactions_before + halved
        previous = turn


def _warn(sheet: Sheet, message: str) -> None:
    warnings.warn(f"{sheet.path}: {message}.", LabWarning, stacklevel=3)
