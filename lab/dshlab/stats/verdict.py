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
    "supported": "it explains most of the excess",
    "falsified": "it explains little of the excess",
    "inconclusive": "the share clears neither limit",
}
RULE = (
    "The explained share is the candidate's time divided by the excess, cold minus warm preStep. "
    f"A hypothesis is supported if the share's 95% interval lies above {SUPPORTED_ABOVE:.0%}, "
    f"and falsified as the main cause if it lies below {FALSIFIED_BELOW:.0%}. Otherwise, or if a "
    "control fails or the excess's interval includes zero, it is inconclusive."
)


@dataclass(frozen=True, slots=True)
class ShareVerdict:
    verdict: Outcome
    reason: str
    share: Estimate | None = None
    excess_ms: Estimate | None = None


def share_outcome(
    share: Estimate,
    supported_above: float = SUPPORTED_ABOVE,
    falsified_below: float = FALSIFIED_BELOW,
) -> Outcome:
    if share.low > supported_above:
        return "supported"
    return "falsified" if share.high < falsified_below else "inconclusive"


def judge_share(share: Estimate, excess_ms: Estimate, failed_control: str = "") -> ShareVerdict:
    if excess_ms.low <= 0:
        reason = "cold turns are not clearly slower than warm ones"
        return ShareVerdict("inconclusive", reason, None, excess_ms)
    if failed_control:
        return ShareVerdict("inconclusive", failed_control, share, excess_ms)
    outcome = share_outcome(share)
    return ShareVerdict(outcome, _REASONS[outcome], share, excess_ms)


def judge_blocks(
    candidate_ms: Sequence[float], excess_ms: Sequence[float], failed_control: str = ""
) -> ShareVerdict:
    """Judge a candidate from its time and the excess in each block, resampled together."""
    if len(excess_ms) < MIN_BLOCKS:
        return ShareVerdict("inconclusive", f"fewer than {MIN_BLOCKS} observations")
    return judge_share(
        bootstrap(_share, candidate_ms, excess_ms), median(excess_ms), failed_control
    )


def _share(candidate_ms: Floats, excess_ms: Floats) -> Floats:
    excess = np.maximum(np.median(excess_ms, axis=-1), np.finfo(float).eps)
    return np.asarray(np.median(candidate_ms, axis=-1) / excess)
