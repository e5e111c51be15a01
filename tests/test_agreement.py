"""All commands agree on whether a log can be read."""

import os
from random import Random

import pytest

import dshlab
from dshlab.log.reader import LogReader
from dshlab.meter import measure_log
from mutants import Mutant, mutant, varied_session
from repair_sessions import REJECTED, Session

ROUNDS = int(os.environ.get("DSHLAB_FUZZ_ROUNDS", "40"))


def fails(command, *arguments):
    try:
        command(*arguments)
    except dshlab.LabError:
        return True
    return False


def assert_agreement(changed, folder):
    log, edit = changed.write(folder / "log.zstd"), changed.edit
    [health] = dshlab.scan(log).sessions
    is_damaged = any(found.severity == "damage" for found in health.findings)
    is_unread = fails(lambda: LogReader(log).load())
    assert is_damaged or not is_unread, edit
    assert is_unread or not (health.has("unreadable") or health.has("seq-break")), edit
    for command in (dshlab.trace, measure_log):
        assert fails(command, log) or not is_unread, edit
    assert is_damaged or not fails(dshlab.trace, log), edit
    # Like the harness's, the meter cannot price every log that opens. Then scan says why.
    is_explained = is_damaged or health.has("bad-nesting") or health.has("bad-field")
    assert is_explained or not fails(measure_log, log), edit
    # These two exist for damaged logs, so they need only a header.
    assert fails(dshlab.repair_log, log) == (health.format is None), edit
    assert fails(dshlab.share, log, folder / "twin.zip") == (health.format is None), edit
    (folder / "twin.zip").unlink(missing_ok=True)


@pytest.mark.parametrize("version", range(5))
def test_one_edit_anywhere(tmp_path, version):
    rows, rng = varied_session(version), Random(version)
    for _ in range(ROUNDS):
        assert_agreement(mutant(rows, rng, "edited"), tmp_path)


@pytest.mark.parametrize("version", [0, 3, 4])
def test_a_text_that_is_no_string(tmp_path, version):
    session = Session(version).tool_turn("a")
    prompt = next(row for row in session.rows if row["type"] == "user/message")
    prompt["data"]["content"][0]["text"] = 5
    assert_agreement(Mutant([session.header, *session.rows], "text = 5"), tmp_path)


@pytest.mark.parametrize("version", range(5))
@pytest.mark.parametrize("rest", [{}, *({"reason": odd} for odd in (None, "x", {}, {"kind": 1}))])
def test_a_turn_that_ends_for_no_known_reason(tmp_path, version, rest):
    session = Session(version).tool_turn("a").tool_turn("b")
    tokens = measure_log(session.write(tmp_path / "whole.zstd")).total_tokens
    end = next(row for row in session.rows if row["type"] == "turn/end")
    end["data"] = {"turn": 1, **rest}
    log = session.write(tmp_path / "log.zstd")
    [found] = dshlab.scan(log).sessions[0].findings
    assert (found.code, found.seq) == ("bad-field", end["seq"])
    assert version < 3 or not found.refused_by
    assert [turn.turn for turn in dshlab.trace(log).turns] == [1, 2, 3]
    assert measure_log(log).total_tokens == tokens


@pytest.mark.parametrize(("failures", "is_failing"), [(0, False), (3, True)])
def test_an_unknown_reason_is_neither_success_nor_failure(tmp_path, failures, is_failing):
    session = Session(4).tool_turn("a")
    for turn in range(failures + 3):
        session.open_step()
        session.fail_turn(REJECTED)
        if turn >= failures:
            del session.rows[-1]["data"]["reason"]
    [health] = dshlab.scan(session.write(tmp_path / "log.zstd")).sessions
    assert health.has("failing-turns") == is_failing
