"""What `calibrate` prints: at most 150 words, with commands that can be pasted."""

import json
from dataclasses import replace

import pytest
import yaml
from msgspec import structs

import dshlab
from calibration_inputs import compacting_turn, planted, traced
from calibration_proof import new_profile
from dshlab.studies.calibration.measuring import history as gathering
from dshlab.studies.calibration.measuring import rows_trial, sweep
from dshlab.studies.calibration.measuring.limits import Limits
from dshlab.studies.calibration.measuring.proof import Proof
from dshlab.studies.calibration.records import OWN_SESSION, SWEEP, Proposal, SweepRun
from planted_history import PlantedHistory
from planted_sweep import PlantedRig, PlantedSweep, changed

RECIPE = dshlab.Recipe(200, 3)
BY_NODES = PlantedSweep(seq_power=0, ms_at_present=8_000)
GAINING = replace(BY_NODES, warm_share=1)
ROWS = ({"id": "compaction-basic", "config": {"thresholdRatio": 0.05, "retainRatio": 0.01}},)


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """In a home with one session."""
    home = tmp_path / "my home"
    dshlab.generate(RECIPE, home / "sessions/p" / RECIPE.session_id / "session.v3.jsonl.zstd")
    monkeypatch.setenv("DSH_HOME", str(home))
    return new_profile(home, "sdk")


@pytest.fixture
def answer(cli, profile):
    def printed(*words):
        run = cli("calibrate", *words, "--out", "out")
        print(run.out)
        assert (run.status, len(run.out.split()) <= 150) == (0, True)
        assert "SESSION" not in run.out
        return run.out

    return printed


@pytest.fixture
def from_history(answer, monkeypatch):
    def printed(trace):
        monkeypatch.setattr(gathering, "trace", lambda *_: trace)
        return answer()

    return printed


@pytest.fixture
def measured(answer, profile, monkeypatch):
    """A planted sweep, with the longest instruction."""

    def printed(truth, *words, rows=ROWS, **change):
        (rig := PlantedRig(truth, 0)).calibrate()
        proof = Proof(None, None, None, profile, 5_000)
        proof._compact_first = True

        def record(log, folder, *_, **__):
            own = {"subject": OWN_SESSION, "session_id": RECIPE.session_id, "profile": "sdk"}
            with SWEEP.create(folder, structs.replace(rig.settings, **own)) as save:
                for row in rig.rows:
                    if isinstance(row, Proposal):
                        save(
                            proof._proposal(rows, row.threshold_tokens, row.shape, row.kept_tokens)
                        )
                    else:
                        save(changed(row, **change) if isinstance(row, SweepRun) else row)

        monkeypatch.setattr(sweep, "record_sweep", record)
        return answer("--measure", *words)

    return printed


@pytest.mark.parametrize("has_row", [False, True])
def test_a_threshold_from_history_names_the_file_and_its_rows(
    from_history, profile, monkeypatch, has_row
):
    def observe(setup, window_tokens):
        ratio = setup.patch[-1]["config"].get("thresholdRatio", 0.8)
        return Limits(round(ratio * window_tokens), 8_192, False, {})

    monkeypatch.setattr(rows_trial, "choose_build", lambda setup, _: setup)
    monkeypatch.setattr(rows_trial, "observe_limits", observe)
    file = profile / "cordis.patch.yml"
    file.write_text("- id: compaction-basic\n" if has_row else "[]\n", encoding="utf-8")
    verdict, instruction, rows, *_ = from_history(traced(planted())).split("\n\n")
    assert verdict.startswith("Set the threshold to")
    assert f"`{file}`" in instruction
    assert ("already have" in instruction, "on line 1" in instruction) == (has_row, not has_row)
    assert yaml.safe_load(rows)[0]["id"] == "compaction-basic"


