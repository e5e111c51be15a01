"""How the cold preStep grows with seq and with the surface."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.censored_fit import Sample, fit_censored
from dshlab.stats.crossing import slope
from dshlab.stats.growth import Growth, fit_growth
from dshlab.stats.wait import Wait
from dshlab.studies.stall.analysis.observed import Observed, shared_blocks
from dshlab.studies.stall.records import REPORTED_RELEASE, Arm, Cause, Size

_MIN_PROCESSES = 6
_MIN_SIZES = 6


@dataclass(frozen=True, slots=True)
class Powers:
    """The cold preStep grows as seq to one power times surface nodes to another."""

    seq: Estimate
    surface: Estimate
    processes: int
    censored: int


def cold_arms(observed: Observed, cause: Cause) -> list[Arm]:
    return [
        arm
        for arm in observed.design.arms
        if (arm.treatment, arm.release, arm.steps[0]) == (cause, REPORTED_RELEASE, "cold")
    ]


def cold_points(observed: Observed, cause: Cause) -> list[tuple[Size, Wait]]:
    return [
        (arm.size, wait)
        for arm in cold_arms(observed, cause)
        for wait in observed.waits(arm.name).values()
    ]


def varies_both(sizes: Iterable[Size]) -> bool:
    distinct = set(sizes)
    return len(distinct) > 2 and all(len(set(axis)) > 1 for axis in zip(*distinct, strict=True))


def fit_powers(observed: Observed, cause: Cause) -> Powers | None:
    """A censored log-normal fit, so that a timeout counts as the lower bound that it is."""
    points = cold_points(observed, cause)
    if len(points) < _MIN_PROCESSES or not varies_both(size for size, _ in points):
        return None
    finished = np.array([not wait.censored for _, wait in points])
    fit = fit_censored(
        Sample(
            predictors=np.log([size for size, _ in points]),
            log_ms=np.log([wait.ms for _, wait in points]),
            finished=finished,
            unit=np.arange(len(points)),
        )
    )
    if fit is None:
        return None
    return Powers(slope(fit, 0), slope(fit, 1), len(points), int((~finished).sum()))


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
