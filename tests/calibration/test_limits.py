"""The harness is asked where it compacts, and rows never make that later or cut the summary."""

from dataclasses import replace

import pytest

import dshlab
from calibration_proof import session
from dshlab.engine.failure import Failure
from dshlab.studies.calibration.measuring.engine import ROW_ID, Engine
from dshlab.studies.calibration.measuring.limits import Limits, observe_limits
from dshlab.studies.calibration.measuring.proof import earlier_rows
from dshlab.studies.calibration.measuring.search import RunFailed
from dshlab.studies.calibration.records import NOT_EARLIER, SWEEP

WINDOW = 128_000
ENGINE = Engine(4, WINDOW, 32_000)
NOW = Limits(30_464, 65_536, False, {})
ROWS = ENGINE.rows({}, 20_000, 2_000)


def observed(*rows, request=None, **setup):
    patch = (*ENGINE.model_rows(), *rows)
    return observe_limits(dshlab.Setup(patch=patch, **setup), WINDOW, request)


@pytest.mark.harness
@pytest.mark.parametrize(
    ("release", "web", "threshold", "summary"),
    [
        ("0.1.2rc1", True, 102_400, 8_192),
        ("0.1.5rc1", False, 102_400, 8_192),
        ("0.2.1rc2", True, 30_464, 65_536),
    ],
)
def test_rows_lower_the_threshold_and_keep_the_summarys_limit(release, web, threshold, summary):
    now, then = (observed(*rows, release=release, web=web) for rows in ((), ROWS))
    assert (now.threshold_tokens, now.summary_tokens) == (threshold, summary)
    assert (then.threshold_tokens, then.summary_tokens) == (19_968, summary)


@pytest.mark.harness
def test_the_threshold_is_that_of_the_sessions_own_model_and_reply():
    route = {"provider": "deepseek-official", "model": "other"}
    policies = [{**route, "headroomTokens": 9_000}]
    row = {"id": ROW_ID, "config": {"modelPolicies": policies}}
    seen = observed(row, request={**route, "maxTokens": 50_000})
    assert (seen.threshold_tokens, seen.summary_tokens) == (WINDOW - 50_000 - 9_000, 9_000)


@pytest.mark.harness
@pytest.mark.parametrize("config", [{"auto": False}, {"headroomTokens": 100_000}])
def test_a_harness_that_never_compacts_has_no_threshold(config):
    assert observed({"id": ROW_ID, "config": config}).threshold_tokens is None


@pytest.mark.harness
def test_a_128k_model_is_measured_up_to_the_threshold_that_it_has(tmp_path):
    log = tmp_path / "session.v4.jsonl"
    lines = dshlab.LogReader(session(tmp_path, 4, 400, 40))
    text = b"\n".join([lines.header_line.strip(), *lines.lines(), b""])
    log.write_bytes(text.replace(b'"contextWindow":1000000', b'"contextWindow":128000'))
    dshlab.calibrate_by_measuring(log, tmp_path / "out")
    outlook = SWEEP.require(tmp_path / "out").settings.outlook
    assert outlook.planned.context_tokens < outlook.stock_limit_tokens == 30_464


@pytest.mark.parametrize(
    "change",
    [
        {"threshold_tokens": 30_464},
        {"threshold_tokens": 84_000},
        {"threshold_tokens": None},
        {"threshold_tokens": 20_000, "summary_tokens": 12_000},
    ],
)
def test_rows_that_are_no_earlier_or_cut_the_summary_are_withheld(change):
    with pytest.raises(RunFailed, match=NOT_EARLIER):
        earlier_rows(ROWS, NOW, lambda rows: replace(NOW, **change))


def test_rows_that_could_not_be_checked_are_withheld():
    with pytest.raises(RunFailed, match="did not start"):
        earlier_rows(ROWS, NOW, lambda rows: Failure("not-started", OSError()))


def test_a_summarys_limit_that_the_row_would_lose_is_written_into_it():
    def observe(rows):
        return Limits(19_968, rows[0]["config"].get("maxTokens", 65_536), True, {})

    assert earlier_rows(ROWS, NOW, observe) == (ROWS, 19_968)
    [row], _ = earlier_rows(ROWS, replace(NOW, summary_tokens=4_000), observe)
    assert row["config"]["maxTokens"] == 4_000


def test_no_models_ratio_is_raised_and_other_settings_stay():
    own = {
        "thresholdRatio": 0.3,
        "headroomTokens": 70_000,
        "compactionRetries": {"__jsExpr": "1 + 1"},
        "modelPolicies": [{"model": "a", "thresholdRatio": 0.01}, {"model": "b", "maxTokens": 7}],
    }
    [row] = ENGINE.rows(own, WINDOW // 2, 9_600)
    assert row["config"] == {
        "thresholdRatio": 0.3,
        "retainRatio": 0.1,
        "headroomTokens": 70_000,
        "modelPolicies": [
            {"model": "a", "thresholdRatio": 0.01, "retainRatio": 0.005},
            {"model": "b", "maxTokens": 7, "thresholdRatio": 0.3, "retainRatio": 0.1},
        ],
    }
