"""The whole lab: from an installed wheel, with no harness, and from stored records."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from browser import assert_fits_the_screen, opened
from dshlab import build_report, compare, read_results
from dshlab.studies.results import STUDIES
from handmade import Handmade

ROOT = Path(__file__).parents[1]
PROMPT, FOLDER = "my-private-prompt", "my-private-folder"
HOSTILE_ID = "<script>alert(1)</script>|$x$"


def private_logs(folder):
    session = Handmade(id=HOSTILE_ID, cwd=f"/home/{FOLDER}").whole_turn(PROMPT).whole_turn(PROMPT)
    for _ in range(3):
        session.add("session/end-seed")
        session.whole_turn(PROMPT, prestep_ms=900)
    session.write(folder / f"sessions/--home-{FOLDER}--/good/session.jsonl.zstd")
    session.rows.pop(2)
    session.write(folder / f"sessions/--home-{FOLDER}--/broken/session.jsonl.zstd")
    return folder


@pytest.mark.harness
def test_an_installed_wheel_runs_the_quick_bench_and_leaks_nothing(tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, ROOT]
    subprocess.run(pip, check=True)
    assert (site / "dshlab/py.typed").exists()
    # Without `site`, Python does not see the editable checkout.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    words = ["bench", "--quick", "--logs", private_logs(tmp_path / "home"), "--json"]
    run = subprocess.run(
        [sys.executable, "-S", "-m", "dshlab", *words],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert "replay" in result["answers"][0]["question"]
    assert "your v0 logs" in result["answers"][1]["question"]

    report = tmp_path / result["report"]
    for file in filter(Path.is_file, report.parent.rglob("*")):
        text = file.read_text(encoding="utf-8")
        for private in (PROMPT, FOLDER, str(tmp_path), str(ROOT), "dshlab-harness"):
            assert private not in text, file
    with opened(report) as (page, _, dialogs):
        assert HOSTILE_ID in page.inner_text("body")
        assert not dialogs


def test_without_a_harness_the_rest_is_written_and_the_gap_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DSHLAB_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    run = cli("bench", "--quick", "--out", "out", "--json")
    assert run.status == 0
    assert run.json["answers"][0]["verdict"] in ("supported", "falsified", "inconclusive")
    assert "could not be installed" in (tmp_path / "out/report.md").read_text(encoding="utf-8")


def test_the_reference_report_is_what_its_records_give(tmp_path):
    reference = ROOT / "results/reference"
    for records in reference.glob("*.records.jsonl"):
        shutil.copy(records, tmp_path)
    rebuilt = build_report(tmp_path).markdown.read_text(encoding="utf-8")
    verdicts = [line for line in rebuilt.splitlines() if line.startswith("**")]
    committed = (reference / "report.md").read_text(encoding="utf-8").splitlines()
    assert len(verdicts) >= 8
    assert verdicts == [line for line in committed if line.startswith("**")]
    assert compare(reference, tmp_path).regressions == 0


@pytest.mark.parametrize("study", STUDIES)
def test_records_of_format_1_still_open(study):
    results = read_results(ROOT / "tests/records-v1", study)
    assert results.answers
    assert all(chapter.records.rows for chapter in results.chapters)


def test_a_report_of_every_study_reads_offline_on_a_phone_and_in_print(tmp_path):
    html = build_report(shutil.copytree(ROOT / "tests/records-v1", tmp_path / "run")).html
    with opened(html) as (page, requests, _):
        assert requests == [html.as_uri()]
        assert page.locator("img").count() >= 8
        assert page.locator(".answer").first.bounding_box()["y"] < 150
        assert_fits_the_screen(page)
        page.set_viewport_size({"width": 700, "height": 1_000})  # The width of a printed page.
        page.emulate_media(media="print")
        assert_fits_the_screen(page)
