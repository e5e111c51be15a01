"""A file that an editor or a shell has saved gives the same result, or a message that says why."""

import json

import pytest

import dshlab
from doc_examples import ROOT
from dshlab.cli.growth import _config
from dshlab.harness import Setup
from dshlab.harness.profiles import bundles_of
from repair_sessions import Session
from test_recording_answers import Journal

SETTINGS = {"until_ms": None, "dshlab_recording": 1}


@pytest.fixture
def journal_file(tmp_path):
    journal = Journal(tmp_path / "recording")
    journal.turn(1000, 7100, 7500)
    journal.listens("slow", 1000, 7000)
    journal.busy(1000, 7000, "slow")
    journal.write(10_000)
    (journal.folder / "recording.json").write_text(json.dumps(SETTINGS, indent=2), "utf-8-sig")
    return journal.folder / "journal/1-1.jsonl"


def test_a_recording_that_an_editor_has_saved_gives_its_answer(cli, journal_file):
    journal_file.write_text(journal_file.read_text() + "\n\n{half", "utf-8-sig", newline="\r\n")
    run = cli("blame", "recording", "--json")
    assert (run.json["culprit"], run.err) == ("slow", "")


def test_a_journal_in_utf_16_is_not_called_clear(cli, journal_file):
    journal_file.write_text(journal_file.read_text(), "utf-16")
    run = cli("blame", "recording")
    assert (run.status, "not JSON in UTF-8" in run.err) == (2, True)


@pytest.mark.parametrize("value", ["NaN", "null", '"n/a"'])
def test_a_journal_that_was_edited_is_named(cli, journal_file, value):
    journal_file.write_text(journal_file.read_text().replace("1000000000000.0", value))
    run = cli("blame", "recording")
    assert (run.status, "journal" in run.err) == (2, True)


def test_a_config_in_json_is_read_as_json(tmp_path):
    file, config = tmp_path / "config.json", {"label": "\U0001f642"}
    file.write_text(json.dumps(config), "utf-8-sig")
    assert _config(str(file)) == config
    file.write_text('{"label": "字"}', "gbk")
    with pytest.raises(dshlab.LabError, match="UTF-8"):
        _config(str(file))


def test_a_profiles_manifest_is_read_as_node_reads_it_or_its_loss_is_noted(tmp_path):
    log = Session(4).write(tmp_path / "log.zstd")
    manifest = '{"description": "字", "dsh": {"profile": {"bundles": ["a"]}}}'
    (tmp_path / "package.json").write_text(manifest, "gbk")
    assert bundles_of(tmp_path) == ["a"]
    (tmp_path / "package.json").write_text(manifest, "utf-16")
    with pytest.raises(dshlab.LabError, match="UTF-8"):
        bundles_of(tmp_path)
    [note] = dshlab.share(log, tmp_path / "b.zip", setup=Setup(profile=tmp_path)).notes
    assert "package.json" in note


def test_the_twin_of_a_log_in_another_encoding_keeps_its_messages(tmp_path):
    log = Session(4).whole_turn("会话").write(tmp_path / "log.jsonl")
    nodes = dshlab.measure_log(log).node_count
    log.write_text(log.read_text("utf-8"), "gbk", newline="\n")
    assert dshlab.measure_log(dshlab.share(log, tmp_path / "b.zip").path).node_count == nodes


def test_records_whose_keys_were_reordered_still_give_a_report(cli, tmp_path):
    name = "poison.records.jsonl"
    heading, _, rows = (ROOT / "results/reference" / name).read_text("utf-8").partition("\n")
    reordered = {"comment": "x" * 2000} | json.loads(heading)
    (tmp_path / name).write_text(f"{json.dumps(reordered)}\n{rows}", "utf-8")
    assert cli("report", tmp_path).status == 0
