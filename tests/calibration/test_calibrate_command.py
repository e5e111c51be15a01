"""`dshlab calibrate` from history, end to end."""

import pytest
import yaml

import dshlab
from dshlab.scanning.guard_settings import load_guard_settings
from dshlab.scanning.tracing import write_csv
from dshlab.studies.calibration.measuring.examples import record_history_examples
from dshlab.studies.calibration.measuring.planted_history import PlantedHistory
from dshlab.tables import FIELD_TURNS, PUBLISHED_TURNS


def ends(threshold):
    return tuple(threshold[key] for key in ("status", "seq", "low", "high"))


@pytest.fixture
def planted_csv(tmp_path):
    turns = PlantedHistory(40, 200, surface_noise=0).draw_turns(0, warm_between=2)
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
    assert (result["config"], result["recommendation"]) == (None, "no threshold needed so far")


def test_the_field_logs_agree_with_their_table(shared, tmp_path):
    from_logs = dshlab.calibrate_from_history(shared / "field-logs", tmp_path)
    assert from_logs == dshlab.calibrate_from_history(FIELD_TURNS, tmp_path)


def test_the_report_leads_with_a_config_that_parses_and_can_be_rebuilt(cli, planted_csv, tmp_path):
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
    assert text.index(block) < text.index("-fit.svg") < text.index("-trade-off.svg")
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
    assert "warnSeq" in cli("calibrate", planted_csv, "--out", "out").out
    run = cli("calibrate", planted_csv, "--out", "out", "--format", "v4")
    assert (run.status, "refused" in run.out, "warnSeq" in run.out) == (0, True, False)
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


def test_the_examples_share_one_report_with_their_credits(tmp_path):
    record_history_examples(tmp_path)
    report = dshlab.build_report(tmp_path)
    assert [answer.code is not None for answer in report.answers][:3] == [False, False, True]
    text = report.html.read_text(encoding="utf-8")
    assert "bzn0488/my-dsh" in text
    assert "1622352030/dsh-session-rescue" in text
