"""Thresholds from history: coverage, each refusal, and which turns count."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab.log.turns import Turn
from dshlab.studies.calibration.analysis.from_history import analyse_history
from dshlab.studies.calibration.analysis.history_threshold import HistoryModel
from planted_history import PlantedHistory

AMPLE = PlantedHistory(sessions=60, turns=300)


def thresholds(case, trials):
    rng = np.random.default_rng(7)
    found = [HistoryModel(case.draw(rng)[0]).threshold(5_000, 0.9) for _ in range(trials)]
    return [each for each in found if each.status == "calibrated"]


def cold(session, seq, ms, outcome="stepped", **more):
    times = (ms, None) if outcome == "stepped" else (None, ms)
    return Turn(session, 2, 0, seq, "cold", outcome, *times, 0, 10, **more)


def calibrated(turns, **options):
    return analyse_history(turns, **options).calibration


def test_intervals_cover_a_planted_crossing():
    found = thresholds(PlantedHistory(), 600)
    assert len(found) > 300
    assert np.mean([each.low <= 30_000 <= each.high for each in found]) >= 0.93
    assert np.median([each.high / each.low for each in found]) < 4.5


def test_no_slope_seldom_gives_a_threshold():
    assert len(thresholds(PlantedHistory(exponent=0), 400)) < 0.05 * 400


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (PlantedHistory(sessions=9, turns=90), "Too few"),
        (PlantedHistory(sessions=13, turns=39), "Too few"),
        (replace(AMPLE, crossing_seq=3e7), "one side"),
        (replace(AMPLE, session_noise=0.001, turn_noise=0.001), "separates the turns within"),
        (replace(AMPLE, exponent=0), "does not clearly grow"),
        (replace(AMPLE, crossing_seq=2_500, exponent=0.5), "outside the sizes seen"),
        (replace(AMPLE, shape="step", session_noise=0.1, crossing_seq=60_000), "A step near"),
    ],
)
def test_each_refusal_names_its_cause_and_points_to_measure(case, cause):
    result = calibrated(case.draw_turns(0))
    assert (result.warn.status, result.warn.seq) == ("bracket", None)
    assert cause in result.warn.reason
    assert "--measure" in result.warn.reason


def test_size_separating_the_unreturned_gives_a_bracket():
    turns = [
        cold(turn.session_id, turn.seq, None, "stalled") if turn.seq > 150_000 else turn
        for turn in AMPLE.draw_turns(0)
        if turn.outcome == "stepped"
    ]
    for turn in turns:
        turn.lower_bound_ms = 30_000 if turn.outcome == "stalled" else None
    assert "finished turns from those that never" in calibrated(turns).warn.reason


def test_an_abandoned_turn_counts_only_once_it_outlasts_the_budget():
    turns = [
        cold("a", 5_000, 300),
        cold("b", 10_000, 900, "ended"),
        cold("c", 60_000, 20_000, "stalled"),
        cold("d", 90_000, 8_000),
    ]
    result = calibrated(turns)
    assert (result.warn.low, result.warn.high) == (5_000, 60_000)
    assert (result.danger.low, result.danger.high) == (60_000, 90_000)
    assert result.danger.seen.overlaps
    assert "overlap" in result.danger.reason
    assert result.config is None


def test_a_turn_that_never_returned_is_no_reassurance():
    fast = [cold("a", 50_000, 300)]
    assert calibrated(fast).recommendation()[0] == "do nothing"
    failed_at_once = calibrated([*fast, cold("b", 60_000, None, "ended")])
    assert failed_at_once.recommendation()[0] == "do nothing"
    hung = calibrated([*fast, cold("b", 60_000, None, "stalled")])
    assert hung.recommendation()[0] == "measure a slow session"
    assert "never returned" in hung.notes[0]
    assert calibrated([cold("b", 60_000, None, "stalled")]).warn.status == "refused"


def test_unknown_durations_widen_the_interval():
    turns = replace(AMPLE, exponent=2, unknown_share=0.8).draw_turns(0)
    known = [turn for turn in turns if turn.outcome == "stepped" or turn.lower_bound_ms]
    both, dropped = calibrated(turns).danger, calibrated(known).danger
    assert both.seq == dropped.seq
    assert both.low < dropped.low
    assert both.high >= dropped.high
    assert "no known duration" in both.reason


@pytest.mark.parametrize(
    "change",
    [{"state": "warm"}, {"compaction_ms": 9.0}, {"compacting": True}, {"compactions_before": 1}],
)
def test_other_kinds_of_turn_leave_the_threshold_alone(change):
    turns = AMPLE.draw_turns(0)
    others = [
        msgspec.structs.replace(turn, turn=turn.turn + 100, seq=turn.seq * 9, **change)
        for turn in turns
    ]
    assert calibrated(turns + others).warn == calibrated(turns).warn


def test_order_and_repeats_change_nothing():
    turns = AMPLE.draw_turns(0, warm_between=1)
    stale = msgspec.structs.replace(turns[1], outcome="open", prestep_ms=None)
    assert calibrated([*turns[::-1], *turns[:50], stale]) == calibrated(turns)


def test_forks_count_as_their_parent():
    turns = PlantedHistory(sessions=12, turns=60).draw_turns(0)
    parents = {"simulated-1": "simulated-0", "simulated-2": "simulated-1"}
    parents |= {"simulated-3": "gone", "simulated-4": "gone", "simulated-5": "simulated-5"}
    for turn in turns:
        turn.parent_session = parents.get(turn.session_id)
    assert "from 9 sessions" in calibrated(turns).warn.reason


def test_formats_are_never_pooled():
    old = AMPLE.draw_turns(0)
    new = [msgspec.structs.replace(cold("new", 300, 100), format=4)]
    newest = calibrated(old + new)
    assert (newest.format, newest.warn.low) == (4, 300)
    assert "300 turns of format v0" in newest.notes[0]
    assert calibrated(old + new, log_format=0).warn == calibrated(old).warn


@pytest.mark.parametrize(
    ("exponent", "surface_exponent", "effect"),
    [(1, 0, "does not help"), (1, 1, "helps"), (2, 1, "helps")],
)
def test_compaction_helps_only_if_the_wait_follows_the_surface(exponent, surface_exponent, effect):
    case = replace(AMPLE, exponent=exponent, surface_exponent=surface_exponent, surface_noise=0.8)
    result = calibrated(case.draw_turns(0))
    assert result.compaction.verdict == effect
    assert result.config.enabled == (effect == "helps")
    assert ("cannot help" in result.recommendation()[0]) == (effect != "helps")


def test_a_surface_tied_to_seq_settles_nothing():
    result = calibrated(replace(AMPLE, surface_noise=0).draw_turns(0))
    assert result.compaction.verdict == "unknown"


def test_an_uncalibrated_danger_size_is_marked_and_never_below_warn():
    result = calibrated(replace(AMPLE, crossing_seq=150_000, exponent=0.7).draw_turns(0))
    assert (result.warn.status, result.danger.status) == ("calibrated", "bracket")
    assert result.config.warn_seq == result.warn.low <= result.config.danger_seq
    assert f"dangerSeq: {result.config.danger_seq}  # not calibrated" in result.config.yaml


@given(
    st.lists(
        st.builds(
            cold,
            session=st.sampled_from("abcdefghijkl"),
            seq=st.sampled_from([0, 1, 10**9]) | st.integers(0, 10**6),
            ms=st.sampled_from([0, 5_000, 10**9]) | st.integers(0, 60_000),
            outcome=st.sampled_from(["stepped", "stepped", "stalled", "open"]),
        ),
        min_size=70,
        max_size=90,
    )
)
@pytest.mark.filterwarnings("error")
def test_any_history_gives_an_ordered_interval_inside_the_data(turns):
    for each in calibrated(turns).thresholds().values():
        sizes = [size for size in (each.low, each.seq, each.high) if size is not None]
        assert sizes == sorted(sizes)
        assert all(size <= max(turn.seq for turn in turns) for size in sizes)
        assert (each.seq is not None) == (each.status == "calibrated")
