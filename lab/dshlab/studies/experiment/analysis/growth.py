"""How each arm's waits grow with the size of the log."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from dshlab.stats.growth import fit_exponents, fit_growth
from dshlab.stats.length import Length, shared_blocks
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.records import Measure

Axis = Literal["seq", "surface_nodes"]
MIN_SIZES = 3
_GROWING: tuple[Measure, ...] = ("open_ms", "cold_ms", "warm_ms")


@dataclass(frozen=True, slots=True)
class GrowthFit:
    """The wait grows as size to the power `exponent`: 0 is flat, 1 linear and 2 quadratic."""

    arm: str
    measure: Measure
    against: Axis
    exponent: float
    low: float
    high: float
    interval: str
    # Of a straight line through the same points. None if any run timed out.
    fixed_ms: float | None
    per_item_ms: float | None
    worst_miss: float | None  # How far the line is from a size's median, as a share of it.
    logs: tuple[str, ...]
    sizes: tuple[int, ...]


def find_growth(readings: Readings) -> Iterator[GrowthFit]:
    for arm in readings.arms:
        for axis, sizes in size_series(readings, arm):
            for measure in _GROWING:
                if fit := _fit(readings, arm, measure, axis, sizes):
                    yield fit


def size_series(readings: Readings, arm: str) -> list[tuple[Axis, dict[str, int]]]:
    """Sets of logs that differ in one size only or, if there is none, all logs by their seq.

    Releases count seq differently, so no series holds two.
    """
    held: dict[tuple[Axis, str | None, int], dict[str, int]] = defaultdict(dict)
    free: dict[tuple[Axis, str | None, int], dict[str, int]] = defaultdict(dict)
    for log in readings.logs:
        for row in readings.processes(arm, log):
            if (opened := row.trace.wait("open")) and opened.seq and opened.surface_nodes:
                held["seq", row.release, opened.surface_nodes][log] = opened.seq
                held["surface_nodes", row.release, opened.seq][log] = opened.surface_nodes
                free["seq", row.release, 0][log] = opened.seq
                break
    apart, together = (
        [(key[0], sizes) for key, sizes in groups.items() if _is_spread(sizes)]
        for groups in (held, free)
    )
    return apart or together


def _is_spread(sizes: dict[str, int]) -> bool:
    distinct = set(sizes.values())
    return len(distinct) >= MIN_SIZES and max(distinct) >= 2 * min(distinct)


def _fit(
    readings: Readings, arm: str, measure: Measure, axis: Axis, sizes: dict[str, int]
) -> GrowthFit | None:
    waits = {log: found for log in sizes if (found := readings.by_block(arm, log, measure))}
    logs = tuple(sorted(waits, key=sizes.__getitem__))
    if not _is_spread({log: sizes[log] for log in logs}):
        return None
    points: list[tuple[int, Length]] = [
        (sizes[log], w) for log in logs for w in waits[log].values()
    ]
    blocks = shared_blocks(*waits.values())
    line: tuple[float | None, float | None, float | None] = None, None, None
    if blocks and not any(wait.censored for _, wait in points):
        times_ms = [[waits[log][block].ms for block in blocks] for log in logs]
        growth = fit_growth([sizes[log] for log in logs], times_ms)
        power = growth.exponent
        line = growth.fixed_ms.value, growth.per_item_ms.value, max(map(abs, growth.residuals))
    elif powers := fit_exponents([[size] for size, _ in points], [wait for _, wait in points]):
        [power] = powers
    else:
        return None
    return GrowthFit(
        *(arm, measure, axis, power.value, power.low, power.high, power.spread, *line),
        *(logs, tuple(sizes[log] for log in logs)),
    )
