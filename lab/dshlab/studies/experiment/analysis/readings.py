"""An experiment's processes by arm, log and block."""

from collections import defaultdict

from dshlab.records.store import Records
from dshlab.stats.length import Length
from dshlab.studies.experiment.records import (
    ArmProcess,
    Ended,
    ExperimentPlan,
    ExperimentRow,
    Measure,
)


class Readings:
    def __init__(self, records: Records[ExperimentPlan, ExperimentRow]) -> None:
        self.plan = records.settings
        self.arms = [arm.name for arm in self.plan.arms]
        self.logs = [log.name for log in self.plan.logs]
        self.baseline = self.arms[0]
        self.rows = records.of(ArmProcess)
        self.ended = next(iter(records.of(Ended)), None)
        self._processes: dict[tuple[str, str], list[ArmProcess]] = defaultdict(list)
        for row in self.rows:
            if not row.trace.failure:
                self._processes[row.arm, row.log].append(row)

    def processes(self, arm: str, log: str) -> list[ArmProcess]:
        """Without those that the lab itself could not run."""
        return self._processes.get((arm, log), [])

    def hindrances(self, arm: str, log: str) -> tuple[int, int]:
        """The most plugins left out, and the most refusals, in any one process."""
        traces = [row.trace for row in self.processes(arm, log)]
        left_out = max((len(trace.plugins_left_out) for trace in traces), default=0)
        return left_out, max((trace.refusals for trace in traces), default=0)

    def by_block(self, arm: str, log: str, measure: Measure) -> dict[int, Length]:
        return {
            row.block: wait for row in self.processes(arm, log) if (wait := row.reading(measure))
        }
