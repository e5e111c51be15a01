"""Sessions that open and are of no use, each beside a healthy one that looks like it."""

import pytest

import dshlab
from dshlab.log import processes
from dshlab.log.formats import FORMATS
from dshlab.log.homes import session_folder
from dshlab.studies.calibration.analysis.compaction_history import summarise_compactions
from handmade import ROUTE, text
from repair_sessions import SECRET, Session

MINUTE_MS = 60_000
TOO_LONG = {"code": "CONTEXT_WINDOW_EXCEEDED", "message": "too long"}
pytestmark = pytest.mark.parametrize("version", FORMATS)


@pytest.fixture
def found(tmp_path):
    def scan(session, code, folder=tmp_path):
        log = session.write(folder / session.format.file_name)
        findings = dshlab.scan(log).sessions[0].findings
        assert not any(SECRET in each.message for each in findings)
        return next((each for each in findings if each.code == code), None)

    return scan


def stop(session, ending, after_ms=0):
    session.add("step/end", session.step, after_ms)
    session.end_turn(ending)
    return session


def tool_turn(session, name, ms, ending="completed", asking_ms=0):
    call_id = f"c{session.turn}"
    session.open_step()
    call = {"name": name, "arguments": "{}"}
    session.reply({"type": "tool-call", "id": call_id, **call})
    session.call_seqs[call_id] = session.add("tool/call", session.step | call | {"callId": call_id})
    if asking_ms:
        session.add("approval/asked", {"id": "a", "toolName": name})
        session.add("approval/decided", {"id": "a", "outcome": "allowed-once"}, asking_ms)
    session.time += ms
    session.result(call_id, error={"code": "TOOL_OUTCOME_UNKNOWN"} if not ms else None)
    return stop(session, ending)


def test_a_silent_model_is_a_warning_until_the_session_has_long_worked(found, version):
    session = Session(version)
    session.open_step()
    assert not found(stop(session, "aborted", MINUTE_MS), "silent-model")
    session.open_step()
    silent = found(stop(session, "aborted", 20 * MINUTE_MS), "silent-model")
    assert (silent.severity, silent.count) == ("warning", 1)
    assert "20 minutes" in silent.message
    assert ROUTE["provider"] in silent.message
    for _ in range(60):
        session.whole_turn()
    assert found(session, "silent-model").severity == "note"


def test_one_kill_before_the_first_token_is_chance_and_two_are_not(found, version):
    session = Session(version)
    session.open_step()
    assert not found(stop(session, "interrupted"), "silent-model")
    session.open_step()
    assert found(session, "silent-model").count == 2


@pytest.mark.parametrize(
    ("name", "ms", "options", "severity"),
    [
        ("bash", 20 * MINUTE_MS, {}, "note"),
        ("bash", 20 * MINUTE_MS, {"ending": "aborted"}, "warning"),
        ("bash", 0, {"ending": "interrupted"}, "warning"),
        ("bash", 11_600, {}, None),
        ("read", 11_600, {}, "warning"),
        ("read", 5, {"asking_ms": 20 * MINUTE_MS}, None),
        ("ask_user_question", 20 * MINUTE_MS, {"ending": "aborted"}, None),
    ],
)
def test_slow_tools(found, version, name, ms, options, severity):
    session = Session(version)
    for _ in range(5):
        tool_turn(session, name, ms, **options)
    slow = found(session, "slow-tool")
    assert (slow and slow.severity) == severity
    assert bool(slow and "Every tool call waits" in slow.message) == (ms == 11_600 and bool(slow))
    assert not found(session, "silent-model")


def test_empty_replies_name_the_provider(found, version):
    session, thought = Session(version), {"type": "reasoning", "text": SECRET}
    for content in ([thought, text("yes")], [], [thought], [text(" \n")]):
        assert not found(session, "empty-replies")
        session.open_step()
        for _ in range(50):  # More steps than are kept.
            session.add("step/end", session.step)
            session.add("step/start", session.step)
        session.reply(*content)
        session.close_step()
    assert ROUTE["provider"] in found(session, "empty-replies").message


def test_futile_compactions_are_told_from_those_that_work(found, tmp_path, version):
    working, futile = Session(version), Session(version)
    for _ in range(3):
        working.whole_turn("word " * 9_000).compact()
        futile.whole_turn().whole_turn("word " * 9_000)
    for _ in range(3):
        futile.compact(keep=len(futile.surface) - futile.format.system_on_surface - 1).whole_turn()
    assert not found(working, "futile-compaction")
    assert found(futile, "futile-compaction").next_command.endswith("--keep-turns 3")
    for session, run in ((working, 0), (futile, 3)):
        turns = dshlab.trace(session.write(tmp_path / "traced.zstd")).turns
        assert summarise_compactions(turns).futile == run
    assert not found(futile.compact(), "futile-compaction")


def test_a_full_context_keeps_only_the_turns_that_fit(found, version):
    session = Session(version).whole_turn("word " * 9_000).whole_turn()
    for _ in range(3):
        session.open_step()
        session.user(text("again"))
        session.fail_turn(TOO_LONG)
    assert found(session, "failing-turns").next_command.endswith("--keep-turns 4")
    after = found(session.compact(), "failing-turns")
    assert not (after and after.next_command)


def test_an_open_turn_is_a_stall_only_if_surely_nothing_runs_it(
    found, tmp_path, monkeypatch, version
):
    session, home = Session(version), tmp_path / "home"
    session.start_turn()
    folder = session_folder(home, session.header["cwd"], session.header["id"])
    for homes, is_guess, is_stall in (
        ([tmp_path], False, True),
        ([home], False, False),
        ([], True, False),
    ):
        running = [processes.RunningDsh(1, homes, is_guess)]
        monkeypatch.setattr(processes, "running_dsh", running.copy)
        assert bool(found(session, "stalled-turn", folder)) == is_stall
    monkeypatch.setattr(processes, "running_dsh", list)
    assert not found(session, "stalled-turn")
