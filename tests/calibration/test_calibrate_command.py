"""`dshlab calibrate` from history, end to end."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

import dshlab
from calibration_inputs import compacting_turn
from calibration_proof import new_profile
from dshlab import LabError, Recipe, generate
from dshlab.diagnosis.guard_settings import load_guard_settings
from dshlab.diagnosis.tracing.table import write_csv
from dshlab.studies.calibration.analysis import from_history
from dshlab.studies.calibration.analysis.context_cost import fit_models
from dshlab.studies.calibration.analysis.from_history import analyse_history
from dshlab.studies.calibration.measuring.examples import field_steps, record_example
from dshlab.tables import FIELD_TURNS, PUBLISHED_TURNS
from planted_history import PlantedHistory


def ends(threshold):
    return tuple(threshold[key] for key in ("status", "seq", "low", "high"))


@pytest.fixture
def planted_csv(tmp_path):
    turns = PlantedHistory(40, 200, surface_noise=0).draw_turns(0, warm_between=2)
    turns[0].compaction_outcomes, turns[0].compaction_total_ms = "done", 1_000  # So that it gains.
    with (tmp_path / "turns.csv").open("w", encoding="utf-8", newline="") as file:
        write_csv(turns, file)
    return tmp_path / "turns.csv"


def test_the_published_table_gives_only_brackets(cli):
    result = cli("calibrate", PUBLISHED_TURNS, "--json").json
    assert ends(result["warn"]) == ("bracket", None, None, 45_585)
    assert ends(result["danger"]) == ("bracket", None, 45_585, 93_333)
    assert result["config"] is None


def test_the_field_turns_give_no_danger_threshold(cli):
    result = cli("calibrate", FIELD_TURNS, "--json").json
    assert ends(result["danger"]) == ("bracket", None, 87_388, None)
    assert (result["config"], result["recommendation"]) == (None, "do nothing")


def test_the_field_logs_agree_with_their_table(shared, tmp_path):
    from_logs = dshlab.calibrate_from_history(shared / "field-logs", tmp_path)
    assert from_logs.context_costs == [fit.result for fit in fit_models(field_steps())]
    assert "no clear reason to compact earlier" in from_logs.notes[-1]
    from_table = dshlab.calibrate_from_history(FIELD_TURNS, tmp_path)
    log = re.search(r"--measure (.*) --profile", from_logs.decision.action)[1]
    by_id = from_logs.reworded(log, from_logs.session_id)  # A table does not say where a log is.
    assert replace(by_id, context_costs=[], notes=by_id.notes[:-1]) == from_table


def test_the_report_has_a_config_that_parses_and_can_be_rebuilt(cli, planted_csv, tmp_path):
    result = cli("calibrate", planted_csv, "--out", "out", "--json").json
    warn, danger, block = result["warn"], result["danger"], result["config"]["yaml"]
    assert warn["low"] < 30_000 < warn["high"] < danger["low"] < 120_000 < danger["high"]
    [row] = yaml.safe_load(block)
    assert row["id"] == "session-rescue"
    assert (row["config"]["warnSeq"], row["config"]["dangerSeq"]) == (warn["low"], danger["low"])
    assert row["config"]["minGrowthSeq"] == result["policies"]["min_growth_seq"]
    assert load_guard_settings(tmp_path / "out").warn_seq == warn["low"]

    page = tmp_path / "out/report.md"
    text = page.read_text(encoding="utf-8")
    assert text.index("-fit.svg") < text.index(block) < text.index("-trade-off.svg")
    page.unlink()
    assert cli("report", "out").status == 0
    assert page.read_text(encoding="utf-8") == text


def test_budgets_and_quantile_move_the_threshold(cli, planted_csv):
    def warn_seq(*options):
        return cli("calibrate", planted_csv, "--json", *options).json["warn"]["seq"]

    default = warn_seq()
    assert warn_seq("--warn-ms", 10_000) == pytest.approx(2 * default, rel=0.1)
    assert warn_seq("--quantile", 0.5) > 2 * default


def test_a_later_refusal_withdraws_the_saved_sizes(cli, planted_csv, tmp_path):
    cli("calibrate", planted_csv, "--out", "out")
    assert load_guard_settings(tmp_path / "out").warn_seq
    assert cli("calibrate", planted_csv, "--out", "out", "--format", "v4").status == 0
    with pytest.raises(dshlab.LabError, match="gave no threshold"):
        load_guard_settings(tmp_path / "out")


def test_the_default_is_the_dsh_home_and_no_cold_turn_is_a_refusal(cli, tmp_path, monkeypatch):
    dshlab.generate(dshlab.Recipe(9_000, restarts=0), tmp_path / "home/a/session.jsonl.zstd")
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    run = cli("calibrate", "--json")
    assert (run.status, ends(run.json["warn"])) == (0, ("refused", None, None, None))
    assert "--measure" in run.json["warn"]["reason"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--quantile", "90"], "quantile (90)"),
        (["--quantile", "nan"], "quantile (nan)"),
        (["--warn-ms", "9", "--danger-ms", "8"], "no more than the danger"),
        (["--warn-ms", "0"], "not a positive"),
        (["--profile", "web"], "need --measure"),
        (["missing.csv"], "missing.csv cannot be read"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(cli, tmp_path, options, cause):
    run = cli("calibrate", FIELD_TURNS, *options)
    assert (run.status, cause in run.err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_the_quick_example_is_one_chapter_with_its_credit(tmp_path):
    record_example(tmp_path, True, dshlab.Trace([]))
    assert len(dshlab.read_results(tmp_path).chapters) == 1
    assert "bzn0488/my-dsh" in dshlab.build_report(tmp_path).html.read_text(encoding="utf-8")
    assert not (tmp_path / "guard.json").exists()


def test_the_history_is_analysed_once(monkeypatch, tmp_path):
    calls, build = [], from_history.build_history
    monkeypatch.setattr(from_history, "build_history", lambda t: calls.append(1) or build(t))
    dshlab.calibrate_from_history(FIELD_TURNS, tmp_path)
    assert len(calls) == 1


def test_no_paths_are_not_the_home(tmp_path):
    with pytest.raises(dshlab.LabError):
        dshlab.calibrate_from_history([], tmp_path)


@pytest.mark.parametrize(
    ("turns", "kind", "words"),
    [
        (
            [(1, "done failed", 9), (2, "failed", 9), (1, "failed", 9, "b")],
            "unknown",
            "1 of 4 times",
        ),
        ([(1, "failed", 700), (2, "failed failed", 800)], "fix-compaction", "3 times in a row"),
        ([(1, "done", 500), (2, "failed " * 3, 800)], "fix-compaction", "starts by 500 tokens"),
    ],
)
def test_failures_count_as_a_run_only_within_one_session(turns, kind, words):
    found = analyse_history([compacting_turn(*each) for each in turns]).calibration
    assert (found.decision.kind, words in found.recommendation()[1]) == (kind, True)
    assert found.compaction_history.mean_ms == 20_000


@pytest.mark.parametrize(("tokens", "is_early"), [(130_000, True), (900_000, False)])
def test_an_overflow_before_the_threshold_means_that_the_window_is_too_high(tokens, is_early):
    found = analyse_history([compacting_turn(1, "", 9, overflow_tokens=tokens)]).calibration
    assert (found.decision.kind == "lower-window") == is_early
    assert ("is above 0.1, lower it" in found.decision.action) == is_early
    assert ("not tried on a copy" in found.decision.action) == is_early
    assert ("`retainRatio`" in found.decision.action) == is_early
    assert "stock threshold" not in found.decision.text  # No harness ran, so it is not known.
    assert found.stock.patch is None
    assert "overflowed in 1 turn" in found.decision.text


def test_with_little_history_it_says_what_was_seen_in_two_sentences(cli):
    advice = cli("calibrate", FIELD_TURNS, "--json").json["decision"]["text"]
    turns, compactions = advice.split(". ")
    assert "102 turns in 17 sessions; 12 came just after a restart" in turns
    assert compactions == "Compaction succeeded 1 of 2 times and took 38.4 s on average."


def test_the_guard_is_not_offered_for_sessions_of_the_web_app():
    turns = PlantedHistory(40, 200, surface_noise=0).draw_turns(0, warm_between=2)
    assert analyse_history(turns).calibration.config
    for turn in turns:
        turn.agent_preset = "standard"
    assert analyse_history(turns).calibration.config is None


def test_a_table_of_0_1_0_still_reads(tmp_path):
    lines = FIELD_TURNS.read_text(encoding="utf-8").splitlines()
    older = "\n".join(",".join(line.split(",")[:15]) for line in lines)
    (tmp_path / "old.csv").write_text(older, encoding="utf-8")
    old, new = (
        dshlab.calibrate_from_history(t, tmp_path) for t in (tmp_path / "old.csv", FIELD_TURNS)
    )
    assert (old.warn, old.decision.kind) == (new.warn, new.decision.kind)
    assert "No compaction was tried" not in old.decision.text


def test_a_stall_in_another_format_is_not_called_healthy(tmp_path):
    found = dshlab.calibrate_from_history(dshlab.example_home(tmp_path / "home"), tmp_path / "out")
    assert (found.format, found.decision.verdict) == (4, "measure a slow session")


@pytest.mark.parametrize(("prestep_ms", "kind"), [(40_100, "do-nothing"), (56_000, "unknown")])
def test_a_compaction_does_not_hide_the_rest_of_its_turns_wait(prestep_ms, kind):
    turns = [
        dshlab.Turn("a", 1, 4, 10, "cold", "stepped", 100, None, 0, 9),
        dshlab.Turn("a", 2, 4, 20, "cold", "stepped", prestep_ms, None, 40_000, 9),
    ]
    assert analyse_history(turns).calibration.decision.kind == kind


def test_measuring_after_a_path_takes_that_session_and_not_the_homes(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(dshlab.example_home(tmp_path / "home")))
    given, measured = dshlab.generate(dshlab.Recipe(300, 4), tmp_path / "given.zstd").path, []

    def measure(log, *_, **__):
        measured.append(log)
        raise dshlab.LabError("enough")

    monkeypatch.setattr("dshlab.cli.calibrate.calibrate_by_measuring", measure)
    cli("calibrate", given, FIELD_TURNS, "--measure")
    assert measured == [given]


@pytest.mark.parametrize(
    ("words", "has_profile"),
    [
        (["--measure"], True),
        (["--measure", "synthetic-v3"], True),
        (["home", "--measure"], False),
        (["--measure", "home/sessions/p/synthetic-v3-200-0"], False),
    ],
)
def test_only_a_session_found_in_the_home_gets_its_plugins(
    cli, tmp_path, monkeypatch, words, has_profile
):
    recipe, setups = Recipe(200, 3), []
    generate(recipe, tmp_path / "home/sessions/p" / recipe.session_id / "session.v3.jsonl.zstd")
    profile = new_profile(tmp_path / "home", "sdk")
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))

    def measure(*_, setup, **__):
        setups.append(setup)
        raise LabError("Enough.")

    monkeypatch.setattr("dshlab.cli.calibrate.calibrate_by_measuring", measure)
    assert "Enough." in cli("calibrate", *words).err
    assert [setup.profile for setup in setups] == [profile if has_profile else None]


def test_a_history_with_nothing_to_fit_or_draw_loads_neither_library(tmp_path):
    log = generate(Recipe(300, restarts=0), tmp_path / "log.zstd").path
    words = [sys.executable, "-X", "importtime", "-m", "dshlab", "calibrate", log]
    run = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"scipy.special._ufuncs", "matplotlib"}
