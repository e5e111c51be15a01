"""The whole lab: from an installed wheel, with no harness, and with a stage that fails."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

from browser import opened
from dshlab import read_results
from dshlab.harness import HarnessUnavailable
from dshlab.studies.bench import entry
from dshlab.studies.speed.records import SPEED, SpeedReading
from handmade import Handmade
from stall_worlds import World

ROOT = Path(__file__).parents[1]
PROMPT, FOLDER = "my-private-prompt", "my-private-folder"
HOSTILE_ID = "<script>alert(1)</script>|$x$"
# Every arm runs, but once, and the ladder ends early. Other tests judge whole runs and ladders.
SHORTER_DSHLAB = """
import runpy
from dshlab.studies.replay import entry
from dshlab.studies.stall.measuring import design
design._BLOCKS["cheapest"] = 1
entry.ladder = lambda quick, whole=entry.ladder: whole(quick)[:3]
runpy.run_module("dshlab", run_name="__main__")
"""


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
    paths = os.pathsep.join([str(site), str(Path(pytest.__file__).parents[1])])
    words = ["bench", "--quick", "--logs", private_logs(tmp_path / "home"), "--json"]
    run = subprocess.run(
        [sys.executable, "-S", "-c", SHORTER_DSHLAB, *words],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    questions = " ".join(answer["question"] for answer in result["answers"])
    assert "your v0 cold turns" in questions
    assert "complete" not in questions
    assert result["answers"][0]["action"]

    report = tmp_path / result["report"]
    for file in filter(Path.is_file, report.parent.rglob("*")):
        text = file.read_text(encoding="utf-8")
        for private in (PROMPT, FOLDER, str(tmp_path), str(ROOT), "dshlab-harness"):
            assert private not in text, file
    with opened(report) as (page, _, dialogs):
        assert HOSTILE_ID in page.text_content("body")
        assert not dialogs


def test_without_a_harness_the_rest_is_written_and_the_gap_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DSHLAB_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr(entry, "record_replay_study", lambda *_: None)  # It needs no harness.
    run = cli("bench", "--quick", "--out", "out", "--json")
    assert run.status == 0
    assert run.json["answers"][0]["verdict"] == "Not measured"
    assert "compaction" in run.json["answers"][1]["question"]
    assert "could not be installed" in (tmp_path / "out/report.md").read_text(encoding="utf-8")


def test_a_stage_that_fails_costs_only_its_own_chapter(cli, tmp_path, monkeypatch):
    def leave_nonsense(folder, *_):
        (folder / "replay.records.jsonl").write_text('{"dshlab_records": 1}', encoding="utf-8")

    def crash(*_):
        raise RuntimeError(f"in /home/{FOLDER}")

    monkeypatch.setattr(entry, "record_replay_study", leave_nonsense)
    monkeypatch.setattr(entry, "record_stall", lambda folder, level: World(level).save(folder))
    monkeypatch.setattr(entry, "record_example", crash)
    run = cli("bench", "--quick", "--out", "out")
    assert run.status == 1
    assert FOLDER in run.err
    assert "seconds left" in run.err
    report = (tmp_path / "out/report.md").read_text(encoding="utf-8")
    for words in ("DSH alone waits", "The calibration failed", "replay study could not be shown"):
        assert words in report
        assert words in run.out
    assert FOLDER not in report
    assert cli("report", "out").out == run.out


def test_a_stage_without_its_harness_reads_the_same_from_format_1(cli, tmp_path, monkeypatch):
    def unavailable(*_):
        raise HarnessUnavailable("no wheel")

    monkeypatch.setattr(entry, "record_replay_study", lambda *_: None)
    monkeypatch.setattr(entry, "record_stall", lambda *_: None)
    monkeypatch.setattr(entry, "record_example", unavailable)
    run = cli("bench", "--quick", "--out", "out")
    assert run.status == 0
    assert "could not be installed" in " ".join(run.out.split())

    path = tmp_path / "out/bench.records.jsonl"
    heading, *ends, _ = map(json.loads, path.read_bytes().splitlines())
    rows = [heading | {"dshlab_records": 1}, *ends]
    rows.append({"study": "calibration", "outcome": "no-harness"})
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    assert cli("report", "out").out == run.out


def test_stored_readings_of_the_speed_stage_are_shown():
    folder = ROOT / "tests/records-v1"
    [table] = read_results(folder, "speed").tables
    shown = {quantity: float(text.split()[0].replace(",", "")) for quantity, text, _ in table.rows}
    readings = SPEED.require(folder).of(SpeedReading)
    assert shown.keys() == {reading.quantity for reading in readings}
    scans_ms = [reading.value for reading in readings if reading.quantity == "scan_ms"]
    assert shown["scan_ms"] == pytest.approx(median(scans_ms), rel=0.05)
