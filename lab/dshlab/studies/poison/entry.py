"""The poisoning study, from the real harness to its report."""

from pathlib import Path

from dshlab.records.folder import results_folder
from dshlab.studies.poison.analysis import describe_missing, judge_poison
from dshlab.studies.poison.measuring import record_poison
from dshlab.studies.poison.records import POISON, MissingArm, PoisonTurn
from dshlab.studies.reporting import build_report
from dshlab.studies.reproduction import Reproduction


def reproduce_poison(out: Path | str | None = None, *, quick: bool = False) -> Reproduction:
    """Run the poisoning study, and write its records and report into `out`."""
    with results_folder(out, "poison") as folder:
        record_poison(folder, quick=quick)
        records = POISON.require(folder)
        observations = records.of(PoisonTurn)
        return Reproduction(
            build_report(folder),
            list(judge_poison(observations).values()),
            observations,
            describe_missing(records.of(MissingArm)),
        )
