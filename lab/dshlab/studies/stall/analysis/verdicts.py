"""Each declared hypothesis, judged by the rule that the records hold for it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.length import Length, shared_blocks
from dshlab.stats.verdict import MIN_BLOCKS, Outcome, Verdict, judge_blocks
from dshlab.studies.stall.analysis.controls import Controls, control_error, paired_ratio
from dshlab.studies.stall.analysis.observed import ByBlock, Observed
from dshlab.studies.stall.analysis.scaling import cold_arms, cold_points, fit_powers, varies_both
from dshlab.studies.stall.records import (
    CompactStart,
    Exponents,
    Hypothesis,
    RemovedShare,
    Rules,
    TimedShare,
)
from dshlab.studies.stall.words import claim_of
from dshlab.text import duration

_TOO_FEW = f"fewer than {MIN_BLOCKS} runs were recorded"
_BETWEEN = "that is between the limits for yes and no"
_TIMEOUT = "a timeout hides how long a wait was"


@dataclass(frozen=True, slots=True)
class HypothesisVerdict(Verdict):
    claim: str
    predicted: str
    share: Estimate | None
    planned: bool  # False where the run's level leaves its arms out.


class _Finding(NamedTuple):
    verdict: Outcome
    figures: str = ""
    doubt: str = ""  # Why it is inconclusive.
    share: Estimate | None = None
    effect_ms: float = 0  # The wait that the verdict is about.
    error_ms: float = 0  # Of a control of its own.

    def doubted(self, doubt: str) -> "_Finding":
        if not doubt or self.verdict == "inconclusive":
            return self
        return self._replace(verdict="inconclusive", doubt=doubt)


def judge_all(observed: Observed, controls: Controls) -> dict[str, HypothesisVerdict]:
    return {each.name: _judge(each, observed, controls) for each in observed.design.hypotheses}


def is_stall(cold: Length, warm: Length, rules: Rules) -> bool:
    return cold.ms >= max(rules.stall_ms, rules.stall_times_warm * warm.ms)


def _judge(hypothesis: Hypothesis, observed: Observed, controls: Controls) -> HypothesisVerdict:
    name, test = hypothesis.name, hypothesis.test
    left_out = "not tested in a short run"
    verdict = HypothesisVerdict(
        name, "inconclusive", left_out, claim_of(name), hypothesis.predicted, None, False
    )
    if not _is_planned(hypothesis, observed):
        return verdict
    match test:
        case TimedShare():
            found = _timed(test, observed)
        case RemovedShare():
            found = _removed(test, observed)
        case Exponents():
            found = _exponents(test, observed)
        case CompactStart():
            found = _compact_start(test, observed)
    found = found.doubted(_doubt_of_controls(found, controls, observed.design.rules))
    evidence = "; ".join(filter(None, (found.figures, found.doubt)))
    return replace(
        verdict, verdict=found.verdict, evidence=evidence, share=found.share, planned=True
    )


def _doubt_of_controls(found: _Finding, controls: Controls, rules: Rules) -> str:
    if controls.error_ms is None:
        return "the controls did not run"
    error_ms = max(controls.error_ms, found.error_ms)
    if found.effect_ms >= rules.effect_times_error * error_ms:
        return ""
    return (
        f"a wait of {duration(found.effect_ms)} is too small to judge, as a control was off by "
        f"{duration(error_ms)}"
    )


def _is_planned(hypothesis: Hypothesis, observed: Observed) -> bool:
    match test := hypothesis.test:
        case Exponents():
            return varies_both(arm.size for arm in cold_arms(observed, test.cause))
        case TimedShare():
            if test.seen_in not in observed.arms:
                return False
            names = [test.baseline, test.arm]
        case RemovedShare():
            names = [test.baseline, test.kept, test.removed]
        case CompactStart():
            names = [*test.prompt, *test.late]
    arms = observed.arms
    return all(name in arms and len(arms[name].blocks) >= MIN_BLOCKS for name in names)


def _timed(test: TimedShare, observed: Observed) -> _Finding:
    part = observed.parts(test.arm, test.part)
    found = _share(test, observed, {b: wait.ms for b, wait in part.items()}, "of the extra wait")
    # A timer that read zero must be shown to see what it is meant to see.
    field = "log_read_before_ms" if test.part == "log_read_ms" else test.part
    if not observed.typical_part_ms(test.seen_in, field):
        found = found.doubted("its timer was not shown to work")
    return _allow_for_timeouts(
        found,
        understated=_any_censored(observed.waits(test.arm)),
        overstated=_any_censored(observed.waits(test.baseline)),
    )


def _removed(test: RemovedShare, observed: Observed) -> _Finding:
    kept, removed = observed.waits(test.kept), wait_after(test, observed)
    saved_ms = {b: kept[b].ms - removed[b].ms for b in shared_blocks(kept, removed)}
    words = "of the extra wait" if test.sham_and_stock else "removed"
    found = _share(test, observed, saved_ms, words)
    separate_baseline = {} if test.baseline == test.kept else observed.waits(test.baseline)
    found = _allow_for_timeouts(
        found,
        understated=_any_censored(kept, observed.waits(test.baseline, "warm")),
        overstated=_any_censored(removed, separate_baseline),
    )
    if test.sham_and_stock:
        control = control_error(observed, *test.sham_and_stock)
        if control is None:
            return found.doubted("its control did not run")
        found = found._replace(error_ms=control.bias_ms)
    if found.verdict != "supported":
        return found
    # An arm that never returned has no warm turn, so the control's cold one stands in for it.
    stalling = test.stall_in or test.kept
    cold = observed.typical(stalling)
    warm = observed.typical(stalling, "warm") or observed.typical(test.removed)
    if test.needs_stall and not (cold and warm and is_stall(cold, warm, observed.design.rules)):
        return found.doubted("it slows the turn, but not to a stall")
    return found


def wait_after(test: RemovedShare, observed: Observed) -> ByBlock:
    """The wait in the `removed` arm. A guard's compaction blocks the harness, so it counts too."""
    waits = observed.waits(test.removed, test.step)
    steps = observed.arms[test.removed].steps
    for step in steps[: steps.index(test.step)]:
        for block, earlier in observed.waits(test.removed, step).items():
            if earlier.censored:  # The step was never reached.
                waits[block] = earlier if step == "guard" else Length(1, censored=True)
            elif step == "guard" and block in waits:
                waits[block] = waits[block]._replace(ms=waits[block].ms + earlier.ms)
    return waits


