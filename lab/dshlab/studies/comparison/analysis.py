"""What changed between two runs. They share no blocks, so their processes are not paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from scipy.special import stdtrit

from dshlab.display import Tabular
from dshlab.stats.wait import Wait
from dshlab.studies.comparison.timings import Timings

# A handful of processes understate their spread, and one has none. So the spread of log times is
# pooled with this much, as though a few more processes had shown it.
ASSUMED_SPREAD = 0.15
ASSUMED_DEGREES = 4
_SHORTEST_MS = 1e-6

Direction = Literal["regressed", "improved", "unchanged", "unclear"]


@dataclass(frozen=True)
class TimingChange:
    name: str
    before_ms: float  # The geometric mean over processes; a lower bound if some did not finish.
    after_ms: float
    before_processes: int
    after_processes: int
    before_finished: bool
    after_finished: bool
    ratio: float
    low: float
    high: float
    verdict: Direction


@dataclass(frozen=True)
class Comparison(Tabular):
    changes: Sequence[TimingChange]
    regressions: int
    margin: float
    floor_ms: float
    conditions: dict[str, tuple[list[str], list[str]]]  # Only those that differ.
    only_before: Sequence[str]
    only_after: Sequence[str]

    def table_rows(self) -> Sequence[object]:
        return self.changes


def compare_timings(before: Timings, after: Timings, margin: float, floor_ms: float) -> Comparison:
    changes = [
        _change(name, waits, after.waits[name], margin, floor_ms)
        for name, waits in before.waits.items()
        if name in after.waits
    ]
    conditions = {
        name: (sorted(before.conditions[name]), sorted(after.conditions[name]))
        for name in sorted({*before.conditions, *after.conditions})
        if before.conditions[name] != after.conditions[name]
    }
    return Comparison(
        changes=sorted(changes, key=lambda change: (change.verdict != "regressed", -change.ratio)),
        regressions=sum(change.verdict == "regressed" for change in changes),
        margin=margin,
        floor_ms=floor_ms,
        conditions=conditions,
        only_before=sorted(before.waits.keys() - after.waits.keys()),
        only_after=sorted(after.waits.keys() - before.waits.keys()),
    )


def _change(
    name: str, before: Sequence[Wait], after: Sequence[Wait], margin: float, floor_ms: float
) -> TimingChange:
    logs = [[math.log(max(wait.ms, _SHORTEST_MS)) for wait in side] for side in (before, after)]
    means = [fmean(side) for side in logs]
    squares = sum((x - mean) ** 2 for side, mean in zip(logs, means, strict=True) for x in side)
    degrees = len(before) + len(after) - 2 + ASSUMED_DEGREES
    variance = (squares + ASSUMED_DEGREES * ASSUMED_SPREAD**2) / degrees
    error = math.sqrt(variance * (1 / len(before) + 1 / len(after)))
    factor = math.exp(stdtrit(degrees, 0.975) * error)
    before_ms, after_ms = map(math.exp, means)
    ratio = after_ms / before_ms
    low, high = ratio / factor, ratio * factor
    before_finished, after_finished = (
        not any(w.censored for w in side) for side in (before, after)
    )

    verdict: Direction = "unclear"
    if before_finished != after_finished:  # A turn that no longer returns, or that now does.
        stuck, done = (after, before) if before_finished else (before, after)
        if all(wait.censored for wait in stuck) or min(w.ms for w in stuck) > max(done).ms:
            verdict = "regressed" if before_finished else "improved"
    elif before_finished:
        if abs(after_ms - before_ms) < floor_ms or 1 / (1 + margin) <= low <= high <= 1 + margin:
            verdict = "unchanged"
        elif low > 1 + margin:
            verdict = "regressed"
        elif high < 1 / (1 + margin):
            verdict = "improved"
    return TimingChange(
        *(name, before_ms, after_ms, len(before), len(after), before_finished, after_finished),
        *(ratio, low, high, verdict),
    )
