"""Scoring compaction policies by replay: compactions in time, against compactions spent."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.censored_fit import Floats, Ints
from dshlab.studies.calibration.analysis.compaction_history import ASSUMED_COMPACTION_MS
from dshlab.studies.calibration.analysis.guard import GuardSizes, replay_guard
from dshlab.studies.calibration.analysis.guard_timeline import build_timeline
from dshlab.studies.calibration.analysis.history import History

# The candidates for minGrowthSeq, as shares of warnSeq.
GROWTH_SHARES = (0.125, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
# The choice is the cheapest candidate that fires before this share of what the best one does.
NEARLY_AS_GOOD = 0.95
BENEFITS = (1.0, 0.5, 0.0)


@dataclass(frozen=True, slots=True)
class PolicyScore:
    policy: str
    fired_before: int
    missed: int
    fired_before_share: Estimate | None  # None without slow turns.
    compactions_per_100_turns: Estimate
    # Modelled waiting saved less time spent compacting, for each of `BENEFITS`.
    net_saving_s_per_100_turns: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class PolicyComparison:
    turns: int
    sessions: int
    slow_turns: int
    compaction_ms: float
    policies: list[PolicyScore]
    # These need calibrated sizes.
    min_growth_seq: int | None = None
    by_min_growth: tuple[tuple[int, PolicyScore], ...] = ()
    in_bad_conditions: tuple[PolicyScore, ...] = ()


@dataclass(frozen=True, slots=True)
class Candidate:
    """Calibrated sizes, and the factor by which each family's absence from the fit moves them."""

    warn_seq: int
    danger_seq: int
    exponent: float
    warn_shift: Floats
    danger_shift: Floats


def compare_policies(
    history: History,
    budget_ms: float,
    candidate: Candidate | None,
    compaction_ms: float | None = None,
) -> PolicyComparison:
    """Replay each policy. A family is scored with settings chosen from the others alone."""
    judge = _Judge(history, budget_ms, candidate, compaction_ms or ASSUMED_COMPACTION_MS)
    spells, at_load = judge.timeline.spells, judge.timeline.at_load
    replay = partial(replay_guard, compaction_ms=judge.compaction_ms)
    policies = [
        judge.score("no guard", np.zeros(len(at_load), np.int64)),
        judge.score("always at load", at_load.astype(np.int64)),
        judge.score("40k/80k defaults", replay(spells, GuardSizes())),
    ]
    comparison = PolicyComparison(
        len(history), judge.families, int(judge.slow.sum()), judge.compaction_ms, policies
    )
    if candidate is None:
        return comparison

    family = judge.family_of_spell
    warn_seq = (candidate.warn_seq * candidate.warn_shift)[family]
    sizes = GuardSizes(warn_seq, (candidate.danger_seq * candidate.danger_shift)[family])
    trials = [
        replay(spells, replace(sizes, min_growth_seq=share * warn_seq)) for share in GROWTH_SHARES
    ]
    hits = np.array([judge.by_family(judge.fired_before(trial)) for trial in trials])
    spent = np.array([judge.attempts_by_family(trial) for trial in trials])
    all_hits, all_spent = hits.sum(axis=1, keepdims=True), spent.sum(axis=1, keepdims=True)
    held_out_share = _choose_share(all_hits - hits, all_spent - spent)
    sizes = replace(sizes, min_growth_seq=held_out_share[family] * warn_seq)

    unheard = replay(replace(spells, heard=~at_load), sizes)
    growths = [max(1, round(share * candidate.warn_seq)) for share in GROWTH_SHARES]
    return replace(
        comparison,
        policies=[*policies, judge.score("calibrated", replay(spells, sizes))],
        min_growth_seq=growths[GROWTH_SHARES.index(_choose_share(all_hits, all_spent)[0])],
        by_min_growth=tuple(
            (growth, judge.score(f"minGrowthSeq {growth:,}", trial))
            for growth, trial in zip(growths, trials, strict=True)
        ),
        in_bad_conditions=(judge.score("the guard does not hear of a load", unheard),),
    )


