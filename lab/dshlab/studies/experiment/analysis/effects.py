"""What each arm changes, against the baseline and against the noise of the control."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from dshlab.stats.bootstrap import Estimate, least_difference, median, median_ratio, noise_of
from dshlab.stats.length import Length, median_length, shared_blocks
from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.records import MEASURES, Measure

EffectVerdict = Literal[
    "slower", "faster", "larger", "smaller", "fails", "no clear difference", "not measured"
]
LEAST_NOISE_SHARE = 0.03  # Of the baseline: a few runs of the control can agree by luck.


@dataclass(frozen=True, slots=True)
class Effect:
    """One arm against the baseline, on one log. Figures are in the unit of `measure`."""

    arm: str
    log: str
    measure: Measure
    verdict: EffectVerdict
    baseline: float | None = None  # The median.
    difference: float | None = None  # The median over blocks of the arm minus the baseline.
    low: float | None = None
    high: float | None = None
    interval: str | None = None  # What `low` and `high` are: "95% interval" or "range of 5 runs".
    bound: Literal["at least", "at most"] | None = None  # Where a timeout hides the true figure.
    ratio: float | None = None
    noise: float | None = None  # No smaller difference is claimed.
    blocks: int = 0

    @property
    def is_worse(self) -> bool:
        return self.verdict in ("slower", "larger", "fails")

    @property
    def is_better(self) -> bool:
        return self.verdict in ("faster", "smaller")

    @property
    def estimate(self) -> Estimate | None:
        if self.difference is None or self.low is None or self.high is None:
            return None
        return Estimate(self.difference, self.low, self.high, blocks=self.blocks)


def find_effects(readings: Readings) -> Iterator[Effect]:
    for arm in readings.arms[1:]:
        for log in readings.logs:
            for measure in MEASURES:
                if measure != "warm_ms" or readings.plan.warm_turns:
                    yield _effect(readings, arm, log, measure)


def control_differences(readings: Readings, log: str, measure: Measure) -> list[float]:
    """The baseline against itself, over the blocks in which both runs finished."""
    again, baseline = (
        {b: wait for b, wait in readings.by_block(arm, log, measure).items() if not wait.censored}
        for arm in (readings.plan.control, readings.baseline)
    )
    return [again[b].ms - baseline[b].ms for b in shared_blocks(again, baseline)]


def _effect(readings: Readings, arm: str, log: str, measure: Measure) -> Effect:
    effect = Effect(arm, log, measure, "not measured")
    ours, theirs = (readings.by_block(each, log, measure) for each in (arm, readings.baseline))
    if _mostly_fails(readings, arm, log, ours):
        fails_anyway = _mostly_fails(readings, readings.baseline, log, theirs) or not theirs
        return effect if fails_anyway else replace(effect, verdict="fails")
    # Two timeouts say nothing about which would have been the longer.
    blocks = [
        b for b in shared_blocks(ours, theirs) if not (ours[b].censored and theirs[b].censored)
    ]
    typical = median_length(theirs[b] for b in blocks)
    if typical is None:
        return effect
    ours_ms, theirs_ms = ([side[b].ms for b in blocks] for side in (ours, theirs))
    difference = median([one - other for one, other in zip(ours_ms, theirs_ms, strict=True)])
    understated, overstated = (any(side[b].censored for b in blocks) for side in (ours, theirs))
    control_noise = noise_of(control_differences(readings, log, measure))
    noise = max(least_difference(typical.ms, LEAST_NOISE_SHARE), control_noise)

    verdict: EffectVerdict = "not measured"
    is_time = measure.endswith("_ms")
    if len(blocks) >= MIN_BLOCKS:
        if difference.low > noise and not overstated:
            verdict = "slower" if is_time else "larger"
        elif difference.high < -noise and not understated:
            verdict = "faster" if is_time else "smaller"
        elif not (understated or overstated or _was_hindered(readings, arm, log)):
            verdict = "no clear difference"
    return Effect(
        *(arm, log, measure, verdict, typical.ms),
        *(difference.value, difference.low, difference.high, difference.spread),
        bound=None if understated == overstated else "at least" if understated else "at most",
        ratio=median_ratio(ours_ms, theirs_ms).value,
        noise=noise,
        blocks=len(blocks),
    )


def _mostly_fails(readings: Readings, arm: str, log: str, measured: Mapping[int, Length]) -> bool:
    rows = readings.processes(arm, log)
    return 2 * sum(row.failed and row.block not in measured for row in rows) > len(rows)


def _was_hindered(readings: Readings, arm: str, log: str) -> bool:
    """A plugin that did not load, or could not reach its server, would look harmless."""
    left_out, refusals = readings.hindrances(arm, log)
    adds_plugins = any(each.plugins for each in readings.plan.arms if each.name == arm)
    is_unequal = (left_out, refusals) != readings.hindrances(readings.baseline, log)
    return is_unequal or (adds_plugins and left_out > 0)
