"""The rule that turns an explained share into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dshlab.stats.bootstrap import Estimate, Floats, bootstrap, median

Outcome = Literal["supported", "falsified", "inconclusive"]

SUPPORTED_ABOVE = 0.5
FALSIFIED_BELOW = 0.1
MIN_BLOCKS = 3  # Fewer have no spread worth calling an interval.
_REASONS = {
    "supported": "it explains most of the extra wait",
    "falsified": "it explains little of the extra wait",
    "inconclusive": "its share is between the limits for yes and no",
}
RULE = (
    "The extra wait is the cold preStep minus the warm one. A suspect's share is its time divided "
    f"by the extra wait. The answer is yes if the share is clearly above {SUPPORTED_ABOVE:.0%}, "
    f"and no if it is clearly below {FALSIFIED_BELOW:.0%}. Otherwise, or if the extra wait is too "
    "small to measure, we are not sure."
)


@dataclass(frozen=True, slots=True)
class Verdict:
    """On one claim of a controlled study."""

    hypothesis: str
    verdict: Outcome
    evidence: str


@dataclass(frozen=True, slots=True)
class ShareVerdict:
    verdict: Outcome
    reason: str
    share: Estimate | None = None
    excess_ms: Estimate | None = None


def judge_blocks(
    candidate_ms: Sequence[float],
    excess_ms: Sequence[float],
    supported_above: float = SUPPORTED_ABOVE,
    falsified_below: float = FALSIFIED_BELOW,
) -> ShareVerdict:
    """Judge a candidate from its time and the excess in each block, resampled together."""
    if len(excess_ms) < MIN_BLOCKS:
        return ShareVerdict("inconclusive", f"fewer than {MIN_BLOCKS} observations")
    share, excess = bootstrap(_share, candidate_ms, excess_ms), median(excess_ms)
    if excess.low <= 0:
        reason = "cold turns are not clearly slower than warm ones"
        return ShareVerdict("inconclusive", reason, None, excess)
    outcome: Outcome = "inconclusive"
    if share.low > supported_above:
        outcome = "supported"
    elif share.high < falsified_below:
        outcome = "falsified"
    return ShareVerdict(outcome, _REASONS[outcome], share, excess)


def _share(candidate_ms: Floats, excess_ms: Floats) -> Floats:
    excess = np.maximum(np.median(excess_ms, axis=-1), np.finfo(float).eps)
    return np.asarray(np.median(candidate_ms, axis=-1) / excess)
