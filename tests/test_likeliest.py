import pytest

from dshlab import LabError
from dshlab.diagnosis.tracing.likeliest import likeliest_sessions
from handmade import Handmade


def test_recent_long_waits_come_first_and_then_size(tmp_path):
    def session(name, *presteps_ms, **header):
        log = Handmade(id=name, **header)
        for prestep_ms in presteps_ms:
            log.whole_turn(prestep_ms=prestep_ms)
        return log

    hung = session("hung", 10)
    hung.start_turn()
    logs = [
        session("slowest", 10, 16_000, 10),
        hung,
        session("slow", 3_000),
        session("slow long ago", 60_000, *[10] * 12),
        session("small", 900),
        session("subagent", 90_000, origin="subagent"),
        session("empty"),
    ]
    for number, log in enumerate(logs):
        log.write(tmp_path / str(number % 3) / str(number) / "session.jsonl.zstd")
    (tmp_path / "session.jsonl").write_text("damaged")
    found = likeliest_sessions(tmp_path)
    assert [session.session_id for session in found] == [log.header["id"] for log in logs[:5]]
    assert [session.is_slow for session in found] == [True] * 3 + [False] * 2
    assert found[0].reason == "turn 2 waited 16 s for its first step"
    with pytest.raises(LabError, match="scan --all"):
        likeliest_sessions(tmp_path / "0/6")