def _choose_share(hits: Floats, spent: Floats) -> Floats:
    """Choose among the rows, for each column. A tie goes to the smaller, safer growth."""
    good_enough = hits >= NEARLY_AS_GOOD * hits.max(axis=0)
    return np.asarray(np.array(GROWTH_SHARES)[np.where(good_enough, spent, np.inf).argmin(axis=0)])


class _Judge:
    """Scores what a policy did against the slow cold turns of one history."""

    def __init__(
        self, history: History, budget_ms: float, candidate: Candidate | None, compaction_ms: float
    ) -> None:
        turns = history.durations
        self.compaction_ms = compaction_ms
        self.timeline = build_timeline(history)
        self.families = int(turns.unit.max(initial=-1)) + 1
        self.family_of_spell = turns.unit[self.timeline.turn]
        self.slow = history.slow_cold(budget_ms)
        self._history, self._slow_turns = history, turns.select(self.slow)
        self._turns_by_family = np.bincount(turns.unit).astype(np.float64)

        # How far a session may grow after a compaction before it is slow again, taking the cost to
        # be the surface times the rest of the fitted power of seq, at most the first.
        size = np.maximum(self._slow_turns.size, 1)
        safe_seq = candidate.warn_seq if candidate else size.min(initial=np.inf)
        extra_power = min(max(candidate.exponent - 1, 0), 1) if candidate else 0
        self._reach_seq = safe_seq * np.minimum(safe_seq / size, 1) ** extra_power

    def fired_before(self, firings: Ints) -> Floats:
        """For each slow turn, 1 if its session had been compacted recently enough, else 0."""
        timeline, session = self.timeline, self._history.session
        done = np.flatnonzero(firings)
        if not len(done):
            return np.zeros(len(self._slow_turns))
        position = np.searchsorted(done, timeline.spells_before[self.slow]) - 1
        latest = done[position]
        same_session = (position >= 0) & (session[timeline.turn[latest]] == session[self.slow])
        growth = self._slow_turns.size - timeline.spells.seq[latest]
        return np.asarray(same_session & (growth < self._reach_seq), dtype=np.float64)

    def by_family(self, of_slow_turns: Floats) -> Floats:
        return np.bincount(self._slow_turns.unit, of_slow_turns, self.families).astype(np.float64)

    def attempts_by_family(self, firings: Ints) -> Floats:
        return np.bincount(self.family_of_spell, firings, self.families).astype(np.float64)

    def score(self, policy: str, firings: Ints) -> PolicyScore:
        hit, spent = self.fired_before(firings), self.attempts_by_family(firings)
        slow_by_family = self.by_family(np.ones_like(hit))
        waited_ms = float(np.nan_to_num(self._slow_turns.ms) @ hit)
        cost_ms = float(spent.sum()) * self.compaction_ms
        to_s_per_100_turns = 0.1 / len(self._history)
        return PolicyScore(
            policy=policy,
            fired_before=int(hit.sum()),
            missed=len(hit) - int(hit.sum()),
            fired_before_share=_ratio(self.by_family(hit), slow_by_family, 1) if len(hit) else None,
            compactions_per_100_turns=_ratio(100 * spent, self._turns_by_family, math.inf),
            net_saving_s_per_100_turns=tuple(
                (benefit * waited_ms - cost_ms) * to_s_per_100_turns for benefit in BENEFITS
            ),
        )


def _ratio(top: Floats, bottom: Floats, at_most: float) -> Estimate:
    """A ratio of sums with its jackknife interval over families; one family gives no spread."""
    value = float(top.sum() / bottom.sum())
    top, bottom = top[bottom > 0], bottom[bottom > 0]
    count = len(bottom)
    if count < 2:
        return Estimate(value, value, value)
    left_out = (top.sum() - top) / (bottom.sum() - bottom)
    margin = float(scipy.special.stdtrit(count - 1, 0.975)) * math.sqrt(
        (count - 1) * left_out.var()
    )
    return Estimate(value, max(0.0, value - margin), min(at_most, value + margin))
