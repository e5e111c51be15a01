"""How the cold preStep grows with seq and with the surface."""

from collections.abc import Iterable

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.growth import Growth, fit_exponents, fit_growth
from dshlab.stats.length import Length, shared_blocks
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.records import REPORTED_RELEASE, Arm, Cause, LogSize

_MIN_SIZES = 6


def cold_arms(observed: Observed, cause: Cause) -> list[Arm]:
    return [
        arm
        for arm in observed.design.arms
        if (arm.treatment, arm.release, arm.steps[0]) == (cause, REPORTED_RELEASE, "cold")
    ]


def cold_points(observed: Observed, cause: Cause) -> list[tuple[LogSize, Length]]:
    return [
        (arm.size, wait)
        for arm in cold_arms(observed, cause)
        for wait in observed.waits(arm.name).values()
    ]


def varies_both(sizes: Iterable[LogSize]) -> bool:
    distinct = set(sizes)
    return len(distinct) > 2 and all(len(set(axis)) > 1 for axis in zip(*distinct, strict=True))


def fit_powers(observed: Observed, cause: Cause) -> list[Estimate] | None:
    """The powers of seq and of surface nodes by which the cold preStep grows."""
    points = cold_points(observed, cause)
    if not varies_both(size for size, _ in points):
        return None
    return fit_exponents([size for size, _ in points], [wait for _, wait in points])


def fit_stock_line(observed: Observed) -> Growth | None:
    """The stock harness's fixed and per-event cost, over the blocks that ran every size."""
    surface = observed.design.anchor.surface_nodes
    by_seq = {
        arm.size.seq: observed.waits(arm.name)
        for arm in cold_arms(observed, "stock")
        if arm.size.surface_nodes == surface
    }
    if len(by_seq) < _MIN_SIZES or len(blocks := shared_blocks(*by_seq.values())) < 2:
        return None
    if any(wait.censored for waits in by_seq.values() for wait in waits.values()):
        return None
    sizes = sorted(by_seq)
    return fit_growth(sizes, [[by_seq[seq][block].ms for block in blocks] for seq in sizes])
