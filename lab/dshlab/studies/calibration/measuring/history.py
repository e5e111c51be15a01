"""Gathering turns from logs and tables, and saving them as a history's records."""

import os
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from dshlab.log.discovery import Paths
from dshlab.log.turns import Turn
from dshlab.report.trace import trace
from dshlab.scanning.turn_csv import TABLE_SUFFIXES, read_turns_csv
from dshlab.studies.calibration.records import (
    HISTORY_STUDY,
    HistorySettings,
    SessionTurns,
    history_file,
)


def gather_turns(paths: Paths = None, workers: int | None = None) -> list[Turn]:
    """The turns of CSV files and of the logs under other paths; by default, of your DSH home."""
    if paths is None:
        return trace(None, workers).turns
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    places = [Path(path).expanduser() for path in given]
    tables = [p for p in places if p.suffix.lower() in TABLE_SUFFIXES and not p.is_dir()]
    logs = [place for place in places if place not in tables]
    turns = [turn for table in tables for turn in read_turns_csv(table)]
    return turns + trace(logs, workers).turns if logs or not tables else turns


def record_history(
    turns: Iterable[Turn], directory: Path, settings: HistorySettings, study: str = HISTORY_STUDY
) -> None:
    session_id = attrgetter("session_id")
    with history_file(study).create(directory, settings) as save:
        for _, of_session in groupby(sorted(turns, key=session_id), session_id):
            save(SessionTurns(list(of_session)))
