"""Comparing two results folders."""

import math
import warnings
from pathlib import Path

from dshlab.log.errors import LabError, LabWarning
from dshlab.log.homes import expanded
from dshlab.stats.bootstrap import LEAST_DIFFERENCE
from dshlab.studies.comparison.analysis import Comparison, compare_timings
from dshlab.studies.comparison.timings import LEFT_OUT, read_timings

MARGIN = 0.25
FLOOR_MS = LEAST_DIFFERENCE
_MOVE_TIMINGS = {"machine": "machines", "session": "sessions", "dshlab": "versions of dshlab"}


def compare(
    before: Path | str, after: Path | str, *, margin: float = MARGIN, floor_ms: float = FLOOR_MS
) -> Comparison:
    """Set each timing of `after`, and its memory, against the same one of `before`.

    One has regressed if its whole interval is worse by over `margin` and over `floor_ms`,
    or if most of its runs now time out or fail.
    """
    if not (0 <= margin < math.inf and 0 <= floor_ms < math.inf):
        raise LabError("The margin and the floor must be numbers from 0 up.")
    for folder in (before, after):
        if not expanded(folder).is_dir():
            raise LabError(f"{folder} is not a folder.")
    timings = [read_timings(expanded(folder)) for folder in (before, after)]
    comparison = compare_timings(timings[0], timings[1], margin, floor_ms)
    if not comparison.changes:
        raise LabError(
            f"{before} and {after} have no timing in common. Compare runs of the same command."
        )
    for condition, plural in _MOVE_TIMINGS.items():
        if sides := comparison.conditions.get(condition):
            first, second = ("; ".join(side) or "none" for side in sides)
            message = f"the {plural} differ, which alone can move timings: {first} / {second}"
            warnings.warn(message, LabWarning, stacklevel=2)
    if LEFT_OUT in comparison.conditions:
        message = "some plugins did not load in one of the runs, so their cost is not compared"
        warnings.warn(message, LabWarning, stacklevel=2)
    return comparison
