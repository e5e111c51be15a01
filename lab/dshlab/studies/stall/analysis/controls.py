"""The A/A and planted-delay controls. Their error bounds the smallest effect that is claimed."""

from dataclasses import dataclass

from dshlab.stats.bootstrap import Estimate, median, median_ratio, noise_of
from dshlab.stats.length import shared_blocks
from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.studies.stall.analysis.observed import ByBlock, Observed
from dshlab.studies.stall.records import arm_name


@dataclass(frozen=True, slots=True)
class ControlError:
    """A control against the stock harness, less what was planted in it."""

    difference_ms: Estimate
    noise_ms: float

    @property
    def bias_ms(self) -> float:
        return abs(self.difference_ms.value)


@dataclass(frozen=True, slots=True)
class Controls:
    same: ControlError | None  # Stock against stock.
    planted: ControlError | None

    @property
    def error_ms(self) -> float | None:
        """The A/A control shows the noise, and the planted delay any bias."""
        if self.same is None or self.planted is None:
            return None
        return max(self.same.noise_ms, self.planted.bias_ms)


def check_controls(observed: Observed) -> Controls:
    anchor, planted_ms = observed.design.anchor, observed.design.rules.planted_ms
    stock = arm_name("stock", anchor)
    return Controls(
        control_error(observed, arm_name("stock-again", anchor), stock),
        control_error(observed, arm_name("planted-delay", anchor), stock, planted_ms),
    )


def control_error(
    observed: Observed, control: str, stock: str, planted_ms: float = 0
) -> ControlError | None:
    ours, theirs = observed.waits(control), observed.waits(stock)
    errors_ms = [ours[b].ms - theirs[b].ms - planted_ms for b in shared_blocks(ours, theirs)]
    return ControlError(median(errors_ms), noise_of(errors_ms)) if errors_ms else None


def paired_ratio(top: ByBlock, bottom: ByBlock) -> Estimate | None:
    blocks = shared_blocks(top, bottom)
    if len(blocks) < MIN_BLOCKS:
        return None
    return median_ratio([top[b].ms for b in blocks], [bottom[b].ms for b in blocks])
