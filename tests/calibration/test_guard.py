"""The guard's rules one by one, the batched replay against a plain one, and policy scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab.log.turns import Turn
from dshlab.studies.calibration.analysis.guard import (
    GuardLimits,
    GuardSizes,
    IdleSpells,
    replay_guard,
)
from dshlab.studies.calibration.analysis.guard_policy import Candidate, compare_policies
from dshlab.studies.calibration.analysis.history import build_history

MINUTE_MS = 60_000


def one_process(seqs, loaded_seq=0, apart_ms=10 * MINUTE_MS, idle_ms=0):
    count = len(seqs)
    begins_ms = np.arange(count) * float(apart_ms)
    return IdleSpells(
        process=np.zeros(count, int),
        seq=np.array(seqs, float),
        loaded_seq=np.full(count, loaded_seq),
        begins_ms=begins_ms,
        ends_ms=begins_ms + idle_ms,
        heard=np.ones(count, bool),
    )


def compacted_at(spells):
    return spells.seq[replay_guard(spells, GuardSizes(), 1_000) > 0].tolist()


def test_a_session_loaded_past_warn_waits_for_minimum_growth():
    assert compacted_at(one_process([45_585, 65_584, 65_585], loaded_seq=45_585)) == [65_585]


def test_danger_acts_at_load_and_only_once():
    assert compacted_at(one_process([80_000, 81_000], loaded_seq=80_000)) == [80_000]
    assert compacted_at(one_process([79_999], loaded_seq=79_999)) == []


def test_successes_use_up_the_attempts():
    fired = compacted_at(one_process(range(1_000, 400_000, 1_000)))
    assert fired == list(range(40_000, 140_001, 20_000))


def test_cooldown_holds_until_a_later_poll():
    hurried = {"seqs": [40_000, 60_000], "apart_ms": 10_000}
    assert compacted_at(one_process(**hurried, idle_ms=59_000)) == [40_000]
    assert compacted_at(one_process(**hurried, idle_ms=60_000)) == [40_000, 60_000]


def replay_plainly(spells, sizes, compaction_ms, limits):
    """One look at a time, as the plugin's rule table reads."""
    compactions = [0] * len(spells.seq)
    for index, seq in enumerate(spells.seq):
        if index == 0 or spells.process[index] != spells.process[index - 1]:
            attempts, last_ms, base_seq = 0, -np.inf, spells.loaded_seq[index]
        for now_ms in range(spells.begins_ms[index], spells.ends_ms[index] + 1, limits.poll_ms):
            may_act = attempts < limits.max_attempts and now_ms - last_ms >= limits.cooldown_ms
            grown = seq >= sizes.warn_seq and seq - base_seq >= sizes.min_growth_seq
            is_due = grown or (not attempts and seq >= sizes.danger_seq)
            if spells.heard[index] and may_act and is_due:
                attempts, last_ms, base_seq = attempts + 1, now_ms + compaction_ms, seq
                compactions[index] += 1
    return compactions


@given(st.integers(0, 10**6))
def test_the_batched_replay_equals_a_plain_one(seed):
    rng, count = np.random.default_rng(seed), 120
    process = np.cumsum(rng.random(count) < 0.08)
    seq = np.cumsum(rng.integers(0, 6_000, count)).astype(float)
    times_ms = np.cumsum(rng.integers(1, 90_000, 2 * count))
    spells = IdleSpells(
        process=process,
        seq=seq,
        loaded_seq=seq[np.searchsorted(process, process)],
        begins_ms=times_ms[::2],
        ends_ms=times_ms[1::2],
        heard=rng.random(count) < 0.9,
    )
    sizes = GuardSizes(*rng.integers(1, 120_000, 2), rng.integers(1, 20_000))
    case = spells, sizes, rng.choice([5_000, 200_000]), GuardLimits(max_attempts=3)
    assert replay_guard(*case).tolist() == replay_plainly(*case)


def session(name, *turns):
    return [
        Turn(name, number, 0, seq, state, "stepped", ms, None, 0, 1)
        for number, (seq, state, ms) in enumerate(turns, 1)
    ]


def test_policies_are_scored_on_a_history_worked_by_hand():
    turns = session("grown", (0, "first", 9), (25_000, "warm", 9), (30_000, "cold", 9_000))
    turns += session("loaded large", (90_000, "cold", 30_000))
    turns += session("small", (0, "first", 9), (2_000, "cold", 90))
    unmoved = np.ones(3)
    candidate = Candidate(20_000, 50_000, 1, unmoved, unmoved)
    comparison = compare_policies(build_history(turns), 5_000, candidate)
    scores = {
        score.policy: (score.fired_before, score.missed, score.compactions_per_100_turns.value)
        for score in comparison.policies
    }
    assert scores == {
        "no guard": (0, 2, 0),
        "always at load": (2, 0, 50),
        "40k/80k defaults": (1, 1, pytest.approx(100 / 6)),
        "calibrated": (2, 0, 50),
    }
    # 5,000 or less compacts the first session twice, and over 30,000 never. Scored with the
    # choice of the other sessions, to which it makes no difference, it gets the smallest.
    assert comparison.min_growth_seq == 10_000
    assert dict(comparison.by_min_growth)[40_000].missed == 1
    assert comparison.in_bad_conditions[0].fired_before == 1
    assert comparison.policies[1].net_saving_s_per_100_turns == pytest.approx((150, -175, -500))


def test_a_session_is_scored_with_the_sizes_that_the_others_give_it():
    history = build_history(session("a", (60_000, "cold", 9_000)))

    def fired_before(shift):
        candidate = Candidate(20_000, 50_000, 1, np.ones(1), np.array([shift]))
        return compare_policies(history, 5_000, candidate).policies[-1].fired_before

    assert (fired_before(1), fired_before(1.3)) == (1, 0)
