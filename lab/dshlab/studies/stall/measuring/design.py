"""Which arms each level runs, and how often.

The arms that judge a cause or `/compact` run in every block, and the other remedies in three.
The points of a sweep, and the arms set beside the published table, run in fewer.
A habit costs seconds a turn, so its sweeps keep to small logs or small surfaces.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import get_args

from dshlab.log.errors import LabError
from dshlab.studies.stall.measuring.hypotheses import NEWER_RELEASES, declare, remedy_size
from dshlab.studies.stall.records import (
    CAUSES,
    SHAM_OF,
    Arm,
    Cause,
    Design,
    Level,
    Rules,
    Size,
    Step,
    Treatment,
)

_STALL_SEQ = 45_585  # Of the published 16 s turn.
_REPLAY_SEQ = 526_383  # Of the published 47 ms replay.
_GAVE_UP_SEQ, _GAVE_UP_S = 93_333, 22
# Each is near two of the published table's larger sizes.
_WARM_ROWS_SEQ, _LARGE_ROWS_SEQ = 240_000, 417_000
_COMPACT_TIMEOUT_S = 4  # Past the point where the published cold /compact could still fit.

_BLOCKS: dict[Level, int] = {"cheapest": 3, "quick": 3, "full": 5}
# The stalled session's surface is unknown. 140 nodes is the field logs' median density at its
# seq; the lower levels take fewer to save time.
_SURFACE_NODES: dict[Level, int] = {"cheapest": 24, "quick": 80, "full": 140}

_COLD: tuple[Step, ...] = ("cold",)
_COLD_AND_WARM: tuple[Step, ...] = ("cold", "warm")
_TURNS: tuple[Step, ...] = ("cold", "warm", "warm", "warm")
_COMPACT_AND_RESTART: tuple[Step, ...] = ("compact", "after-compact", "after-restart")


def design_for(level: Level, seed: int = 0) -> Design:
    """The arms, predictions and decision rules of a level. `seed` draws the logs and the order."""
    if level not in get_args(Level):
        raise LabError(f"There is no level {level!r}. Choose from {', '.join(get_args(Level))}.")
    plan = _LevelPlan(level)
    arms = {"cheapest": plan.cheapest, "quick": plan.quick, "full": plan.full}[level]()
    return Design(
        level=level,
        seed=seed,
        blocks=_BLOCKS[level],
        anchor=plan.anchor,
        large=plan.large,
        rules=Rules(),
        hypotheses=tuple(declare(plan.anchor, plan.large)),
        arms=tuple(arms),
    )


class _LevelPlan:
    def __init__(self, level: Level) -> None:
        self.surface = _SURFACE_NODES[level]
        self.anchor = Size(_STALL_SEQ, self.surface)
        self.large = self.anchor if level == "cheapest" else Size(_REPLAY_SEQ, self.surface)
        self.every = tuple(range(_BLOCKS[level]))
        self._next_block = cycle(self.every)

    def cheapest(self) -> Iterator[Arm]:
        yield from self._controls()
        yield from self._meter(self.anchor, self.every)
        yield self._once("read-event-habit", self.anchor, _COLD_AND_WARM)
        yield self._once("read-event-sham", self.anchor, _COLD_AND_WARM)

    def quick(self) -> Iterator[Arm]:
        yield from self._causes()
        yield from self._meter(self.anchor, (0,))
        for habit in SHAM_OF:
            yield from self._compact(habit)
            yield Arm(habit, self.anchor, _COLD_AND_WARM, self.every, NEWER_RELEASES[-1])
        yield from self._compacted(_WARM_ROWS_SEQ)

    def full(self) -> Iterator[Arm]:
        yield from self._causes()
        yield from self._meter(self.anchor, (1, 3))
        for cause in CAUSES:
            yield from self._compact(cause)
            yield Arm(cause, remedy_size(cause, self.anchor), ("guard", "after-compact"), (0, 2, 4))
            for release in NEWER_RELEASES:
                yield Arm(cause, self.anchor, _COLD_AND_WARM, (0, 2, 4), release)
        yield from self._sweeps()
        for seq in (_GAVE_UP_SEQ, _WARM_ROWS_SEQ, _LARGE_ROWS_SEQ):
            yield from self._compacted(seq)
        gave_up = Size(_GAVE_UP_SEQ, self.surface)
        for habit in SHAM_OF:
            yield self._once(habit, gave_up, timeout_s=_GAVE_UP_S)
        yield self._once("quadratic-meter-habit", gave_up, ("compact",), _COMPACT_TIMEOUT_S)
        # A migration may only postpone the stall, so try a longer session of the same density.
        longer = Size(120_000, 370)
        yield Arm("read-event-habit", longer, _COLD_AND_WARM, (2,), NEWER_RELEASES[-1])

    def _controls(self) -> Iterator[Arm]:
        yield Arm("stock", self.anchor, _TURNS, self.every)
        yield Arm("stock-again", self.anchor, _COLD, self.every)
        yield Arm("planted-delay", self.anchor, _COLD, self.every)

    def _meter(self, size: Size, blocks: tuple[int, ...]) -> Iterator[Arm]:
        yield Arm("meter-bound", size, _TURNS, blocks)
        yield Arm("meter-bound-sham", size, _TURNS, blocks)

    def _causes(self) -> Iterator[Arm]:
        yield from self._controls()
        yield self._once("low-compaction-threshold", self.anchor)
        yield Arm("stock", self.large, _TURNS, self.every)
        yield from self._meter(self.large, self.every)
        for habit, sham in SHAM_OF.items():
            yield Arm(habit, self.anchor, _TURNS, self.every)
            yield Arm(sham, self.anchor, _TURNS, self.every)

    def _compact(self, cause: Cause) -> Iterator[Arm]:
        size = remedy_size(cause, self.anchor)
        if size != self.anchor:
            yield Arm(cause, size, _TURNS, self.every)
        yield Arm(cause, size, _COMPACT_AND_RESTART, self.every)

    def _sweeps(self) -> Iterator[Arm]:
        for seq in (10_000, 20_000, _GAVE_UP_SEQ, _WARM_ROWS_SEQ, 1_000_000):
            yield Arm("stock", Size(seq, self.surface), _TURNS, (0, 4))
        for size in (Size(_STALL_SEQ, 16), Size(_STALL_SEQ, 560), Size(_WARM_ROWS_SEQ, 560)):
            yield self._once("stock", size)
        for seq, nodes in ((10_000, 16), (10_000, self.surface), (_STALL_SEQ, 16)):
            yield self._once("read-event-habit", Size(seq, nodes))
        for seq in (_WARM_ROWS_SEQ, 1_000_000):
            yield self._once("read-event-habit", Size(seq, 4))
        small = remedy_size("quadratic-meter-habit", self.anchor)
        for nodes in (16, 560):
            yield self._once("quadratic-meter-habit", Size(small.seq, nodes))

    def _compacted(self, seq: int) -> Iterator[Arm]:
        """The published table's later turns follow a compaction, which makes them cheap to run."""
        size = Size(seq, self.surface)
        steps: tuple[Step, ...] = ("compact", "after-compact")
        if seq == _WARM_ROWS_SEQ:
            steps += ("warm",)
        yield self._once("stock", size, steps)
        yield self._once("read-event-habit", size, steps)
        yield self._once("quadratic-meter-habit", size, ("skip-replay", *steps))

    def _once(
        self,
        treatment: Treatment,
        size: Size,
        steps: tuple[Step, ...] = _COLD,
        timeout_s: float = 60,
    ) -> Arm:
        return Arm(treatment, size, steps, (next(self._next_block),), timeout_s=timeout_s)
