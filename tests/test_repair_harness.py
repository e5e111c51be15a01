"""Mended logs, judged by the real harness."""

import pytest

import dshlab
from dshlab.harness import Harness, Setup
from dshlab.logwriter import encode_row
from handmade import write_frames
from repair_sessions import POISONINGS, Session, stored_rows

pytestmark = pytest.mark.harness


def turn_outcome(log, release=None):
    with Harness(Setup(release=release)) as dsh:
        dsh.resume(log)
        return dsh.turn().outcome


def mended(log, folder):
    repair = dshlab.repair_log(log, output=folder / f"mended-{log.name}")
    assert repair.changes
    return repair.written


# The newest release has the strictest validators, and a v0 log passes through all of them.
@pytest.mark.parametrize(
    ("shape", "version"),
    [
        *((shape, 0) for shape in ("inherited", "slice ends at the call", "late", "bare content")),
        *((shape, 4) for shape in ("compacted", "late, misworded", "message before step/end")),
    ],
)
def test_a_mended_log_runs_in_the_newest_release(tmp_path, shape, version):
    log = POISONINGS[shape](Session(version)).write(tmp_path / "log.zstd")
    assert turn_outcome(mended(log, tmp_path), "0.2.1rc2") == "completed"


@pytest.mark.parametrize(
    "scenario",
    ["0.1.0rc7/poisoned", "0.1.2rc1/poisoned-then-compact", "0.1.5rc1/poisoned"],
)
def test_a_recorded_log_runs_in_its_release_and_then_migrates(shared, tmp_path, scenario):
    [log] = dshlab.find_logs(shared / "recorded-logs" / scenario)
    with Harness() as dsh:
        dsh.resume(mended(log, tmp_path))
        assert dsh.turn().outcome == "completed"
        assert turn_outcome(dsh.log_path(), "0.2.1rc2") == "completed"


def test_a_field_log_that_lost_a_result_runs_again(shared, tmp_path):
    [field_log] = (shared / "field-logs").rglob("id-4d2d0d2c3b9548d3/*.zstd")
    rows = stored_rows(field_log)
    lost = [row for row in rows if row["type"] == "tool/result"][5]
    place = {"seq": lost["seq"], "time": lost["time"]}
    rows[rows.index(lost)] = {"type": "approval/policy", **place, "data": {"policy": "ask"}}
    log = write_frames(tmp_path / "log.zstd", map(encode_row, rows))
    assert turn_outcome(log) == "error"
    assert turn_outcome(mended(log, tmp_path)) == "completed"


def test_verify_runs_a_turn_before_applying(cli, tmp_path):
    session = Session().poisoned_turn()
    session.add("someone/plugin")
    log = session.write(tmp_path / "session.jsonl")
    run = cli("repair", log, "--apply", "--verify", "--json")
    check = run.json["verification"]
    assert (run.status, check["release"], check["passed"]) == (0, "0.1.2rc1", True)
    assert any("someone/plugin" in sentence for sentence in check["adaptations"])
    assert stored_rows(log)[-1]["type"] == "someone/plugin"
    assert "ignorable" not in stored_rows(log)[-1]


def test_a_failed_verification_writes_nothing(cli, tmp_path):
    session = Session(4).poisoned_turn()
    session.rows[-1]["data"]["turn"] = 7
    log = session.write(tmp_path / "session.v4.jsonl.zstd")
    before = log.read_bytes()
    run = cli("repair", log, "--apply", "--verify")
    assert run.status == 1
    assert "Verification failed in release 0.2.1rc2: refused" in run.out
    assert (list(tmp_path.iterdir()), log.read_bytes()) == ([log], before)
