"""The search and its verdicts, on a model of the harness with a known crossing."""

import numpy as np
import pytest

from dshlab.studies.calibration.analysis.from_sweep import analyse_sweep
from dshlab.studies.calibration.analysis.sweep_threshold import sweep_threshold
from dshlab.studies.calibration.measuring.search import DEFAULT_TIME_LIMIT_S, RunFailed
from dshlab.studies.calibration.records import DEFAULT_BUDGETS, SWEEP, SweepRun, SweepSettings
from dshlab.studies.reporting import build_report
from planted_sweep import PlantedRig, PlantedSweep

SETTINGS = SweepSettings(
    DEFAULT_BUDGETS, "it", "<b>id</b>", 0, 10**6, [2_000, 4_000], "0.1.2rc1", ["<i>.mjs"], None, 280
)


def calibrated(rig, **options):
    return analyse_sweep(SETTINGS, rig.sweep(**options)).calibration


def test_sweeps_cover_the_crossing_and_emit_a_useful_size_in_time():
    covered = []
    for seed in range(150):
        rig = PlantedRig(PlantedSweep(), seed)
        runs = [row for row in rig.sweep() if isinstance(row, SweepRun)]
        warn, _ = sweep_threshold(runs, "warn", 5_000, 0.9)
        covered.append(warn.low <= rig.crossing_seq(5_000, 0.9) <= warn.high)
        assert 2_000 < rig.typical_ms(warn.low) < 5_000
        assert rig.now_s <= DEFAULT_TIME_LIMIT_S
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(
    ("truth", "status", "effect", "advice"),
    [
        (PlantedSweep(), "calibrated", "helps", "compact at"),
        (PlantedSweep(exponent=1, fixed_ms=2_000), "calibrated", "helps", "compact at"),
        (PlantedSweep(left_by_compaction=1), "calibrated", "does not help", "will not cure"),
        (PlantedSweep(cliff=True, ms_at_reference=1e5), "bracket", "helps", "no threshold"),
        (PlantedSweep(fixed_ms=1e9), "bracket", "unknown", "no threshold"),
        (PlantedSweep(ms_at_reference=0), "bracket", "unknown", "no threshold needed"),
    ],
)
def test_each_kind_of_cost_gets_its_own_answer(truth, status, effect, advice, tmp_path):
    rig = PlantedRig(truth, 0)
    rows = rig.sweep()
    result = analyse_sweep(SETTINGS, rows).calibration
    assert (result.warn.status, result.compaction.verdict) == (status, effect)
    assert advice in result.recommendation()[0]
    assert rig.now_s <= DEFAULT_TIME_LIMIT_S
    with SWEEP.create(tmp_path, SETTINGS) as save:
        for row in rows:
            save(row)
    page = build_report(tmp_path).html.read_text(encoding="utf-8")
    assert advice in page
    assert "&lt;b&gt;id" in page
    assert "<i>" not in page


def test_a_cliff_is_bracketed_closely():
    warn = calibrated(PlantedRig(PlantedSweep(cliff=True, ms_at_reference=1e9), 0)).warn
    assert 40_000 < warn.low < 45_000 <= warn.high < 50_000


class SlowerWhenConfirming(PlantedRig):
    def __init__(self, factor):
        super().__init__(PlantedSweep(noise=0.02), 0)
        self.factor, self.now = factor, 1

    def typical_ms(self, seq, compacted=False):
        return self.now * super().typical_ms(seq, compacted)

    def cold_turn(self, level, phase, *more):
        self.now = self.factor if phase == "confirm" else 1
        return super().cold_turn(level, phase, *more)


def test_a_size_that_fails_its_fresh_runs_is_lowered_or_withheld():
    steady, slower, broken = (calibrated(SlowerWhenConfirming(f)) for f in (1, 1.3, 50))
    assert slower.warn.seq == steady.warn.seq
    assert slower.config.warn_seq < 0.9 * steady.config.warn_seq
    assert broken.warn.status == "bracket"
    assert "Fresh runs" in broken.warn.reason


@pytest.mark.parametrize("limit_s", [10, 45, 100])
def test_a_short_time_limit_is_kept_and_reported(limit_s):
    rig = PlantedRig(PlantedSweep(), 0)
    result = calibrated(rig, time_limit_s=limit_s)
    assert rig.now_s <= limit_s + 1e-6
    assert result.danger.status != "calibrated"
    assert any("time limit" in note for note in result.notes)


def test_a_failed_compaction_costs_only_its_own_verdict():
    class NoCompaction(PlantedRig):
        def compact(self, seq, limit_s):
            raise RunFailed("it broke")

    result = calibrated(NoCompaction(PlantedSweep(), 0))
    assert (result.danger.status, result.compaction.verdict) == ("calibrated", "unknown")
    assert "The trial of compaction stopped: it broke." in result.notes
