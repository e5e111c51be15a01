"""The threshold from every step: its statistics, and the rows that a copy must first confirm."""

import pytest
import yaml
from msgspec import structs

import dshlab
from calibration_inputs import STEEP, planted, traced
from calibration_steps import CASES, Case, simulate, true_threshold
from dshlab.harness import HarnessUnavailable
from dshlab.studies.calibration.analysis.context_cost import fit_models
from dshlab.studies.calibration.analysis.from_history import analyse_history
from dshlab.studies.calibration.measuring import history as gathering
from dshlab.studies.calibration.measuring import rows_trial
from dshlab.studies.calibration.measuring.limits import Limits


def cost_of(steps):
    [fit] = fit_models(steps)
    return fit.result


@pytest.fixture
def calibrate(monkeypatch, tmp_path):
    def run(steps):
        monkeypatch.setattr(gathering, "trace", lambda *_: traced(steps))
        log = dshlab.generate(dshlab.Recipe(200, 3), tmp_path / "log.zstd").path
        return dshlab.calibrate_from_history(log, tmp_path / "out")

    return run


def test_intervals_cover_the_planted_threshold():
    given, advised, covered = simulate(Case(), 30)
    assert (given, advised > 0.6, covered >= 0.93) == (1, True, True)


def test_no_slope_gives_no_advice():
    given, advised, _ = simulate(CASES["No slope, 5 uneven sessions, strong drift"], 40)
    assert (given <= 0.1, advised) == (True, 0)


def test_a_few_hung_requests_do_not_move_the_threshold():
    steps = [
        structs.replace(step, first_token_ms=600_000) if number % 100 == 99 else step
        for number, step in enumerate(planted())
    ]
    assert cost_of(steps).threshold_tokens == pytest.approx(true_threshold(STEEP), rel=0.1)


def test_slow_sessions_that_are_also_large_make_no_slope():
    def on_a_slow_day(step):
        more = int(step.session_id[1:]) * 30_000
        slower_ms = step.first_token_ms + more / 20
        return structs.replace(
            step, cached_tokens=step.cached_tokens + more, first_token_ms=slower_ms
        )

    assert cost_of(list(map(on_a_slow_day, planted(CASES["No slope"])))).status == "no-slope"


def test_no_threshold_is_given_far_past_the_contexts_seen():
    small = [step for step in planted() if step.cached_tokens + step.uncached_tokens < 70_000]
    cost = cost_of(small)
    assert (cost.status, cost.threshold_tokens) == ("beyond-seen", None)


def test_a_clear_saving_is_not_advised_if_it_is_a_small_part_of_the_wait():
    cost = cost_of([structs.replace(step, streaming_ms=200_000) for step in planted()])
    assert (cost.status, cost.saved_ms_a_step.low > 0) == ("small-saving", True)


def test_steps_count_once_and_keep_their_compactions():
    steps = planted()
    assert gathering.timed_steps(traced(steps)) == sorted(steps, key=lambda s: s.session_id)
    twice = structs.replace(traced(steps), steps=traced(steps).steps * 2)
    assert len(gathering.timed_steps(twice)) == len(steps)


def test_without_advice_no_harness_starts(calibrate, monkeypatch):
    monkeypatch.setattr(rows_trial, "try_rows", lambda *_: pytest.fail("It was started."))
    found = calibrate(planted(CASES["No slope"]))
    assert (found.context_costs[0].status, found.stock.patch) == ("no-slope", None)


@pytest.mark.parametrize("thresholds", [[], [800_000, 800_000], [800_000, 40_000]])
def test_rows_that_no_copy_confirmed_are_not_printed(calibrate, monkeypatch, thresholds):
    answers = iter(thresholds)

    def observe(*_):
        if not thresholds:
            raise HarnessUnavailable("It is not installed.")
        return Limits(next(answers), None, False, {})

    monkeypatch.setattr(rows_trial, "choose_build", lambda setup, _: setup)
    monkeypatch.setattr(rows_trial, "observe_limits", observe)
    found = calibrate(planted())
    assert (found.decision.kind, found.stock.patch) == ("untried-threshold", None)
    assert "thresholdRatio" not in found.report.read_text(encoding="utf-8")


def test_a_slow_plugin_comes_first_and_the_threshold_is_still_called_untried():
    slow = dshlab.Turn("a", 2, 4, 9, "warm", "stepped", 9_000, None, 0, 0)
    found = analyse_history([slow], context_costs=[cost_of(planted())]).calibration
    assert (found.decision.verdict, "untried" in found.notes[0]) == ("find the slow plugin", True)


@pytest.mark.harness
def test_the_harness_compacts_at_the_advised_threshold(calibrate):
    found = calibrate(planted())
    assert found.decision.kind == "set-threshold"
    assert "loses detail" in found.decision.text
    [row], tokens = yaml.safe_load(found.first_choice()), found.stock.threshold_tokens
    assert tokens == pytest.approx(1_000_000 * row["config"]["thresholdRatio"], abs=1)
    assert tokens == pytest.approx(true_threshold(STEEP), rel=0.1)
