"""Which arms each level runs, and how often.

An arm that is judged runs in three blocks, and at the full level the A/A control in five. The
points of a sweep, and the arms set beside the published table, run once or twice.
A slow plugin costs seconds a turn, so its sweeps keep to small logs or small surfaces.
"""

from collections.abc import Iterator
from itertools import cycle

from dshlab.studies.stall.measuring.hypotheses import NEWER_RELEASES, declare, remedy_size
from dshlab.studies.stall.records import (
    CONTROL_OF,
    SIZE_BOUND_CAUSES,
    Arm,
    Cause,
    Design,
    Level,
    LogSize,
    Rules,
    Step,
    Treatment,
)

_STALL_SEQ = 45_585  # Of the published 16 s turn.
_REPLAY_SEQ = 526_383  # Of the published 47 ms replay.
_GAVE_UP_SEQ = 93_333
_GAVE_UP_TIMEOUT_S = 14  # Past the point where every wait that the user gave up on would fit.
# Each is near two of the published table's larger sizes.
_WARM_ROWS_SEQ, _LARGE_ROWS_SEQ = 240_000, 417_000
_COMPACT_TIMEOUT_S = 4  # Past the point where the published cold /compact could still fit.

_BLOCKS: dict[Level, int] = {"cheapest": 3, "quick": 3, "full": 5}
# The stalled session's surface is unknown. 91 nodes is the lowest density of the field logs at its
# seq; the lower levels take fewer to save time.
_SURFACE_NODES: dict[Level, int] = {"cheapest": 8, "quick": 40, "full": 91}

_COLD: tuple[Step, ...] = ("cold",)
_COLD_AND_WARM: tuple[Step, ...] = ("cold", "warm")
_TURNS: tuple[Step, ...] = ("cold", "warm", "warm", "warm")
_COMPACT: tuple[Step, ...] = ("compact", "after-compact")


def design_for(level: Level) -> Design:
    """The arms, predictions and decision rules of a level."""
    plan = _LevelPlan(level)
    arms = {"cheapest": plan.cheapest, "quick": plan.quick, "full": plan.full}[level]()
    return Design(
        level=level,
        seed=0,
        blocks=_BLOCKS[level],
        anchor=plan.anchor,
        large=plan.large,
        rules=Rules(),
        hypotheses=tuple(declare(plan.anchor, plan.large)),
        arms=tuple(arms),
        read_passes=2,
    )


