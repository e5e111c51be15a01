"""Promises of `scan --verify` that need no real harness, and that repair moves no file."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

import dshlab
from dshlab.harness import Setup
from dshlab.harness.errors import HarnessExited
from dshlab.log.homes import session_folder
from repair_drafts import unwatched_drafts  # noqa: F401
from repair_sessions import Session


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(tmp_path))
    (tmp_path / "profiles/web").mkdir(parents=True)
    session = Session()
    folder = session_folder(tmp_path, session.header["cwd"], session.header["id"])
    return session.write(folder / session.format.file_name)


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.setattr("dshlab.harness.verification.Harness", fake := MagicMock())
    fake.return_value.turn.return_value = SimpleNamespace(outcome="completed", error_code=None)
    return fake


def test_a_copy_is_verified_with_none_of_the_users_plugins(log, harness):
    assert dshlab.scan(verify=True).sessions[0].verification.passed
    harness.assert_called_once_with(Setup())


def test_a_failure_of_the_lab_is_tried_once_more_in_a_new_process(log, harness):
    harness.return_value.resume.side_effect = [HarnessExited("It was killed."), None]
    assert dshlab.scan(log, verify=True).sessions[0].verification.passed
    assert harness.call_count == 2


@pytest.mark.parametrize(
    ("outcome", "code"), [("timeout", None), ("crashed", None), ("error", "TRANSPORT")]
)
def test_a_turn_that_never_ends_is_no_finding_and_no_pass(log, harness, outcome, code):
    harness.return_value.turn.return_value = SimpleNamespace(outcome=outcome, error_code=code)
    [session] = dshlab.scan(log, verify=True).sessions
    assert (session.verification.outcome, session.findings) == ("not-checked", [])


def test_repair_names_a_misplaced_session_and_does_not_move_it(log, tmp_path):
    log.parent.rename(log.parent.with_name("renamed"))
    before = set(tmp_path.rglob("*.zstd"))
    [repair] = dshlab.repair_logs(tmp_path, apply=True).sessions
    assert [found.code for found in repair.left] == ["misplaced-session"]
    assert set(tmp_path.rglob("*.zstd")) == before
