import csv
import io
import json

import pytest

from dshlab import LabError, parallel, read_turns_csv, trace
from handmade import Handmade, text, write_frames


@pytest.fixture
def turns_of(tmp_path):
    return lambda session: trace(session.write(tmp_path / "log.zstd")).turns


def waiting():
    """A cold turn that has claimed its prompt and has not stepped."""
    session = Handmade().whole_turn()
    session.add("session/end-seed")
    session.start_turn()
    session.add("agent/inbox/spliced", after_ms=2)
    return session


def reloaded(session):
    session.add("session/end-seed", after_ms=3_600_000)


@pytest.mark.parametrize(
    ("ending", "outcome", "lower_bound_ms"),
    [
        (lambda s: None, "open", None),
        (reloaded, "stalled", None),
        (lambda s: (s.end_turn("interrupted"), reloaded(s)), "stalled", None),
        (
            lambda s: (s.add("agent/inbox/spliced", {}, 29_998), s.end_turn("interrupted")),
            "stalled",
            30_000,
        ),
        (lambda s: s.end_turn("aborted", 21_998), "stalled", 22_000),
        (lambda s: s.end_turn("aborted", 298), "ended", 300),
        (lambda s: s.end_turn("error", 39_998), "ended", 40_000),
    ],
)
def test_a_turn_with_no_step_keeps_only_the_bound_that_the_log_proves(
    turns_of, ending, outcome, lower_bound_ms
):
    session = waiting()
    ending(session)
    turn = turns_of(session)[1]
    assert (turn.state, turn.prestep_ms, turn.surface_nodes) == ("cold", None, 2)
    assert (turn.outcome, turn.lower_bound_ms) == (outcome, lower_bound_ms)


def test_only_compaction_inside_the_window_is_counted(turns_of):
    session = waiting()
    for _ in range(2):
        session.add("compaction/start", after_ms=98)
        session.add("compaction/end", after_ms=3_000)
        session.add("step/start", session.step, after_ms=5)
    turn = turns_of(session)[1]
    assert (turn.prestep_ms, turn.compaction_ms, turn.compacting) == (3_105, 3_000, True)


def test_a_clock_that_steps_back_gives_no_negative_prestep(turns_of):
    assert turns_of(Handmade().whole_turn(prestep_ms=-500))[0].prestep_ms == 0


@pytest.mark.parametrize("version", [0, 4])
def test_a_fork_leaves_out_the_turns_it_copied(turns_of, version):
    session = Handmade(version, parentSession="parent").whole_turn().whole_turn()
    assert [turn.state for turn in turns_of(session)] == ["first", "warm"]
    session.header.update({"isSeeded": True} if version else {"seedLength": len(session.rows)})
    session.add("session/end-seed", {"inherited": True} if version else {})
    turns = turns_of(session.whole_turn().whole_turn())
    assert [(t.turn, t.state, t.parent_session) for t in turns] == [
        (3, "fork", "parent"),
        (4, "warm", "parent"),
    ]


def test_one_bad_file_does_not_stop_a_folder(cli, tmp_path):
    Handmade().whole_turn().write(tmp_path / "a/session.jsonl.zstd")
    bad = write_frames(tmp_path / "b/session.jsonl.zstd", [b"hello\n"])
    run = cli("trace", tmp_path, "--json")
    assert run.status == 1
    assert [turn["prestep_ms"] for turn in run.json["turns"]] == [10]
    assert str(bad) in run.err
    (tmp_path / "export.zip").write_bytes(b"PK\x03\x04 cut short")
    assert (
        len(cli("trace", tmp_path / "a", tmp_path / "export.zip", "--json").json["unreadable"]) == 1
    )


def test_a_pool_gives_the_same_turns_in_the_same_order(tmp_path, monkeypatch):
    for number in range(9):
        session = Handmade(id=f"s{number}").whole_turn("x" * (number * 37 % 50))
        session.write(tmp_path / f"{number}/session.jsonl")
    monkeypatch.setattr(parallel, "_POOL_FROM_BYTES", 0)
    assert [t.session_id for t in trace(tmp_path, workers=2).turns] == [f"s{n}" for n in range(9)]


