"""The search and its decisions, on a model of the harness with a known cost."""

import json
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from dshlab.recorder.trace import Reach, Wait
from dshlab.studies.calibration.analysis.from_sweep import analyse_sweep
from dshlab.studies.calibration.measuring.search import RunFailed
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    NOT_EARLIER,
    OWN_SESSION,
    SWEEP,
    Proposal,
)
from dshlab.studies.reporting import build_report
from planted_sweep import PRESENT_SEQ, PlantedRig, PlantedSweep, changed

SLOW_OPENING = [Wait(kind="open", ms=9_000), Wait(kind="cold", ms=1)]
BY_NODES = PlantedSweep(seq_power=0, ms_at_present=8_000)


@pytest.mark.parametrize("truth", [PlantedSweep(), BY_NODES, PlantedSweep(spikes=0.1)])
def test_both_sizes_keep_the_budget_and_are_most_of_the_largest_that_would(truth):
    largest = np.array([truth.largest_tokens(DEFAULT_BUDGETS), truth.largest_seq(DEFAULT_BUDGETS)])
    good, seconds = [], []
    for seed in range(20):
        found = (rig := PlantedRig(truth, seed)).calibrate()
        shares = np.array([found.stock.threshold_tokens or 0, found.warn.low]) / largest
        good.append(all((shares >= 0.6) & (shares <= 1)))
        seconds.append(rig.now_s)
    assert np.mean(good) >= 0.9
    assert np.median(seconds) <= 25 * 5


@pytest.mark.parametrize(
    ("truth", "kind", "words", "has_rows"),
    [
        (replace(BY_NODES, warm_share=1), "set-threshold", "every cold turn in the test", True),
        (replace(BY_NODES, compaction_ms=60_000), "costs-more", "as in your logs", True),
        (PlantedSweep(ms_at_present=40_000), "too-little-context", "leaves room for", True),
        (PlantedSweep(ms_at_present=300_000), "too-little-context", "do not fit", False),
        (PlantedSweep(node_power=0), "cannot-help", "seq never falls", False),
        (PlantedSweep(fixed_ms=1e9), "cannot-help", "is not the cause", False),
        (PlantedSweep(ms_at_present=100), "do-nothing", "within the budget", False),
    ],
)
def test_each_kind_of_cost_gets_its_own_decision(truth, kind, words, has_rows):
    found = PlantedRig(truth, 0).calibrate()
    assert (found.decision.kind, words in found.decision.text) == (kind, True)
    stock = found.stock
    assert {each is not None for each in (stock.threshold_tokens, stock.patch)} == {has_rows}
    assert stock.holds_until_seq == (2 * PRESENT_SEQ if has_rows else None)
    assert all(turn.wait_ms < 5_000 < turn.wait_without_ms for turn in stock.proof)


def test_the_report_opens_with_the_decision_and_guard_json_agrees_with_it(tmp_path):
    rig = PlantedRig(replace(BY_NODES, warm_share=1), 0)
    found = rig.calibrate()
    with SWEEP.create(tmp_path, structs.replace(rig.settings, subject=OWN_SESSION)) as save:
        for row in rig.rows:
            save(row)
    (tmp_path / "guard.json").write_text("null", encoding="utf-8")
    report = build_report(tmp_path)
    assert [(each.verdict, each.code) for each in report.answers] == [
        (found.decision.verdict, found.stock.patch)
    ]
    page = report.html.read_text(encoding="utf-8")
    assert page.index("trade off") < page.index("<h2")
    assert ("&lt;b&gt;id" in page, "<i>" in page) == (True, False)
    assert json.loads((tmp_path / "guard.json").read_bytes())["warnSeq"] == found.warn.low


def test_the_lines_of_an_example_are_shown_but_not_as_advice(tmp_path):
    rig = PlantedRig(replace(BY_NODES, warm_share=1), 0)
    found = rig.calibrate()
    with SWEEP.create(tmp_path, structs.replace(rig.settings, subject="our session")) as save:
        for row in rig.rows:
            save(row)
    report = build_report(tmp_path)
    [answer] = report.answers
    assert (answer.verdict, answer.code) == (found.decision.verdict, None)
    assert "do not copy" in answer.action
    assert found.stock.patch in report.markdown.read_text(encoding="utf-8")


