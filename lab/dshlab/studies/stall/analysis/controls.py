"""The A/A and planted-delay controls, which every verdict depends on."""

from dataclasses import dataclass

from dshlab.stats.bootstrap import Estimate, median, median_ratio
from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.studies.stall.analysis.observed import ByBlock, Observed, shared_blocks
from dshlab.studies.stall.records import arm_name


@dataclass(frozen=True, slots=True)
class Controls:
    same_ratio: Estimate | None  # Stock against stock.
    recovered: Estimate | None  # The share of the planted delay that was measured.
    failure: str  # Empty if the controls held.

    @property
    def noisy(self) -> bool:
        return self.same_ratio is not None and not self.same_ratio.includes(1)

    @property
    def noise_factor(self) -> float:
        """No effect smaller than this ratio is claimed."""
        return max(self.same_ratio.high, 1 / self.same_ratio.low) if self.same_ratio else 1


def paired_ratio(top: ByBlock, bottom: ByBlock) -> Estimate | None:
    blocks = shared_blocks(top, bottom)
    if len(blocks) < MIN_BLOCKS:
        return None
    return median_ratio([top[b].ms for b in blocks], [bottom[b].ms for b in blocks])


def check_controls(observed: Observed) -> Controls:
    anchor, rules = observed.design.anchor, observed.design.rules
    stock = observed.waits(arm_name("stock", anchor))
    planted = observed.waits(arm_name("planted-delay", anchor))
    same_ratio = paired_ratio(observed.waits(arm_name("stock-again", anchor)), stock)
    shares = [
        (planted[b].ms - stock[b].ms) / rules.planted_ms for b in shared_blocks(planted, stock)
    ]
    recovered = median(shares) if len(shares) >= MIN_BLOCKS else None
    least, most = rules.planted_recovery
    failure = ""
    if same_ratio is None or recovered is None:
        failure = f"the controls ran in fewer than {MIN_BLOCKS} blocks"
    elif not least <= recovered.value <= most:
        failure = "the planted delay was not recovered"
    return Controls(same_ratio, recovered, failure)
