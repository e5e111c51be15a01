"""Gathering turns from logs and tables, and saving them as a history's records."""

import os
import warnings
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from dshlab.diagnosis.tracing.turn_csv import TABLE_SUFFIXES, read_turns_csv
from dshlab.log.discovery import Paths, find_logs
from dshlab.log.errors import LabError, LabWarning
from dshlab.log.homes import expanded, home_holding
from dshlab.log.turns import Turn
from dshlab.report.trace import trace
from dshlab.studies.calibration.records import (
    HistorySettings,
    SessionTurns,
    history_file,
)

_NEIGHBOURS = 30


def gather_turns(paths: Paths = None, workers: int | None = None) -> list[Turn]:
    """The turns of CSV files and of the logs under other paths; by default, of your DSH home."""
    if paths is None:
        return trace(None, workers).turns
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    places = [expanded(path) for path in given]
    tables = [p for p in places if p.suffix.lower() in TABLE_SUFFIXES and not p.is_dir()]
    logs = [place for place in places if place not in tables]
    turns = [turn for table in tables for turn in read_turns_csv(table)]
    return turns + trace(logs, workers).turns if logs or not tables else turns


def neighbouring_turns(log: Path) -> list[Turn]:
    """The turns of the newest sessions of the same project, if the log lies in a DSH home."""
    if home_holding(log) is None:
        return []
    project = log.absolute().parents[1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LabWarning)  # The user did not ask about those sessions.
        try:
            logs = sorted(find_logs(project), key=lambda each: each.parent.stat().st_mtime)
            return trace(logs[-_NEIGHBOURS:]).turns
        except (LabError, OSError):
            return []


def record_history(turns: Iterable[Turn], directory: Path, settings: HistorySettings) -> None:
    session_id = attrgetter("session_id")
    with history_file().create(directory, settings) as save:
        for _, of_session in groupby(sorted(turns, key=session_id), session_id):
            save(SessionTurns(list(of_session)))