def _share(
    test: TimedShare | RemovedShare, observed: Observed, candidate_ms: dict[int, float], words: str
) -> _Finding:
    cold, warm = observed.waits(test.baseline), observed.waits(test.baseline, "warm")
    warm |= {block: Length(0) for block, wait in cold.items() if wait.censored}
    blocks = shared_blocks(candidate_ms, cold, warm)
    if len(blocks) < MIN_BLOCKS:
        return _Finding("inconclusive", doubt=_TOO_FEW)
    excess_ms = [cold[b].ms - warm[b].ms for b in blocks]
    limits = test.supported_above, test.falsified_below
    judged = judge_blocks([candidate_ms[b] for b in blocks], excess_ms, *limits)
    if (share := judged.share) is None or judged.excess_ms is None:
        return _Finding("inconclusive", doubt=judged.reason)
    figures = f"{share.text(100, '%')} {words}, {share.spread}"
    doubt = _BETWEEN if judged.verdict == "inconclusive" else ""
    return _Finding(judged.verdict, figures, doubt, share, judged.excess_ms.value)


def _allow_for_timeouts(found: _Finding, *, understated: bool, overstated: bool) -> _Finding:
    """A verdict stands if the true waits could only strengthen it."""
    at_risk = overstated if found.verdict == "supported" else understated
    if found.figures and understated != overstated:
        found = found._replace(figures=f"at {'least' if understated else 'most'} {found.figures}")
    return found.doubted(_TIMEOUT if at_risk else "")


def _any_censored(*series: ByBlock) -> bool:
    return any(wait.censored for waits in series for wait in waits.values())


def _exponents(test: Exponents, observed: Observed) -> _Finding:
    powers = fit_powers(observed, test.cause)
    if powers is None:
        return _Finding("inconclusive", doubt="too few sizes were timed for a fit")
    seq, surface = powers
    figures = f"power of seq {seq.text()}, of surface {surface.text()}, {seq.spread}"
    longest_ms = max(wait.ms for _, wait in cold_points(observed, test.cause))
    pairs = ((seq, test.seq), (surface, test.surface))
    if all(least <= power.low and power.high <= most for power, (least, most) in pairs):
        return _Finding("supported", figures, effect_ms=longest_ms)
    if any(power.high < least or most < power.low for power, (least, most) in pairs):
        return _Finding("falsified", figures, effect_ms=longest_ms)
    return _Finding("inconclusive", figures, _BETWEEN)


def _compact_start(test: CompactStart, observed: Observed) -> _Finding:
    series = [
        (observed.waits(compacting, "compact"), observed.waits(turning))
        for compacting, turning in (test.prompt, test.late)
    ]
    prompt, late = (paired_ratio(*pair) for pair in series)
    if prompt is None or late is None:
        return _Finding("inconclusive", doubt=_TOO_FEW)
    figures = f"after {prompt.text(100, '%')} and {late.text(100, '%')} of a cold preStep"
    figures += f", {late.spread}"
    (prompt_compact, prompt_turn), (late_compact, late_turn) = series
    if prompt.high < test.prompt_below and late.low > test.late_above:
        found, at_risk = _Finding("supported", figures), (prompt_compact, late_turn)
    elif prompt.low > test.prompt_below or late.high < test.late_above:
        found, at_risk = _Finding("falsified", figures), (prompt_turn, late_compact)
    else:
        return _Finding("inconclusive", figures, _BETWEEN)
    shortest_ms = min(wait.ms for wait in (*prompt_turn.values(), *late_turn.values()))
    found = found._replace(effect_ms=shortest_ms)
    return found.doubted(_TIMEOUT if _any_censored(*at_risk) else "")
