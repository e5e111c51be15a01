"""The stall study, from the real harness to its report."""

import warnings
from pathlib import Path

from dshlab.log.errors import LabWarning
from dshlab.log.homes import expanded
from dshlab.records.folder import results_folder
from dshlab.studies.reporting import build_report
from dshlab.studies.reproduction import Reproduction
from dshlab.studies.stall.analysis.controls import check_controls
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.verdicts import judge_all
from dshlab.studies.stall.measuring import record_stall
from dshlab.studies.stall.records import STALL
from dshlab.text import count


def reproduce_stall(out: Path | str | None = None, *, quick: bool = False) -> Reproduction:
    """Run the stall study, which takes minutes, and write its records and report into `out`."""
    with results_folder(out, "stall") as folder:
        try:
            record_stall(folder, "quick" if quick else "full")
        except KeyboardInterrupt:
            kept = f"What was measured is kept in {folder}; `dshlab report` makes a report of it."
            warnings.warn(kept, LabWarning, stacklevel=2)
            raise
        return load_stall(folder)


def load_stall(directory: Path | str) -> Reproduction:
    """Judge the stall records in a results folder and rebuild its report. Nothing is measured."""
    folder = expanded(directory)
    records = STALL.require(folder)
    observed = Observed(records.settings, records.rows)
    verdicts = judge_all(observed, check_controls(observed)).values()
    return Reproduction(
        build_report(folder),
        sorted(verdicts, key=lambda found: not found.planned),
        observed.timings,
        [
            f"Missing or incomplete on {gap.release}: {count(len(gap.arms), 'arm')}; {gap.reason}."
            for gap in observed.gaps()
        ],
    )