@pytest.mark.parametrize(
    ("outcomes", "removed", "verdict"),
    [("failed", 0, "keeps failing"), ("done", 10, "frees nothing")],
)
def test_failed_or_futile_compactions_lead_to_the_stuck_session(
    from_history, outcomes, removed, verdict
):
    turns = [compacting_turn(1, "done", 900_000, "fine", tokens_removed=500_000)]
    turns += [
        compacting_turn(n, outcomes, 800_000, "full", tokens_removed=removed) for n in range(4)
    ]
    said = from_history(dshlab.Trace(turns))
    assert said.startswith(f"Fix compaction, which {verdict}.")
    assert "Run `dshlab scan full`. If that session is still stuck" in said
    assert ("--keep-turns" in said, "/compact`" in said) == (True, False)  # It would fail again.
    assert ("lower `retainRatio`" in said) == (outcomes == "done")


@pytest.mark.parametrize(("state", "command"), [("cold", "calibrate --measure"), ("warm", "blame")])
def test_a_command_names_the_slow_session_and_the_profile(from_history, state, command):
    turns = [
        dshlab.Turn("large", 2, 4, 9_000, "cold", "stepped", 100, None, 0, 9),
        dshlab.Turn("slow", 2, 4, 20, state, "stepped", 9_000, None, 0, 9),
    ]
    assert f"`dshlab {command} slow --profile sdk`" in from_history(dshlab.Trace(turns))


def test_a_log_outside_the_home_is_named_by_its_path_but_not_in_the_report(answer, tmp_path):
    dshlab.generate(RECIPE, tmp_path / "elsewhere.zstd")
    assert "elsewhere.zstd" in answer("elsewhere.zstd")
    assert "elsewhere" not in (tmp_path / "out/report.md").read_text(encoding="utf-8")


def test_the_guard_is_mentioned_only_if_the_profile_has_it(from_history, profile):
    turns = PlantedHistory(40, 200, surface_noise=0).draw_turns(0, warm_between=2)
    turns[0].compaction_outcomes, turns[0].compaction_total_ms = "done", 1_000  # So that it gains.
    assert "rescue" not in from_history(dshlab.Trace(turns))
    manifest = json.loads((profile / "package.json").read_bytes())
    manifest["dependencies"] = {"dsh-session-rescue": "0.2.0"}
    (profile / "package.json").write_text(json.dumps(manifest), encoding="utf-8")
    assert "warnSeq" in from_history(dshlab.Trace(turns))


@pytest.mark.parametrize(
    "truth",
    [
        replace(BY_NODES, compaction_ms=60_000),
        PlantedSweep(ms_at_present=40_000),
        PlantedSweep(node_power=0),
    ],
)
def test_a_slow_plugin_leads_to_blame_with_the_same_setup(measured, truth):
    left_out = tuple(f"plugin-{number}" for number in range(200))
    said = measured(truth, "--release", "0.1.5rc1", plugins_left_out=left_out)
    assert f"`dshlab blame {RECIPE.session_id} --profile sdk --release 0.1.5rc1`" in said
    assert "more" in said  # The plugins are in a note, or the report is said to have one.


def test_measured_rows_come_with_the_one_compact_that_their_test_needed(measured):
    said = measured(GAINING, instruments_off=("loading",))
    assert "restart DSH and run `/compact` once in this session." in said
    assert "thresholdRatio: 0.05" in said


def test_rows_too_long_for_the_answer_are_left_to_the_report(measured, tmp_path):
    policies = [{"model": f"m{number}", "thresholdRatio": 0.05} for number in range(20)]
    said = measured(GAINING, rows=({"id": "compaction-basic", "modelPolicies": policies},))
    assert ("from the report" in said, "m19" in said) == (True, False)
    assert "m19" in (tmp_path / "out/report.md").read_text(encoding="utf-8")


def test_the_fit_that_the_caption_cites_is_drawn(measured, tmp_path):
    measured(GAINING)
    assert "The fit grows" in (tmp_path / "out/report.md").read_text(encoding="utf-8")
    figure = (tmp_path / "out/figures/calibration-sweep-fit.svg").read_text(encoding="utf-8")
    assert ">fit<" in figure
