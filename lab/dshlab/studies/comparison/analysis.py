"""What changed between two runs. They share no blocks, so their processes are not paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import Literal

import scipy

from dshlab.display import Tabular
from dshlab.stats.bootstrap import LEAST_DIFFERENCE, Estimate, least_difference
from dshlab.studies.comparison.timings import Reading, Timings

# A handful of processes understate their spread, and one has none. So the spread of log times is
# pooled with this much, as though a few more processes had shown it.
ASSUMED_SPREAD = 0.15
ASSUMED_DEGREES = 4
_SHORTEST_MS = 1e-6
_ONE_SIDED_LEVEL = 0.025

Direction = Literal["regressed", "improved", "unchanged", "unclear"]


@dataclass(frozen=True)
class TimingChange:
    name: str
    # The geometric mean over processes: a lower bound if some timed out, and None if all failed.
    before_ms: float | None
    after_ms: float | None
    before_processes: int
    after_processes: int
    before_finished: bool
    after_finished: bool
    ratio: float | None
    low: float | None
    high: float | None
    verdict: Direction
    before_timed_out: int
    after_timed_out: int
    before_failed: int
    after_failed: int
    # The mean part of each time that plugins spent after the wait had ended.
    before_background_ms: float
    after_background_ms: float
    before_mib: float | None  # Memory has these in place of the times.
    after_mib: float | None
    plugin: str | None  # If it regressed or improved: the one whose share moved most that way.
    plugin_moved: float | None  # By how much, in ms or MiB.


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
        _change(name, _Side(readings), _Side(after.readings[name]), margin, floor_ms)
        for name, readings in before.readings.items()
        if name in after.readings
    ]
    conditions = {
        name: (sorted(before.conditions[name]), sorted(after.conditions[name]))
        for name in sorted({*before.conditions, *after.conditions})
        if before.conditions[name] != after.conditions[name]
    }
    return Comparison(
        changes=sorted(changes, key=lambda each: (each.verdict != "regressed", -(each.ratio or 1))),
        regressions=sum(change.verdict == "regressed" for change in changes),
        margin=margin,
        floor_ms=floor_ms,
        conditions=conditions,
        only_before=sorted(before.readings.keys() - after.readings.keys()),
        only_after=sorted(after.readings.keys() - before.readings.keys()),
    )


class _Side:
    """One timing's processes in one folder."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        runs = [reading.length for reading in readings]
        self.is_memory = readings[0].is_memory
        self.background_ms = fmean(reading.background_ms for reading in readings)
        self.shares = [reading.shares for reading in readings if reading.shares is not None]
        self.processes = len(runs)
        self.failed = runs.count(None)
        self.timed_out = sum(run.censored for run in runs if run)
        self.lost = self.failed + self.timed_out
        self._majority = (2 * self.lost >= self.processes) + (2 * self.lost > self.processes)
        self.seen_ms = [max(run.ms, _SHORTEST_MS) for run in runs if run]
        self.finished_ms = [max(run.ms, _SHORTEST_MS) for run in runs if run and not run.censored]

    @property
    def typical(self) -> float | None:
        return geometric_mean(self.seen_ms) if self.seen_ms else None

    def share(self, plugin: str) -> float:
        return fmean(shares.get(plugin, 0) for shares in self.shares)

    def loses_more_than(self, other: "_Side") -> bool:
        """Half or most of its runs where the other does not, or more than chance allows."""
        if self._majority > other._majority:
            return True
        if not self.lost:
            return False
        table = [[side.lost, side.processes - side.lost] for side in (self, other)]
        return bool(scipy.stats.fisher_exact(table, "greater").pvalue < _ONE_SIDED_LEVEL)


