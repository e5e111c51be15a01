"""Calibrating compaction thresholds, from recorded turns or by experiment, with a report."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dshlab.log.discovery import Paths
from dshlab.log.text import LogText
from dshlab.records.folder import results_folder
from dshlab.scanning.guard_settings import GuardSettings, save_guard_settings
from dshlab.studies.calibration.analysis.from_sweep import analyse_sweep
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.chapter.history_chapter import analysed
from dshlab.studies.calibration.measuring.history import gather_turns, record_history
from dshlab.studies.calibration.measuring.search import DEFAULT_TIME_LIMIT_S
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    SWEEP,
    Budgets,
    HistorySettings,
    history_file,
)
from dshlab.studies.reporting import build_report

if TYPE_CHECKING:
    from dshlab.harness import Setup


def calibrate_from_history(
    paths: Paths = None,
    out: Path | str | None = None,
    *,
    budgets: Budgets = DEFAULT_BUDGETS,
    log_format: int | None = None,
    workers: int | None = None,
) -> Calibration:
    """Calibrate on the cold turns of logs and `trace` CSV files; by default, of your DSH home.

    Formats are never pooled. `log_format` defaults to the newest that has a cold turn.
    """
    turns = gather_turns(paths, workers)
    with results_folder(out, "calibrate") as folder:
        settings = HistorySettings(budgets, "your sessions", "from your logs", log_format)
        record_history(turns, folder, settings)
        return _publish(analysed(history_file(), folder)[1].calibration, folder)


def calibrate_by_measuring(
    log: Path | str,
    out: Path | str | None = None,
    *,
    setup: "Setup | None" = None,
    budgets: Budgets = DEFAULT_BUDGETS,
    time_limit_s: float = DEFAULT_TIME_LIMIT_S,
) -> Calibration:
    """Calibrate by resuming prefixes of a copy of one session, cold, in the real harness."""
    from dshlab.studies.calibration.measuring.sweep import (
        record_sweep,  # Spares the other path the rig.
    )

    log = LogText(log).path
    with results_folder(out, "calibrate") as folder:
        record_sweep(log, folder, setup, budgets, time_limit_s)
        records = SWEEP.require(folder)
        return _publish(analyse_sweep(records.settings, records.rows).calibration, folder)


def _publish(calibration: Calibration, folder: Path) -> Calibration:
    settings, config = None, calibration.config
    if config and calibration.format is not None:
        settings = GuardSettings(calibration.format, config.warn_seq, config.danger_seq)
    save_guard_settings(folder, settings)
    return replace(calibration, report=build_report(folder).html)
