"""The stall study's records. The heading holds the whole design, written before anything runs."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace as amend

from dshlab.recorder.trace import ProcessTrace
from dshlab.records.store import RecordFile, Records
from dshlab.studies.stall.migration import from_format_1

Level = Literal["cheapest", "quick", "full"]
Cause = Literal["stock", "read-event-habit", "quadratic-meter-habit", "remote-call-habit"]
Treatment = (
    Cause
    | Literal[
        "stock-again",
        "planted-delay",
        "low-compaction-threshold",
        "meter-bound",
        "meter-bound-sham",
        "read-event-sham",
        "quadratic-meter-sham",
        "remote-call-sham",
        "remote-call-silent",
    ]
)
# The last three are no turns. "guard" compacts as a guard plugin does, without the command.
Step = Literal["cold", "warm", "after-compact", "after-restart", "compact", "guard", "skip-replay"]
Part = Literal["replay_ms", "log_read_ms", "compaction_ms"]

REPORTED_RELEASE = "0.1.2rc1"
SIZE_BOUND_CAUSES: tuple[Cause, ...] = ("stock", "read-event-habit", "quadratic-meter-habit")
CAUSES: tuple[Cause, ...] = (*SIZE_BOUND_CAUSES, "remote-call-habit")
CONTROL_OF: dict[Cause, Treatment] = {
    "read-event-habit": "read-event-sham",
    "quadratic-meter-habit": "quadratic-meter-sham",
    "remote-call-habit": "remote-call-sham",
}


class LogSize(NamedTuple):
    """Of a generated v0 log, before any migration or compaction."""

    seq: int
    surface_nodes: int


def arm_name(
    treatment: Treatment, size: LogSize, first_step: Step = "cold", release: str = REPORTED_RELEASE
) -> str:
    return f"{treatment}/{size.seq}x{size.surface_nodes}/{release}/{first_step}"


def stalling_arm(plugin: Cause, size: LogSize) -> str:
    """A silent server costs the whole cap, so only this one arm has it."""
    return arm_name("remote-call-silent" if plugin == "remote-call-habit" else plugin, size)


class Arm(msgspec.Struct, frozen=True, omit_defaults=True):
    """In each of its blocks an arm gets a fresh process and a fresh copy of the log."""

    treatment: Treatment
    size: LogSize
    steps: tuple[Step, ...]
    blocks: tuple[int, ...]
    release: str = REPORTED_RELEASE
    timeout_s: float = 60

    @property
    def name(self) -> str:
        return arm_name(self.treatment, self.size, self.steps[0], self.release)


class TimedShare(msgspec.Struct, frozen=True, tag=True):
    """A part of the cold window, timed in `arm`, as a share of the baseline's excess."""

    baseline: str
    arm: str
    part: Part
    supported_above: float
    falsified_below: float
    seen_in: str  # An arm that must show the part's timer to work.


class RemovedShare(msgspec.Struct, frozen=True, tag=True):
    """The wait in `kept` minus the wait in `removed`, as a share of the baseline's excess."""

    baseline: str
    kept: str
    removed: str
    supported_above: float
    falsified_below: float
    step: Step = "cold"  # Of `removed`.
    sham_and_stock: tuple[str, str] | None = None
    needs_stall: bool = False
    stall_in: str | None = None  # The arm that must stall, if not `kept`.


class Exponents(msgspec.Struct, frozen=True, tag=True):
    """The ranges in which the powers of seq and of surface size should lie."""

    cause: Cause
    seq: tuple[float, float]
    surface: tuple[float, float]


class CompactStart(msgspec.Struct, frozen=True, tag=True):
    """A cold `/compact` against a cold turn, as (compacting arm, turn arm), for two plugins."""

    prompt: tuple[str, str]
    late: tuple[str, str]
    prompt_below: float
    late_above: float


class Hypothesis(msgspec.Struct, frozen=True):
    name: str
    claim: str
    predicted: Literal["supported", "falsified"]
    test: TimedShare | RemovedShare | Exponents | CompactStart


class Rules(msgspec.Struct, frozen=True):
    stall_ms: float = 5_000
    stall_times_warm: float = 10
    planted_ms: float = 400
    effect_times_error: float = 2  # How many times the controls' error an effect must be.
    server_ms: float = 2_000  # How long the remote call's server takes, where it answers.
    cap_ms: float = 25_000  # When the remote call gives up.
    fits_within_factor: float = 3  # The published table comes from another machine.
    near_within_factor: float = 1.5  # Of a published row's seq.
    best_fit_lead_rows: int = 2


class Design(msgspec.Struct, frozen=True):
    level: Level
    seed: int
    blocks: int
    anchor: LogSize  # That of the published stall.
    large: LogSize  # Where the stock harness is taken apart.
    rules: Rules
    hypotheses: tuple[Hypothesis, ...]
    arms: tuple[Arm, ...]
    read_passes: int  # Over the surface, by the read-event plugin.
    presteps_only: bool = False  # Whether each wait was timed only until its first step.


class BuiltLog(msgspec.Struct, frozen=True, tag="Corpus"):
    size: LogSize
    sha256: str


class Process(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """One run of an arm. Its turns and compactions are in the order of the arm's steps."""

    arm: str
    block: int | None  # None for a failure that belongs to no single run.
    trace: ProcessTrace
    timers: dict[str, float] = {}  # Of the cold turn in ms, where the timers are loaded.


class Finished(msgspec.Struct, frozen=True, tag=True):
    """The last row, unless the run was interrupted."""

    elapsed_s: float


Row = BuiltLog | Process | Finished
STALL: RecordFile[Design, Row] = RecordFile("stall", Design, Row, from_format_1)


def compared(records: Records[Design, Row]) -> Iterator[tuple[str, ProcessTrace]]:
    """The processes that `compare` may use, by name. Several boot at once, so that is left out."""
    part = ", preSteps only" if records.settings.presteps_only else ""
    for row in records.of(Process):
        waits = [wait for wait in row.trace.waits if wait.kind != "boot"]
        yield row.arm.replace("-sham/", "-control/") + part, amend(row.trace, waits=waits)
