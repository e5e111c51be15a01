"""Test a hypothesis of your own in the real harness."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from dshlab.harness import Setup
from dshlab.log.errors import LabError
from dshlab.log.homes import expanded
from dshlab.records.folder import results_folder
from dshlab.studies.experiment.analysis.effects import find_effects
from dshlab.studies.experiment.analysis.growth import find_growth
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.measuring.inputs import LogSource, checked_arms, named_logs
from dshlab.studies.experiment.measuring.run import RunOptions, record_experiment
from dshlab.studies.experiment.records import EXPERIMENT
from dshlab.studies.experiment.result import Experiment, ProcessRow, RowList
from dshlab.studies.reporting import build_report
from dshlab.studies.results import read_results

MAX_BLOCKS = 1_000


def experiment(
    arms: Mapping[str, Setup],
    logs: LogSource | Iterable[LogSource] | Mapping[str, LogSource],
    blocks: int = 5,
    out: Path | str | None = None,
    *,
    warm_turns: int = 1,
    timeout_s: float = 60,
    time_limit_s: float | None = None,
    seed: int = 0,
) -> Experiment:
    """Run every arm on every log, once in each block, and compare each arm with the first.

    Each run is a fresh harness on a fresh copy of the log. The first arm also runs a second time,
    as a control. Records go to `out` as they come, and a report follows.
    """
    for name, value, least in (("blocks", blocks, 1), ("warm_turns", warm_turns, 0)):
        if not (isinstance(value, int) and least <= value <= MAX_BLOCKS):
            raise LabError(f"{name} must be a whole number from {least} to {MAX_BLOCKS:,}.")
    for name, limit_s in (("timeout_s", timeout_s), ("time_limit_s", time_limit_s)):
        if limit_s is not None and not 0 < limit_s < math.inf:
            raise LabError(f"{name} must be a number of seconds above 0.")
    setups, sources = checked_arms(arms), named_logs(logs)
    options = RunOptions(blocks, warm_turns, timeout_s, time_limit_s, seed)
    with results_folder(out, "experiment") as folder:
        record_experiment(setups, sources, options, folder)
        return load_experiment(folder)


def load_experiment(directory: Path | str) -> Experiment:
    """Analyse an experiment's folder, finished or not, and rebuild its report."""
    folder = expanded(directory)
    readings = Readings(EXPERIMENT.require(folder))
    results = read_results(folder)
    return Experiment(
        folder,
        build_report(folder, results=results),
        RowList(find_effects(readings)),
        RowList(find_growth(readings)),
        [ProcessRow.of(row) for row in readings.rows],
        results.figures,
    )
