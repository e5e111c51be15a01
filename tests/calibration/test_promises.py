"""What docs/calibrate.md promises of a proof, a run and a size, one condition at a time."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import structs

import dshlab
from calibration_proof import new_profile
from dshlab.engine.process import Run
from dshlab.engine.scheduler import Scheduler
from dshlab.recorder.trace import ProcessTrace, Wait
from dshlab.studies.calibration.analysis.decision import misses_budget
from dshlab.studies.calibration.analysis.from_sweep import analyse_sweep
from dshlab.studies.calibration.analysis.guard_config import guard_advice
from dshlab.studies.calibration.analysis.history_threshold import HistoryModel
from dshlab.studies.calibration.analysis.stock import last_proof, proof_holds
from dshlab.studies.calibration.analysis.threshold import Durations
from dshlab.studies.calibration.measuring import runner
from dshlab.studies.calibration.measuring.proof import Proof
from dshlab.studies.calibration.measuring.search import RunFailed
from dshlab.studies.calibration.records import Proposal, SweepNote, SweepRun
from planted_sweep import PlantedRig, PlantedSweep, changed

GAINING = PlantedSweep(seq_power=0, ms_at_present=8_000, warm_share=1, noise=0.01)


@pytest.fixture(scope="module")
def rig():
    rig = PlantedRig(GAINING, 0)
    assert rig.calibrate().decision.kind == "set-threshold"
    return rig


def with_runs_changed(rig, phase=None, **change):
    rows = [
        changed(row, **change) if isinstance(row, SweepRun) and phase in (None, row.phase) else row
        for row in rig.rows
    ]
    return analyse_sweep(rig.settings, rows).calibration


@pytest.mark.parametrize(
    ("turns", "change"),
    [
        ([1], {"ms": 5_001}),
        ([0, 1], {"compactions": 0}),
        ([3], {"compaction_ms": 1}),
        ([3], {"context_tokens": 100}),
        ([3], {"context_tokens": 10**6}),
    ],
)
def test_each_turn_of_a_proof_must_do_its_part(rig, turns, change):
    proposal, proof = last_proof(rig.rows)
    spoilt = [changed(run, **change) if n in turns else run for n, run in enumerate(proof)]
    assert [proof_holds(proposal, runs, 5_000) for runs in (proof, spoilt)] == [True, False]


def test_a_proof_takes_four_turns(rig):
    proposal, proof = last_proof(rig.rows)
    assert not proof_holds(proposal, proof[1:], 5_000)


@pytest.mark.parametrize(("room_tokens", "tokens_a_turn"), [(5_999, 100), (9_000, 9_001)])
def test_rows_that_leave_too_little_room_are_a_second_choice(rig, room_tokens, tokens_a_turn):
    rows = [
        structs.replace(row, kept_tokens=row.shape.surface_tokens - room_tokens)
        if isinstance(row, Proposal)
        else row
        for row in rig.rows
    ]
    outlook = rig.settings.outlook
    pace = structs.replace(outlook.pace, surface_tokens_a_turn=tokens_a_turn)
    settings = structs.replace(rig.settings, outlook=structs.replace(outlook, pace=pace))
    found = analyse_sweep(settings, rows).calibration
    assert (found.decision.kind, found.first_choice()) == ("too-little-context", None)
    assert found.second_choice()[1] == found.stock.paste


def test_a_size_that_fresh_runs_did_not_confirm_is_not_calibrated(rig):
    assert with_runs_changed(rig, "confirm", ms=5_001).warn.status == "bracket"


def test_a_session_is_not_called_healthy_without_one_of_its_plugins():
    (rig := PlantedRig(PlantedSweep(ms_at_present=100), 0)).calibrate()
    assert with_runs_changed(rig, plugins_left_out=("x",)).decision.kind == "unknown"


def test_what_this_dsh_gave_no_way_to_measure_is_said(rig):
    off = {"instruments_off": ("loading",)}
    assert with_runs_changed(rig, **off).notes[0].endswith("on your DSH: loading.")
    (healthy := PlantedRig(PlantedSweep(ms_at_present=100), 0)).calibrate()
    decision = with_runs_changed(healthy, **off).decision
    assert (decision.kind, decision.text.endswith("on your DSH: loading.")) == ("unknown", True)


def test_a_turn_that_takes_nearly_the_whole_budget_is_not_healthy(rig):
    runs = [changed(rig.runs[0], outcome="completed", ms=ms) for ms in (4_400, 4_600)]
    assert [misses_budget([run], 5_000) for run in runs] == [False, True]


def test_the_slow_session_is_run_again_after_the_compacted_one(rig):
    phases = [run.phase for run in rig.runs]
    assert "planned" in phases[phases.index("after") :]
    assert phases.count("planned") >= 2


def test_scattered_runs_lower_the_size():
    def usual_low(noise):
        rigs = (PlantedRig(replace(GAINING, noise=noise), seed) for seed in range(9))
        return np.median([rig.calibrate().warn.low for rig in rigs])

    safe_in_noise = replace(GAINING, noise=0.25).largest_seq(dshlab.Budgets())
    assert usual_low(0.25) <= safe_in_noise < usual_low(0.01)


def test_the_guard_is_switched_off_where_compaction_does_not_help(rig):
    found = analyse_sweep(rig.settings, rig.rows).calibration
    config = guard_advice(found.warn, found.danger, 9, on_web=False, helps=False, gains=True)
    assert ("enabled: false" in config.yaml, config.advised) == (True, False)


def run_that_ends(monkeypatch, tmp_path, *turns):
    result = Run(trace=ProcessTrace(waits=[Wait(kind="open", ms=1), *turns]))
    monkeypatch.setattr(runner, "play", lambda *_: result)
    saved, variant = [], SimpleNamespace(shape=PlantedRig.present.shape, write=lambda path: None)
    rig = runner.Runner(dshlab.Setup(), tmp_path, Scheduler("test"), 1, saved.append)
    rig.cold_turn(variant, "warn", "present", 1)
    return saved


@pytest.mark.parametrize("turns", [(), (Wait(kind="cold", ms=9_000, outcome="crashed"),)])
def test_a_process_that_reached_no_step_is_no_slow_size(monkeypatch, tmp_path, turns):
    with pytest.raises(RunFailed):
        run_that_ends(monkeypatch, tmp_path, *turns)


def test_a_turn_that_fails_after_its_first_step_is_noted(monkeypatch, tmp_path):
    saved = run_that_ends(
        monkeypatch, tmp_path, Wait(kind="cold", ms=9, outcome="error", prestep_ms=5)
    )
    assert any(isinstance(row, SweepNote) and "failed" in row.text for row in saved)


@pytest.mark.parametrize(("finished", "is_short"), [(19, True), (20, False)])
def test_a_fit_needs_twenty_finished_turns(finished, is_short):
    numbers = np.arange(40)
    turns = Durations(1_000.0 + numbers, 100.0 + numbers, numbers < finished, numbers)
    assert bool(HistoryModel(turns).shortage) == is_short


@pytest.mark.parametrize("growth", [0.5, 21])
def test_growth_has_bounds(tmp_path, growth):
    with pytest.raises(dshlab.LabError, match="must be from 1 to 20"):
        dshlab.calibrate_by_measuring(tmp_path / "none", tmp_path, growth=growth)


def test_a_threshold_that_was_too_slow_is_not_tried_again():
    class SlowAfterCompacting(PlantedRig):
        def drawn(self, size, level, phase, timeout_s):
            run = super().drawn(size, level, phase, timeout_s)
            return changed(run, ms=6_000) if phase == "proof" else run

    (rig := SlowAfterCompacting(GAINING, 0)).calibrate()
    first, second, third = (row.threshold_tokens for row in rig.rows if isinstance(row, Proposal))
    assert first > second > third


def test_records_name_the_patch_file_without_the_homes_path(tmp_path):
    proof = Proof(None, None, None, new_profile(tmp_path, "sdk"), 5_000)
    proposal = proof._proposal(({"id": "compaction-basic"},), 9, PlantedRig.present.shape, 1)
    assert proposal.patch_file == "profiles/sdk/cordis.patch.yml"
    assert tmp_path.name not in repr(proposal)
