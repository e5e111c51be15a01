"""A results folder is held by one run, and only the lab's own files in it are replaced."""

import getpass
import platform
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest

from dshlab import LabError, Recipe, build_report, generate, read_results
from dshlab.records.folder import results_folder
from dshlab.records.machine import this_machine

RECORDS = Path(__file__).with_name("records-v1")


@pytest.fixture
def results(tmp_path):
    (tmp_path / "results").mkdir()
    shutil.copy(RECORDS / "replay.records.jsonl", tmp_path / "results")
    return tmp_path / "results"


def test_runs_started_in_the_same_second_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with results_folder(None, "bench") as first, results_folder(None, "bench") as second:
        assert first != second
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["report.md", "report.html", "replay.records.jsonl", "replay.pyperf.json"]
)
def test_a_users_file_is_refused_before_anything_is_measured(cli, tmp_path, name):
    log = generate(Recipe(500), tmp_path / "log.zstd").path
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("my notes")
    run = cli("replay", log, "--out", "out")
    assert run.status == 2
    assert name in run.err
    assert {p.name: p.read_text() for p in (tmp_path / "out").iterdir()} == {name: "my notes"}


@pytest.mark.parametrize(
    ("command", "name"),
    [("calibrate", "guard.json"), ("bench", "guard.json"), ("blame", "cold.cpuprofile")],
)
def test_a_users_file_of_a_kind_with_no_signature_is_refused(results, command, name):
    (results / name).write_text("mine")
    with pytest.raises(LabError, match=name), results_folder(results, command):
        pass


def test_a_report_is_titled_by_its_subject_and_replaces_one_of_any_release(results):
    def titles():
        report = build_report(results)
        html, markdown = (page.read_text("utf-8") for page in (report.html, report.markdown))
        found = re.findall(r"<(?:title|h1)>(.*)</", html) + re.findall(r"(?m)^# (.*)", markdown)
        return list(map(unescape, found))

    (results / "report.md").write_text("# dshlab report")
    (results / "report.html").write_text("<title>dshlab report</title>")
    assert titles() == ["The token meter's replay"] * 3
    shutil.copy(RECORDS / "poison.records.jsonl", results)
    assert titles() == ["DSH: replay and failing sessions"] * 3


def test_a_notebook_shows_verdicts_in_the_words_of_the_report(results):
    found = read_results(results)
    assert found.to_frame().verdict[0] == "falsified"
    assert "<td>No</td>" in found._repr_html_()


def test_a_report_is_not_written_through_a_link_and_may_fetch_nothing(results, tmp_path):
    (tmp_path / "mine").touch()
    (results / "report.html").symlink_to(tmp_path / "mine")
    build_report(results)
    assert (tmp_path / "mine").read_text() == ""
    policy = """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
    assert policy in (results / "report.html").read_text(encoding="utf-8")


def test_the_machine_is_recorded_without_host_or_user(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "private-host")
    monkeypatch.setattr(getpass, "getuser", lambda: "private-user")
    assert "private-" not in repr(this_machine())


def test_a_users_figure_is_kept(results):
    (results / "figures").mkdir()
    (results / "figures/replay-growth.svg").write_text("my drawing")
    with pytest.raises(LabError, match=r"replay-growth\.svg"):
        build_report(results)
    assert (results / "figures/replay-growth.svg").read_text() == "my drawing"


def test_a_new_report_replaces_ours_and_drops_its_old_figures(results):
    shutil.copy(RECORDS / "stall.records.jsonl", results)
    build_report(results)
    assert list(results.glob("figures/stall-*"))
    (results / "figures/mine.svg").write_text("my drawing")
    (results / "stall.records.jsonl").unlink()
    build_report(results)
    assert not list(results.glob("figures/stall-*"))
    assert (results / "figures/mine.svg").read_text() == "my drawing"


def test_a_second_run_is_refused_until_the_first_ends(results):
    words = [sys.executable, "-m", "dshlab", "report", results]
    with results_folder(results, "bench"):
        refused = subprocess.run(words, capture_output=True, text=True)
        assert not (results / "report.md").exists()
    assert (refused.returncode, "Another dshlab run" in refused.stderr) == (2, True)
    assert build_report(results).markdown.exists()