def test_the_guard_is_offered_only_where_it_can_work_and_gains():
    def offered(truth, **settings):
        (rig := PlantedRig(truth, 0)).calibrate()
        found = analyse_sweep(structs.replace(rig.settings, **settings), rig.rows).calibration
        return found.guard_choice()

    gaining = replace(BY_NODES, warm_share=1)
    assert offered(gaining)
    assert not offered(gaining, web=True)
    assert not offered(replace(BY_NODES, compaction_ms=60_000))
    assert not offered(PlantedSweep(node_power=0))


def test_a_healthy_session_is_answered_in_two_runs_even_after_a_busy_moment():
    rig = PlantedRig(PlantedSweep(ms_at_present=100), 0)
    assert (rig.calibrate().decision.kind, len(rig.runs)) == ("do-nothing", 2)

    class BusyAtFirst(PlantedRig):
        def drawn(self, *arguments):
            run = super().drawn(*arguments)
            return run if self.runs else changed(run, outcome="timeout", ms=6_250)

    assert BusyAtFirst(PlantedSweep(ms_at_present=100), 0).calibrate().decision.kind == "do-nothing"


def test_a_wait_that_only_partly_follows_seq_still_gets_a_threshold():
    class Mixed(PlantedSweep):
        def typical_ms(self, size):
            return 50 + 1_600 * size.seq / PRESENT_SEQ + 30 * size.nodes

    found = PlantedRig(Mixed(noise=0.01), 0).calibrate()
    assert (found.compaction.verdict, found.stock.holds_until_seq) == ("helps", 2 * PRESENT_SEQ)


def test_a_cliff_is_bracketed_closely():
    warn = PlantedRig(PlantedSweep(cliff_nodes=140, ms_at_present=1e9), 0).calibrate().warn
    assert (warn.status, 39_000 < warn.low < 44_640 <= warn.high < 50_000) == ("bracket", True)


class SlowerInProof(PlantedRig):
    def __init__(self, factor):
        super().__init__(replace(BY_NODES, noise=0.01), 0)
        self.factor = factor

    def drawn(self, size, level, phase, timeout_s):
        run = super().drawn(size, level, phase, timeout_s)
        return changed(run, ms=run.net_ms * self.factor ** (phase == "proof"))


def test_a_threshold_that_fails_its_proof_is_lowered_or_withheld():
    steady, slower = (SlowerInProof(factor).calibrate().stock for factor in (1, 1.4))
    assert slower.threshold_tokens < 0.95 * steady.threshold_tokens
    broken = (rig := SlowerInProof(50)).calibrate()
    assert sum(isinstance(row, Proposal) for row in rig.rows) == 3
    assert (broken.stock.patch, broken.stock.threshold_tokens) == (None, None)
    assert "missed the budget" in broken.stock.reason


@pytest.mark.parametrize("limit_s", [10, 45])
def test_a_short_time_limit_is_kept_and_gives_no_unproved_rows(limit_s):
    found = (rig := PlantedRig(PlantedSweep(), 0)).calibrate(limit_s)
    assert rig.now_s <= limit_s
    assert (found.decision.kind, found.stock.patch) == ("unknown", None)
    assert "time limit" in found.decision.text


@pytest.mark.parametrize("failing", ["ladder", "after", "planned"])
def test_a_run_that_the_lab_loses_is_never_a_size_or_a_verdict(failing):
    class Unlucky(PlantedRig):
        def cold_turn(self, variant, level, phase, timeout_s):
            if phase == failing:
                raise RunFailed("the harness did not start")
            return super().cold_turn(variant, level, phase, timeout_s)

    truth = PlantedSweep(ms_at_present=3_000 if failing == "planned" else 16_000)
    found = Unlucky(truth, 0).calibrate()
    assert (found.decision.kind, found.compaction.verdict) == ("unknown", "unknown")
    assert "did not start" in found.decision.text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"waits": SLOW_OPENING}, "Opening the session took 9"),
        ({"plugins_left_out": ("x",)}, "load x"),
    ],
)
def test_what_the_threshold_does_not_cover_is_said(change, words):
    class Changed(PlantedRig):
        def drawn(self, *arguments):
            return changed(super().drawn(*arguments), **change)

    assert words in " ".join(Changed(BY_NODES, 0).calibrate().notes)
    assert words not in " ".join(PlantedRig(BY_NODES, 0).calibrate().notes)


