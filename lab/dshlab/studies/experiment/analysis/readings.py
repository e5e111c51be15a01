"""An experiment's processes by arm, log and block."""

from collections import defaultdict

from dshlab.records.store import Records
from dshlab.stats.length import Length
from dshlab.studies.experiment.records import (
    LAB_FAULTS,
    Ended,
    ExperimentPlan,
    ExperimentRow,
    Measure,
    ProcessRow,
)


class Readings:
    def __init__(self, records: Records[ExperimentPlan, ExperimentRow]) -> None:
        self.plan = records.settings
        self.arms = [arm.name for arm in self.plan.arms]
        self.logs = [log.name for log in self.plan.logs]
        self.baseline = self.arms[0]
        self.rows = records.of(ProcessRow)
        self.ended = next(iter(records.of(Ended)), None)
        self._processes: dict[tuple[str, str], list[ProcessRow]] = defaultdict(list)
        for row in self.rows:
            if row.outcome not in LAB_FAULTS:
                self._processes[row.arm, row.log].append(row)

    def processes(self, arm: str, log: str) -> list[ProcessRow]:
        """Without those that the lab itself could not run."""
        return self._processes.get((arm, log), [])

    def by_block(self, arm: str, log: str, measure: Measure) -> dict[int, Length]:
        return {
            row.block: wait for row in self.processes(arm, log) if (wait := row.reading(measure))
        }
