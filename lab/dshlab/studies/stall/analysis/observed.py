"""The records by arm and block. A process counts once, so its warm turns become one median."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from dshlab.recorder.trace import FAILURE_WORDS, FailureKind, ProcessTrace, Wait
from dshlab.stats.length import Length, median_length
from dshlab.studies.stall.records import CAUSES, Arm, Design, Finished, Process, Row, Step

ByBlock = Mapping[int, Length]


@dataclass(frozen=True, slots=True)
class Gap:
    """Arms of one release that gave less than planned, for one reason."""

    release: str
    reason: str
    arms: list[str]


class Observation(msgspec.Struct, frozen=True, tag="Timing", omit_defaults=True):
    """One turn as a flat row, for `--json` and for tables."""

    arm: str
    block: int
    step: Step
    release: str
    state: Literal["cold", "warm"]
    seq: int | None
    surface_nodes: int | None
    prestep_ms: float | None
    lower_bound_ms: float | None = None  # Of a turn that timed out.
    compaction_ms: float = 0
    load_ms: float | None = None  # On a process's first turn; it precedes the window.
    cpu_ms: float | None = None
    # Only where the timers are loaded:
    replay_ms: float | None = None
    log_read_ms: float | None = None
    log_read_before_ms: float | None = None


class Observed:
    def __init__(self, design: Design, rows: Sequence[Row]) -> None:
        self.design = design
        self.arms = {arm.name: arm for arm in design.arms}
        self.causes = [c for c in CAUSES if any(arm.treatment == c for arm in design.arms)]
        self.timings: list[Observation] = []
        self.finished = next((row for row in rows if isinstance(row, Finished)), None)
        self._failures: dict[str, FailureKind] = {}
        self._ran: set[tuple[str, int]] = set()
        self._waits: dict[tuple[str, Step], dict[int, list[Length]]] = defaultdict(dict)
        for row in rows:
            if not isinstance(row, Process):
                continue
            if failure := _failure_of(row.trace):
                self._failures[row.arm] = failure
            elif row.block is not None:
                self._add(self.arms[row.arm], row.block, row)

    def _add(self, arm: Arm, block: int, row: Process) -> None:
        self._ran.add((arm.name, block))
        for step, wait, load_ms in _steps_taken(arm, row.trace):
            self._waits[arm.name, step].setdefault(block, []).append(_until_it_began(wait))
            if wait.is_turn:
                place = {"arm": arm.name, "block": block, "step": step, "release": arm.release}
                fields = msgspec.structs.asdict(wait) | {"state": wait.kind, "load_ms": load_ms}
                timers = row.timers if step == "cold" else {}
                self.timings.append(msgspec.convert(place | fields | timers, Observation))

    def waits(self, arm: str, step: Step = "cold") -> dict[int, Length]:
        by_block = self._waits.get((arm, step), {})
        return {block: wait for block, all_ in by_block.items() if (wait := median_length(all_))}

    def typical(self, arm: str, step: Step = "cold") -> Length | None:
        return median_length(self.waits(arm, step).values())

    def typical_text(self, arm: str, step: Step = "cold") -> str:
        wait = self.typical(arm, step)
        return wait.text(2) if wait else "-"

    def parts(self, arm: str, field: str) -> dict[int, Length]:
        """One timed part of an arm's cold turns, such as `replay_ms`."""
        return {
            turn.block: Length(ms, turn.prestep_ms is None)
            for turn in self.timings
            if (turn.arm, turn.step) == (arm, "cold") and (ms := getattr(turn, field)) is not None
        }

    def typical_part_ms(self, arm: str, field: str) -> float | None:
        wait = median_length(self.parts(arm, field).values())
        return wait.ms if wait else None

    def gaps(self) -> list[Gap]:
        grouped: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name, arm in self.arms.items():
            if name in self._failures:
                grouped[arm.release, FAILURE_WORDS[self._failures[name]]].append(name)
            elif not self.finished and any((name, b) not in self._ran for b in arm.blocks):
                grouped[arm.release, "the run was interrupted"].append(name)
        return [Gap(release, reason, arms) for (release, reason), arms in grouped.items()]


def _failure_of(trace: ProcessTrace) -> FailureKind | None:
    """Only our own plugins run here, so all but a slow turn or compaction is the lab's failure."""
    stopped = trace.stopped
    if stopped is None or (stopped.is_stuck and stopped.kind not in ("boot", "open")):
        return trace.failure
    return "failed"


def _steps_taken(arm: Arm, trace: ProcessTrace) -> Iterator[tuple[Step, Wait, float | None]]:
    """Each step with its wait and, until a turn has followed it, the time of the opening."""
    steps = (step for step in arm.steps if step != "skip-replay")
    load_ms = None
    for wait in trace.waits:
        if wait.kind == "open":
            load_ms = wait.ms
        elif wait.kind != "boot":
            yield next(steps), wait, load_ms
            load_ms = None if wait.is_turn else load_ms


def _until_it_began(wait: Wait) -> Length:
    """The preStep, as in the published table. A guard's compaction has none, and counts whole."""
    if wait.prestep_ms is not None:
        return Length(wait.prestep_ms)
    return Length(wait.ms if wait.lower_bound_ms is None else wait.lower_bound_ms, wait.is_stuck)
