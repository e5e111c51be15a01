"""Calibrating compaction thresholds, from recorded turns or by experiment, with a report."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dshlab.log.discovery import Paths
from dshlab.log.errors import LabError
from dshlab.log.text import LogText
from dshlab.records.folder import results_folder
from dshlab.studies.calibration.analysis.guard_config import GUARD_ROW_ID
from dshlab.studies.calibration.analysis.history import is_of_the_web_app
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.chapter.blocks import CalibrationChapter
from dshlab.studies.calibration.measuring.history import (
    gather_history,
    neighbouring_turns,
    record_history,
    timed_steps,
    trial_of_advice,
)
from dshlab.studies.calibration.measuring.own_setup import (
    mentions,
    profile_behind,
    session_argument,
)
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    DEFAULT_GROWTH,
    OWN_SESSIONS,
    Budgets,
    HistorySettings,
    file_in_home,
)
from dshlab.studies.reporting import build_report
from dshlab.studies.results import read_results

if TYPE_CHECKING:
    from dshlab.harness import Setup

_MAX_GROWTH = 20


def calibrate_from_history(
    paths: Paths = None,
    out: Path | str | None = None,
    *,
    budgets: Budgets = DEFAULT_BUDGETS,
    log_format: int | None = None,
    workers: int | None = None,
) -> Calibration:
    """Calibrate on the turns of logs and `trace` CSV files; by default, of your DSH homes.

    Sizes in seq are never pooled across formats. `log_format` defaults to the newest that has a
    cold turn. If the steps advise a threshold, the harness is started to try it.
    """
    traced, logs = gather_history(paths, workers)
    steps = timed_steps(traced)
    profile = profile_behind(logs, on_web=is_of_the_web_app(traced.turns))
    with results_folder(out, "calibrate") as folder:
        trial = trial_of_advice(traced.turns, steps, profile)
        settings = HistorySettings(
            budgets,
            OWN_SESSIONS,
            "from your logs",
            log_format,
            trial,
            profile.name if profile else None,
        )
        record_history(traced.turns, folder, settings, steps)
        calibration = _published(folder, "history")
    return _for_this_user(calibration, logs, profile, settings.options)


def calibrate_by_measuring(
    log: Path | str,
    out: Path | str | None = None,
    *,
    setup: "Setup | None" = None,
    budgets: Budgets = DEFAULT_BUDGETS,
    time_limit_s: float | None = None,
    growth: float = DEFAULT_GROWTH,
    history: Paths = None,
    log_format: int | None = None,
) -> Calibration:
    """Find and prove a threshold by resuming copies of one session, cold, in the real harness.

    The threshold is to hold until the session has `growth` times its seq. `history` names logs or
    CSV files to report on too, in `log_format`.
    """
    from dshlab.studies.calibration.measuring.sweep import record_sweep  # Slow to import.

    if not 1 <= growth <= _MAX_GROWTH:
        raise LabError(f"The growth ({growth:g}) must be from 1 to {_MAX_GROWTH}: 2 is doubling.")
    log = LogText(log).path
    traced = None if history is None else gather_history(history)[0]
    turns = neighbouring_turns(log) if traced is None else traced.turns
    with results_folder(out, "calibrate") as folder:
        if traced is not None:  # Only the measurement gives lines to paste.
            settings = HistorySettings(budgets, OWN_SESSIONS, "from your logs", log_format)
            record_history(turns, folder, settings, timed_steps(traced))
        record_sweep(
            log, folder, setup, budgets, time_limit_s=time_limit_s, growth=growth, history=turns
        )
        calibration = _published(folder, "measured")
    profile = setup.profile if setup else None
    return _for_this_user(calibration, [log], profile, setup.as_options() if setup else [])


def _for_this_user(
    calibration: Calibration, logs: list[Path], profile: Path | None, options: list[str]
) -> Calibration:
    """With the paths that records and reports leave out, since those may be shared."""
    session = session_argument(calibration.session_id, logs)
    calibration = calibration.with_commands_for(session, options)
    if profile and calibration.config and mentions(profile, GUARD_ROW_ID):
        calibration = replace(calibration, config=replace(calibration.config, is_installed=True))
    if profile and (in_home := calibration.stock.patch_file):
        file = profile.parents[1] / in_home
        calibration = calibration.reworded(file_in_home(in_home), f"`{file}`")
        return replace(calibration, stock=replace(calibration.stock, patch_file=str(file)))
    return calibration


def _published(folder: Path, method: str) -> Calibration:
    results = read_results(folder)
    calibration = next(
        each
        for chapter in results.chapters
        if isinstance(chapter, CalibrationChapter)
        for each in chapter.calibrations
        if each.method == method
    )
    return replace(calibration, report=build_report(folder, results=results).html)