class _LevelPlan:
    def __init__(self, level: Level) -> None:
        self.surface = _SURFACE_NODES[level]
        self.anchor = LogSize(_STALL_SEQ, self.surface)
        self.large = self.anchor if level == "cheapest" else LogSize(_REPLAY_SEQ, self.surface)
        self.every = tuple(range(_BLOCKS[level]))
        self.three = (0, 2, 4) if level == "full" else self.every
        self._next_block = cycle((1, 3) if level == "full" else self.every)

    def cheapest(self) -> Iterator[Arm]:
        yield from self._controls()
        yield from self._meter(self.anchor, self.every)
        yield self._once("read-event-habit", self.anchor, _COLD_AND_WARM)
        yield self._once("read-event-sham", self.anchor, _COLD_AND_WARM)

    def quick(self) -> Iterator[Arm]:
        yield from self._causes()
        for plugin in CONTROL_OF:
            yield from self._compact(plugin)
        for cause in SIZE_BOUND_CAUSES[1:]:
            yield Arm(cause, self.anchor, _COLD_AND_WARM, self.three, NEWER_RELEASES[-1])
        yield from self._compacted(_WARM_ROWS_SEQ)

    def full(self) -> Iterator[Arm]:
        yield from self._causes()
        yield from self._compact("remote-call-habit")
        for cause in SIZE_BOUND_CAUSES:
            yield from self._compact(cause)
            size = remedy_size(cause, self.anchor)
            yield Arm(cause, size, ("guard", "after-compact"), self.three)
            for release in NEWER_RELEASES:
                yield Arm(cause, self.anchor, _COLD_AND_WARM, self.three, release)
        yield from self._sweeps()
        for seq in (_GAVE_UP_SEQ, _WARM_ROWS_SEQ, _LARGE_ROWS_SEQ):
            yield from self._compacted(seq)
        yield self._once("remote-call-habit", LogSize(_LARGE_ROWS_SEQ, self.surface), ("compact",))
        gave_up = LogSize(_GAVE_UP_SEQ, self.surface)
        yield self._once("quadratic-meter-habit", gave_up, timeout_s=_GAVE_UP_TIMEOUT_S)
        yield self._once("quadratic-meter-habit", gave_up, ("compact",), _COMPACT_TIMEOUT_S)
        # A migration may only postpone the stall, so try a longer session of the same density.
        longer = LogSize(110_000, 220)
        yield Arm("read-event-habit", longer, _COLD_AND_WARM, (3,), NEWER_RELEASES[-1])

    def _controls(self) -> Iterator[Arm]:
        yield Arm("stock", self.anchor, _TURNS, self.every)
        yield Arm("stock-again", self.anchor, _COLD, self.every)
        yield Arm("planted-delay", self.anchor, _COLD, self.three)

    def _meter(self, size: LogSize, blocks: tuple[int, ...]) -> Iterator[Arm]:
        yield Arm("meter-bound", size, _COLD, blocks)
        yield Arm("meter-bound-sham", size, _COLD, blocks)

    def _causes(self) -> Iterator[Arm]:
        yield from self._controls()
        yield self._once("low-compaction-threshold", self.anchor)
        yield Arm("stock", self.large, _TURNS, self.three)
        yield from self._meter(self.large, self.three)
        yield from self._meter(self.anchor, (1,))
        for plugin, control in CONTROL_OF.items():
            yield Arm(plugin, self.anchor, _COLD_AND_WARM, self.three)
            yield Arm(control, self.anchor, _COLD_AND_WARM, self.three)
        yield self._once("remote-call-silent", self.anchor, _COLD_AND_WARM)

    def _compact(self, cause: Cause) -> Iterator[Arm]:
        size = remedy_size(cause, self.anchor)
        if size != self.anchor:
            yield Arm(cause, size, _COLD_AND_WARM, self.three)
        restart: tuple[Step, ...] = ("after-restart",) if cause in SIZE_BOUND_CAUSES else ()
        yield Arm(cause, size, (*_COMPACT, *restart), self.three)

    def _sweeps(self) -> Iterator[Arm]:
        for seq in (10_000, _GAVE_UP_SEQ, _WARM_ROWS_SEQ, 1_000_000):
            yield Arm("stock", LogSize(seq, self.surface), _TURNS, (0, 4))
        for nodes in (16, 560):
            yield self._once("stock", LogSize(_STALL_SEQ, nodes))
        for seq, nodes in ((10_000, 8), (10_000, 64), (_STALL_SEQ, 8), (_GAVE_UP_SEQ, 4)):
            yield self._once("read-event-habit", LogSize(seq, nodes))
        small = remedy_size("quadratic-meter-habit", self.anchor)
        for nodes in (16, 560):
            yield self._once("quadratic-meter-habit", LogSize(small.seq, nodes))
        for seq, nodes in ((10_000, 8), (_STALL_SEQ, 560), (_WARM_ROWS_SEQ, self.surface)):
            yield self._once("remote-call-habit", LogSize(seq, nodes), _COLD_AND_WARM)

    def _compacted(self, seq: int) -> Iterator[Arm]:
        """The published table's later turns follow a compaction, which makes them cheap to run."""
        size = LogSize(seq, self.surface)
        steps: tuple[Step, ...] = (*_COMPACT, "warm") if seq == _WARM_ROWS_SEQ else _COMPACT
        yield self._once("stock", size, steps)
        yield self._once("read-event-habit", size, steps)
        yield self._once("quadratic-meter-habit", size, ("skip-replay", *steps))

    def _once(
        self,
        treatment: Treatment,
        size: LogSize,
        steps: tuple[Step, ...] = _COLD,
        timeout_s: float = 60,
    ) -> Arm:
        return Arm(treatment, size, steps, (next(self._next_block),), timeout_s=timeout_s)
