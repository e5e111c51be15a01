"""`scan` against the real releases."""

import pytest

import dshlab
from dshlab.harness import Harness, LogRefused
from dshlab.harness.errors import HarnessExited, HarnessUnavailable
from repair_sessions import SECRET, Session
from scan_agreement import answers

pytestmark = pytest.mark.harness


@pytest.mark.parametrize(("version", "amount"), [(0, 70), (1, 20), (2, 20), (3, 50), (4, 100)])
def test_scan_refuses_what_the_releases_refuse(version, amount):
    given = list(answers(version, amount, seed=0))
    assert [answer for answer in given if answer.is_refused != answer.is_called_refused] == []
    assert {answer.is_refused for answer in given} == {True, False}


@pytest.fixture
def home(tmp_path):
    plugged = Session(id="plugged")
    plugged.add("x/y", ignorable=True)
    for session in (Session(id="fine"), plugged, Session(id="sick").poisoned_turn()):
        session.write(tmp_path / "home" / session.header["id"] / "session.jsonl.zstd")
    return tmp_path / "home"


def outcomes(run):
    return {s["session_id"]: s["verification"]["outcome"] for s in run.json["sessions"]}


def test_a_home_is_verified_on_copies_in_one_process(cli, home, monkeypatch):
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    pids, turn = set(), Harness.turn
    monkeypatch.setattr(Harness, "turn", lambda dsh: pids.add(dsh.pid) or turn(dsh))
    run = cli("scan", home, "--verify", "--all", "--json")
    assert outcomes(run) == {"fine": "completed", "plugged": "completed", "sick": "error"}
    assert run.json["sessions"][2]["findings"][-1]["error_code"] == "INVALID_REQUEST"
    assert (run.status, len(pids), SECRET in run.out) == (1, 1, False)
    assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == before


def test_an_upgrade_is_verified(cli, home):
    newer = Session(4, id="newer")
    newer.add("workspace-root/change", {"cwd": "/tmp"})
    newer.write(home / "newer/session.v4.jsonl.zstd")
    run = cli("scan", home, "--verify", "--release", "0.2.1rc2", "--all", "--json")
    assert [*outcomes(run).values()] == ["completed", "not-checked", "refused", "refused"]


@pytest.mark.parametrize(
    "failure",
    [
        HarnessUnavailable("No network."),
        HarnessExited("It was killed."),
        LogRefused("Release 0.1.2rc1 refuses this log: Cannot find module 'preload.cjs'"),
        LogRefused("Release 0.1.2rc1 refuses this log: ENOSPC: no space left on device"),
    ],
)
def test_a_failure_of_the_lab_is_no_finding_and_no_pass(cli, home, monkeypatch, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr(Harness, "resume", fail)
    run = cli("scan", home / "fine", "--verify", "--json")
    assert (run.status, outcomes(run)) == (2, {"fine": "not-checked"})
    assert run.json["sessions"][0]["findings"] == []
    assert "1 not verified" in cli("scan", home / "fine", "--verify").out


def test_a_release_needs_verify(home):
    with pytest.raises(dshlab.LabError, match="Add --verify"):
        dshlab.scan(home, release="0.2.1rc2")


def test_text_that_the_harness_quotes_is_not_printed(cli, home, monkeypatch):
    def refuse(*_):
        raise LogRefused('"user/message" has unexpected member "my \\"secret\\" plan"')

    monkeypatch.setattr(Harness, "resume", refuse)
    [session] = cli("scan", home / "fine", "--verify", "--json").json["sessions"]
    assert session["verification"]["detail"] == '"user/message" has unexpected member "?"'
