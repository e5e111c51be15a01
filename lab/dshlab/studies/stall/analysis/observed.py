"""The records by arm and block. A process counts once, so its warm turns become one median."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dshlab.stats.length import Length, median_length
from dshlab.studies.stall.records import (
    CAUSES,
    Arm,
    Design,
    FailedArm,
    Finished,
    Row,
    Step,
    TimedCompaction,
    Timing,
)

_CAUSE_TEXT = {
    "not-installed": "the release could not be installed",
    "not-migrated": "the log could not be migrated",
    "not-launched": "the lab could not launch the harness",
    "harness-failed": "the harness failed",
}


ByBlock = Mapping[int, Length]


@dataclass(frozen=True, slots=True)
class Gap:
    """Arms of one release that gave less than planned, for one reason."""

    release: str
    reason: str
    arms: list[str]


class Observed:
    def __init__(self, design: Design, rows: Sequence[Row]) -> None:
        self.design = design
        self.arms = {arm.name: arm for arm in design.arms}
        self.causes = [c for c in CAUSES if any(arm.treatment == c for arm in design.arms)]
        self.timings = [row for row in rows if isinstance(row, Timing)]
        self.finished = next((row for row in rows if isinstance(row, Finished)), None)
        self._failures = {row.arm: row.cause for row in rows if isinstance(row, FailedArm)}
        self._waits: dict[tuple[str, Step], dict[int, list[Length]]] = defaultdict(dict)
        for row in rows:
            if isinstance(row, Timing | TimedCompaction):
                self._waits[row.arm, row.step].setdefault(row.block, []).append(_wait_of(row))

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
                grouped[arm.release, _CAUSE_TEXT[self._failures[name]]].append(name)
            elif not self.finished and not all(self._ran(arm, block) for block in arm.blocks):
                grouped[arm.release, "the run was interrupted"].append(name)
        return [Gap(release, reason, arms) for (release, reason), arms in grouped.items()]

    def _ran(self, arm: Arm, block: int) -> bool:
        """Whether the process reached its last step, or timed out on the way."""
        waits = [self.waits(arm.name, step).get(block) for step in arm.steps]
        return waits[-1] is not None or any(wait and wait.censored for wait in waits)


def _wait_of(row: Timing | TimedCompaction) -> Length:
    if isinstance(row, TimedCompaction):
        return Length(row.wait_ms, row.timed_out)
    return Length.of_turn(row.prestep_ms, row.lower_bound_ms)
