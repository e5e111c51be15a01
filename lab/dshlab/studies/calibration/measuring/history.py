"""Gathering turns and steps from logs and tables, and saving them as a history's records."""

import os
import warnings
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import structs

from dshlab.diagnosis.tracing.turn_csv import TABLE_SUFFIXES, read_turns_csv
from dshlab.log.discovery import Paths, Survey, find_logs
from dshlab.log.errors import LabError, LabWarning
from dshlab.log.homes import expanded, home_holding
from dshlab.log.turns import Turn
from dshlab.report.trace import Trace, trace
from dshlab.studies.calibration.analysis.context_advice import advised_model
from dshlab.studies.calibration.analysis.context_cost import fit_models
from dshlab.studies.calibration.records import (
    HistorySettings,
    RowsTrial,
    SessionTurns,
    TimedStep,
    history_file,
)

_NEIGHBOURS = 30


def gather_history(paths: Paths = None, workers: int | None = None) -> tuple[Trace, list[Path]]:
    """From CSV files, which hold only turns, and from logs, which are listed too."""
    places, tables = None, []
    if paths is not None:
        given = list(map(expanded, [paths] if isinstance(paths, str | os.PathLike) else paths))
        tables = [p for p in given if p.suffix.lower() in TABLE_SUFFIXES and not p.is_dir()]
        places = [place for place in given if place not in tables]
    turns = [turn for table in tables for turn in read_turns_csv(table)]
    if tables and not places:
        return Trace(turns), []
    traced = trace(places, workers)
    return structs.replace(traced, turns=turns + traced.turns), Survey(places).logs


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


def timed_steps(traced: Trace) -> list[TimedStep]:
    """Each session's in order. One given twice counts once, and one that was retried not at all."""
    timed = {
        (step.session_id, step.seq): TimedStep(
            step.session_id,
            step.turn,
            f"{step.provider}/{step.model}" if step.provider else step.model,
            step.cache_read_tokens or 0,
            step.input_tokens,
            step.first_token_ms,
            step.streaming_ms or 0,
        )
        for step in traced.steps
        if step.model and step.input_tokens is not None and step.first_token_ms is not None
        if step.input_tokens or step.cache_read_tokens
        if not (step.is_cut or step.retry_ms or step.compaction_ms)
    }
    places = sorted(timed)
    for each in traced.compactions:
        at = bisect_left(places, (each.session_id, each.seq))
        if each.outcome == "done" and at and (last := places[at - 1])[0] == each.session_id:
            timed[last] = structs.replace(timed[last], compaction_ms=each.duration_ms)
    return [timed[place] for place in places]


def trial_of_advice(
    turns: Sequence[Turn], steps: Sequence[TimedStep], profile: Path | None = None
) -> RowsTrial | None:
    """The harness is started only if the steps advise a threshold."""
    cost = advised_model([fit.result for fit in fit_models(steps)])
    if cost is None or cost.threshold_tokens is None:
        return None
    from dshlab.studies.calibration.measuring.rows_trial import try_rows  # Slow to import.

    used = {(step.session_id, step.turn) for step in steps if step.model == cost.model}
    own = [turn for turn in turns if (turn.session_id, turn.turn) in used]
    return try_rows(cost.model, cost.threshold_tokens, own, profile)


def record_history(
    turns: Iterable[Turn],
    directory: Path,
    settings: HistorySettings,
    steps: Iterable[TimedStep] = (),
) -> None:
    sessions: defaultdict[str, SessionTurns] = defaultdict(lambda: SessionTurns([]))
    for turn in turns:
        sessions[turn.session_id].turns.append(turn)
    for step in steps:
        sessions[step.session_id].steps.append(step)
    with history_file().create(directory, settings) as save:
        for session_id in sorted(sessions):
            save(sessions[session_id])
