"""An experiment's records: its plan, then one row for each process."""

from typing import Literal, get_args

import msgspec

from dshlab.records.store import RecordFile
from dshlab.stats.length import Length

Measure = Literal["boot_ms", "open_ms", "cold_ms", "warm_ms", "peak_mib"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
# These outcomes are the lab's own failures, and say nothing about an arm.
LAB_FAULTS = ("not-installed", "not-launched", "not-migrated")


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


class ProcessRow(msgspec.Struct, frozen=True, tag="process"):
    """A turn's time runs from the prompt until the model is asked. A failed turn has none."""

    arm: str
    log: str
    block: int
    boot_ms: float | None = None
    open_ms: float | None = None
    cold_ms: float | None = None
    warm_ms: float | None = None  # The median of the process's warm turns.
    peak_mib: float | None = None
    outcome: str = "completed"  # Or timeout, how a turn failed, or why there was no process.
    lower_bound: Measure | None = None  # The time that a timeout cut short.
    release: str | None = None
    seq: int | None = None
    surface_nodes: int | None = None
    cold_prestep_ms: float | None = None
    cold_total_ms: float | None = None  # To the end of the turn.
    plugins_left_out: int = 0
    refusals: int = 0  # Requests, writes and programs that its plugins were not allowed.

    def reading(self, measure: Measure) -> Length | None:
        """A process that was cut short may not have reached its peak memory."""
        value = getattr(self, measure)
        if measure == "peak_mib" and self.outcome != "completed":
            return None
        return None if value is None else Length(value, self.lower_bound == measure)

    @property
    def failed(self) -> bool:
        """Whether the arm went wrong, in another way than by being slow."""
        return self.outcome not in ("completed", "timeout", *LAB_FAULTS)


class CopyNote(msgspec.Struct, frozen=True, tag="note"):
    """A sentence on how the copy differs from the user's own session or DSH."""

    text: str


class Ended(msgspec.Struct, frozen=True, tag="ended"):
    """The last row, unless the run was interrupted."""

    elapsed_s: float
    ran_out_of_time: bool


ExperimentRow = ProcessRow | CopyNote | Ended
EXPERIMENT: RecordFile[ExperimentPlan, ExperimentRow] = RecordFile(
    "experiment", ExperimentPlan, ExperimentRow
)
