"""An experiment's records: its plan, then one row for each process."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from dshlab.recorder.trace import ProcessTrace, WaitKind
from dshlab.records.store import RecordFile, Records
from dshlab.stats.length import Length, length_of_repeats
from dshlab.studies.experiment.migration import from_format_1

Measure = Literal["boot_ms", "open_ms", "cold_ms", "warm_ms", "peak_mib"]
WAITS: dict[Measure, WaitKind] = {
    "boot_ms": "boot",
    "open_ms": "open",
    "cold_ms": "cold",
    "warm_ms": "warm",
}
MEASURES: tuple[Measure, ...] = (*WAITS, "peak_mib")


class ArmInfo(msgspec.Struct, frozen=True):
    """Without paths, config or environment, which may be private."""

    name: str
    plugins: tuple[str, ...]
    profile: str | None


class LogInfo(msgspec.Struct, frozen=True):
    name: str
    session_id: str
    format: int
    generated: bool


class ExperimentPlan(msgspec.Struct, frozen=True):
    arms: tuple[ArmInfo, ...]  # The first is the baseline.
    control: str  # The name under which the baseline runs a second time.
    logs: tuple[LogInfo, ...]
    blocks: int
    seed: int
    warm_turns: int
    timeout_s: float
    time_limit_s: float | None
    releases: tuple[str, ...] = ()

    @property
    def session_ids(self) -> list[str]:
        return [log.session_id for log in self.logs]

    @property
    def plugins(self) -> list[str]:
        return [name for arm in self.arms for name in arm.plugins]


class ArmProcess(msgspec.Struct, frozen=True, tag="process"):
    arm: str
    log: str
    block: int
    release: str | None
    trace: ProcessTrace

    def reading(self, measure: Measure) -> Length | None:
        if measure in WAITS:
            return length_of_repeats([w for w in self.trace.waits if w.kind == WAITS[measure]])
        # A process that was cut short may not have reached its peak.
        peak_mib = self.trace.peak_mib
        return Length(peak_mib) if peak_mib and not self.trace.stopped else None

    @property
    def failed(self) -> bool:
        """Whether the arm went wrong, in another way than by being slow."""
        stopped = self.trace.stopped
        return stopped is not None and not stopped.is_stuck

    @property
    def outcome(self) -> str:
        stopped = self.trace.stopped
        if stopped is None:
            return self.trace.failure or "completed"
        if stopped.is_turn or stopped.is_stuck:
            return "error" if stopped.outcome == "completed" else stopped.outcome
        if stopped.kind == "boot":
            return "not-started"
        return "refused" if stopped.returned else "failed"


class CopyNote(msgspec.Struct, frozen=True, tag="note"):
    """A sentence on how the copy differs from the user's own session or DSH."""

    text: str


class Ended(msgspec.Struct, frozen=True, tag="ended"):
    """The last row, unless the run was interrupted."""

    elapsed_s: float
    ran_out_of_time: bool


ExperimentRow = ArmProcess | CopyNote | Ended
EXPERIMENT: RecordFile[ExperimentPlan, ExperimentRow] = RecordFile(
    "experiment", ExperimentPlan, ExperimentRow, from_format_1
)


def compared(records: Records[ExperimentPlan, ExperimentRow]) -> Iterator[tuple[str, ProcessTrace]]:
    """The control counts as a repeat of the first arm."""
    plan = records.settings
    for row in records.of(ArmProcess):
        yield f"{plan.arms[0].name if row.arm == plan.control else row.arm}, {row.log}", row.trace