def _change(name: str, before: _Side, after: _Side, margin: float, floor_ms: float) -> TimingChange:
    ratio, is_memory = _ratio(before.seen_ms, after.seen_ms), before.is_memory
    verdict = _direction(before, after, margin, LEAST_DIFFERENCE if is_memory else floor_ms)
    plugin, moved = _moved_most(before, after, verdict)
    return TimingChange(
        name=name,
        before_ms=None if is_memory else before.typical,
        after_ms=None if is_memory else after.typical,
        before_processes=before.processes,
        after_processes=after.processes,
        before_finished=not before.lost,
        after_finished=not after.lost,
        ratio=ratio.value if ratio else None,
        low=ratio.low if ratio else None,
        high=ratio.high if ratio else None,
        verdict=verdict,
        before_timed_out=before.timed_out,
        after_timed_out=after.timed_out,
        before_failed=before.failed,
        after_failed=after.failed,
        before_background_ms=before.background_ms,
        after_background_ms=after.background_ms,
        before_mib=before.typical if is_memory else None,
        after_mib=after.typical if is_memory else None,
        plugin=plugin,
        plugin_moved=moved,
    )


def _moved_most(before: _Side, after: _Side, verdict: Direction) -> tuple[str | None, float | None]:
    """Shares explain a change of size. They do not say who made a wait fail.

    If the part that no plugin holds moved more than any share, nobody is named.
    """
    sign = {"regressed": 1, "improved": -1}.get(verdict, 0)
    if not (before.shares and after.shares) or before.failed or after.failed:
        return None, None
    plugins = sorted({plugin for shares in (*before.shares, *after.shares) for plugin in shares})
    moves = [(plugin, after.share(plugin) - before.share(plugin)) for plugin in plugins]
    plugin, moved = max(moves, key=lambda move: sign * move[1], default=(None, 0))
    nobodys = (after.typical or 0) - (before.typical or 0) - sum(move for _, move in moves)
    is_evidence = sign * moved >= max(LEAST_DIFFERENCE, sign * nobodys)
    return (plugin, moved) if is_evidence else (None, None)


def _direction(before: _Side, after: _Side, margin: float, floor: float) -> Direction:
    if after.loses_more_than(before):
        return "regressed"
    if before.loses_more_than(after):
        return "improved"
    if _is_slower(after, before, margin, floor):
        return "regressed"
    ratio = _ratio(before.seen_ms, after.seen_ms)
    if after.lost or ratio is None:
        return "unclear"
    if _is_slower(before, after, margin, floor):
        return "improved"
    is_within = max(ratio.high, 1 / ratio.low) <= 1 + margin
    gap = geometric_mean(after.seen_ms) - geometric_mean(before.seen_ms)
    return "unchanged" if not before.lost and (is_within or abs(gap) < floor) else "unclear"


def _is_slower(one: _Side, other: _Side, margin: float, floor: float) -> bool:
    """A lower bound can show that a side is slow. A far one widens the interval, so try without."""
    for times_ms in [one.finished_ms] if other.timed_out else [one.finished_ms, one.seen_ms]:
        if ratio := _ratio(other.finished_ms, times_ms):
            baseline = geometric_mean(other.finished_ms)
            if (ratio.low - 1) * baseline > least_difference(baseline, margin, floor):
                return True
    return False


def _ratio(before_ms: Sequence[float], after_ms: Sequence[float]) -> Estimate | None:
    """Of the geometric means, with a Student's t interval on log times."""
    if not (before_ms and after_ms):
        return None
    logs = [[math.log(ms) for ms in side] for side in (before_ms, after_ms)]
    means = [fmean(side) for side in logs]
    squares = sum((x - mean) ** 2 for side, mean in zip(logs, means, strict=True) for x in side)
    degrees = len(before_ms) + len(after_ms) - 2 + ASSUMED_DEGREES
    variance = (squares + ASSUMED_DEGREES * ASSUMED_SPREAD**2) / degrees
    error = math.sqrt(variance * (1 / len(before_ms) + 1 / len(after_ms)))
    factor = math.exp(scipy.special.stdtrit(degrees, 1 - _ONE_SIDED_LEVEL) * error)
    ratio = math.exp(means[1] - means[0])
    return Estimate(ratio, ratio / factor, ratio * factor)