@pytest.mark.parametrize("least_ms", [3_900, 4_300, 5_500])
def test_a_session_that_is_slow_even_when_empty_gets_no_rows(least_ms):
    class SlowEvenWhenEmpty(PlantedSweep):
        def typical_ms(self, size):
            return 100 + least_ms * size.seq * size.nodes / (2 * PRESENT_SEQ)

    found = PlantedRig(SlowEvenWhenEmpty(noise=0.01), 0).calibrate()
    assert found.decision.kind in ("too-little-context", "cannot-help")
    assert found.stock.patch is None


@pytest.mark.parametrize("times", [1.7, 3])
def test_a_busy_machine_is_no_evidence_that_a_threshold_leaves_too_little_context(times):
    (rig := PlantedRig(PlantedSweep(ms_at_present=300_000), 0)).calibrate()
    repeat = next(run for run in rig.runs if run.phase == "confirm")
    rows = [
        *rig.rows,
        changed(repeat, phase="search", ms=times * repeat.net_ms),
    ]
    decision = analyse_sweep(rig.settings, rows).calibration.decision
    assert (decision.kind, "too busy" in decision.text) == ("unknown", True)


class Scripted(PlantedRig):
    """`changes[phase, n]` alters the nth run of a phase, or loses it if it is None."""

    def __init__(self, truth, changes):
        super().__init__(replace(truth, noise=0.01), 0)
        self.changes = changes

    def drawn(self, size, level, phase, timeout_s):
        change = self.changes.get((phase, sum(run.phase == phase for run in self.runs)), {})
        if change is None:
            raise RunFailed("the harness did not start")
        return changed(super().drawn(size, level, phase, timeout_s), **change)


BUSY = {"ms": 4_900}
ASKS = {("present", 0): {"refusals": 1}, ("refused", 0): {"reaches": (Reach("x", "remote"),)}}
HEALTHY = PlantedSweep(ms_at_present=100)


@pytest.mark.parametrize(
    ("truth", "changes"),
    [
        (BY_NODES, {("ladder", 0): BUSY, ("ladder", 1): None}),
        (BY_NODES, {("after", 0): BUSY, ("after", 1): None}),
        (HEALTHY, {**ASKS, ("refused", 0): None}),
        (HEALTHY, {**ASKS, ("network", 0): None}),
    ],
)
def test_a_repeat_that_never_started_confirms_nothing(truth, changes):
    found = Scripted(truth, changes).calibrate()
    assert (found.decision.kind, found.compaction.verdict) == ("unknown", "unknown")
    assert "did not start" in found.decision.text
    assert found.decision.action.startswith("Measure again.")
    assert "new session" not in found.decision.action or found.warn.status == "calibrated"


def test_noise_is_seldom_taken_for_help():
    """No wait here follows the context, so every `helps` is false."""
    flat = PlantedSweep(fixed_ms=2_600, ms_at_present=0, spikes=0.3)
    found = [PlantedRig(flat, seed).calibrate() for seed in range(60)]
    assert sum(each.compaction.verdict == "helps" for each in found) <= 2
    assert not any(each.stock.patch for each in found)


def test_a_gain_no_larger_than_the_noise_withdraws_the_rows():
    (rig := PlantedRig(replace(BY_NODES, fixed_ms=2_000, noise=0.01), 0)).calibrate()
    assert analyse_sweep(rig.settings, rig.rows).calibration.stock.patch
    tiny = next(run for run in rig.runs if run.phase == "ladder")
    rows = [*rig.rows, changed(tiny, ms=7_400)]
    found = analyse_sweep(rig.settings, rows).calibration
    assert (found.compaction.verdict, found.stock.patch) == ("unknown", None)
    assert "too busy" in found.decision.text


def test_a_session_that_is_fast_at_the_second_look_needs_nothing():
    changes = dict.fromkeys([("present", 0), ("present", 1)], BUSY)
    found = Scripted(HEALTHY, changes).calibrate()
    assert (found.decision.kind, found.stock.patch) == ("do-nothing", None)


def test_rows_that_are_no_earlier_are_not_blamed_on_the_time_limit():
    class NoEarlier(PlantedRig):
        def prove(self, largest):
            raise RunFailed(NOT_EARLIER)

    decision = NoEarlier(BY_NODES, 0).calibrate().decision
    assert (decision.kind, NOT_EARLIER in decision.text) == ("unknown", True)
    assert "dshlab blame" in decision.action
