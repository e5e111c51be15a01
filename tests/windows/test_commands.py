"""One real run of each command, as a program of its own, in a folder with a Chinese name.

They ask only for what a slow or busy machine cannot change.
"""

import json
import os
import subprocess
import sys

import pytest

from dshlab import Recipe, generate
from dshlab.harness import RELEASES
from own_dsh import own_dsh
from planted import before_step, plant

pytestmark = pytest.mark.harness


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "我的 项目").mkdir()
    return folder


@pytest.fixture
def run(project):
    def run(*words, status=(0,)):
        command = [sys.executable, "-m", "dshlab", *map(str, words)]
        how = {"stdin": subprocess.DEVNULL, "capture_output": True, "errors": "replace"}
        done = subprocess.run(command, cwd=project, timeout=900, **how)
        assert done.returncode in status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout) if "--json" in words else done.stdout

    return run


@pytest.fixture
def log(project):
    return generate(Recipe(600, 4, restarts=1), project / "会话.jsonl.zstd").path


def records(folder, study):
    _, *rows = map(json.loads, (folder / f"{study}.records.jsonl").read_bytes().splitlines())
    return rows


def test_generate_trace_meter_share_and_calibrate(run, project):
    run("generate", "--seq", 3000, "--restarts", 3, "-o", "会话.jsonl.zstd")
    assert "cold" in run("trace", "会话.jsonl.zstd")
    run("share", "会话.jsonl.zstd", "-o", "分享.zip")
    assert "tokens" in run("meter", "分享.zip")
    run("calibrate", "会话.jsonl.zstd", "--out", "结果")
    assert (project / "结果/report.html").exists()


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_scan_verify(run, project, release):
    log = generate(Recipe(200, release.log_format), project / "会话.jsonl.zstd").path
    said = run("scan", log, "--all", "--verify", "--release", release.version, "--json")
    assert [each["verification"]["outcome"] for each in said["sessions"]] == ["completed"]


def test_repair_apply_and_undo(run, project):
    path = project / "会话.jsonl.zstd"
    damaged = generate(Recipe(300, fault="dangling-call"), path).path.read_bytes()
    run("scan", path, status=[1])
    run("repair", path, "--apply", "--verify")
    run("scan", path)
    run("repair", path, "--undo")
    assert path.read_bytes() == damaged


def test_blame_report_and_compare(run, project, log):
    slow = plant(project, "slow", before_step("await sleep(1500); return next()")).path
    how = ["--trust-plugins", "--no-remedies", "--timeout", 300]
    print(run("blame", log, "--plugin", slow, *how, "--out", "结果"))
    (report := project / "结果/report.md").unlink()
    run("report", "结果")
    assert "slow" in report.read_text(encoding="utf-8")
    print(run("compare", "结果", "结果"))


def test_growth(run, project):
    idle = plant(project, "idle", "").path
    how = ["--trust-plugins", "--out", "结果", "--json"]
    limits = ["--max-seq", 800, "--budget-ms", 60_000, "--time-limit", 600]
    said = run("growth", "--plugin", idle, *how, *limits, status=[0, 2])
    assert said["verdict"] in ("pass", "inconclusive")  # The time may run out.
    assert records(project / "结果", "growth")[0]["trace"]["waits"]


def test_calibrate_measure(run, project, log):
    limits = ["--warn-ms", 60_000, "--danger-ms", 120_000]
    run("calibrate", "--measure", log, *limits, "--out", "结果")
    assert (project / "结果/report.html").exists()


def test_replay(run, log):
    assert run("replay", log, "--quick", "--json")["events"] == 600


def test_bench(run, project):
    run("bench", "--quick", "--out", "结果")
    assert "Is this report complete?" not in (project / "结果/report.md").read_text("utf-8")
    assert records(project / "结果", "stall")


def test_reproduce(run, project):
    run("reproduce", "poison", "--quick", "--out", "结果", status=[0, 1])
    rows = records(project / "结果", "poison")
    # On a stock Node, 0.1.2rc1 needs junctions, which Wine lacks.
    assert {row["release"] for row in rows if row["kind"] == "missing"} <= {"0.1.2rc1"}
    assert any(row["kind"] != "missing" for row in rows)


def test_record(project):
    with own_dsh(project) as dsh:
        dsh.env |= {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
        slow = before_step("await sleep(3000); return next()")
        dsh.add_plugin("culprit", f"export function apply(ctx) {{ {slow} }}")
        done = dsh.run("await open(); await turn()", project / "结果")
    assert done.returncode == 0, done.stderr
    assert "culprit" in done.stdout + done.stderr
    assert (project / "结果/report.html").exists()