def test_a_hostile_id_stays_text_in_csv_and_in_the_terminal(cli, tmp_path):
    hostile = '=cmd|"/c calc"!A1,\x1b[2J\n\ud800'
    log = Handmade(id=hostile).whole_turn().write(tmp_path / "log.zstd")
    (row,) = csv.DictReader(io.StringIO(cli("trace", log, "--csv").out))
    assert row["session_id"] == '\'=cmd|"/c calc"!A1,\\x1b[2J\\n\\ud800'
    assert "\x1b" not in cli("trace", log).out
    assert cli("trace", log, "--json").json["turns"][0]["session_id"] == hostile


def test_frames_have_the_columns_even_with_no_turns(tmp_path):
    empty = trace(Handmade().write(tmp_path / "empty.zstd")).to_frame()
    one = trace(Handmade().whole_turn().write(tmp_path / "one.zstd")).to_frame()
    assert list(empty.columns) == list(one.columns)
    assert (len(empty), list(one.prestep_ms)) == (0, [10])


def test_a_hostile_id_stays_text_in_a_notebook(tmp_path):
    log = Handmade(id="<script>x</script>").whole_turn().write(tmp_path / "log.zstd")
    assert "&lt;script&gt;x" in trace(log)._repr_html_()


def compact(session, after_ms, **end):
    session.add("compaction/start")
    if not end:
        replace = {"op": "replace", "start": 2, "end": 4}
        message = session.message("user", [text("brief")], {"kind": "plugin"})
        session.add("user/message", message, surfaceOp=replace)
    session.add("compaction/end", end, after_ms)


def test_each_compaction_has_its_outcome_duration_and_tokens(cli, tmp_path):
    session = Handmade().whole_turn("x" * 4_000)
    compact(session, 30_000, error="secret words")
    compact(session, 12_000)
    session.whole_turn().add("compaction/start")
    log = session.write(tmp_path / "log.zstd")
    run = cli("trace", log, "--json")
    seen = [
        [c[k] for k in ("outcome", "duration_ms", "tokens_removed")]
        for c in run.json["compactions"]
    ]
    assert seen == [["failed", 30_000, 0], ["done", 12_000, 1_007], ["unfinished", None, None]]
    first, second = run.json["turns"]
    assert (first["compaction_outcomes"], first["compaction_total_ms"]) == ("failed done", 42_000)
    assert (first["context_tokens"], second["context_tokens"]) == (0, 10)
    assert "secret" not in run.out + cli("trace", log).out
    (tmp_path / "turns.csv").write_text(cli("trace", log, "--csv").out, encoding="utf-8")
    assert read_turns_csv(tmp_path / "turns.csv") == trace(log).turns


@pytest.mark.parametrize("recovered", [False, True])
def test_an_overflow_is_seen_whether_or_not_the_turn_recovers(turns_of, recovered):
    session = Handmade().whole_turn("x" * 4_000)
    session.open_step()
    session.add("request/context", {"contextWindow": 50_000})
    if recovered:
        compact(session, 5)
    session.add("step/end", session.step)
    failed = {"kind": "error", "error": {"code": "CONTEXT_WINDOW_EXCEEDED"}}
    reason = {"kind": "completed"} if recovered else failed
    session.add("turn/end", {"turn": 2, "reason": reason})
    turns = turns_of(session.whole_turn())
    assert [turn.overflow_tokens for turn in turns] == [None, 1_017, None]
    assert [turn.context_window for turn in turns] == [None, 50_000, 50_000]


def test_the_context_at_each_turn_is_what_the_harness_measured_after_the_last(shared):
    compared = 0
    for expected in shared.glob("recorded-logs/*/healthy/expected.json"):
        turns = json.loads(expected.read_text(encoding="utf-8"))["turns"]
        for recorded, turn in zip(turns, trace(expected.parent).turns[1:], strict=False):
            assert turn.context_tokens == recorded["measureAfter"]["totalTokens"]
            compared += 1
    assert compared >= 6


def test_no_paths_read_nothing():
    with pytest.raises(LabError):
        trace([])
