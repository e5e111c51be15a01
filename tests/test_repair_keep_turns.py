"""`repair --keep-turns`: a compaction with no model."""

import json

import pytest

import dshlab
from dshlab.cli.main import main
from dshlab.diagnosis.examination import Diagnosis
from dshlab.harness import RELEASES, Harness, Setup
from dshlab.log.errors import LabError
from dshlab.log.homes import session_folder
from dshlab.log.reader import LogReader
from dshlab.meter import TokenMeter, measure_log
from dshlab.repair import undo_repair
from dshlab.repair.keeping import NOTE
from handmade import text
from repair_faults import Faulty, second_writer
from repair_sessions import SECRET, Session, stored_rows


def killed_in_a_tool(session):
    session.announce("x", "y")
    session.call("x")


def killed_in_a_compaction(session):
    session.open_step()
    session.user(text("too much"))
    session.add("compaction/start", {"compactionId": "hung", "turn": session.turn})


def killed_in_a_manual_compaction(session):
    session.tool_turn("x").add("compaction/start", {"compactionId": "hung", "turn": None})


def step_left_open(session):
    session.tool_turn("x")
    del session.rows[-2:]
    session.end_turn()
    session.start_turn()
    session.add("step/start", session.step)
    session.close_step()


def old_result_pruned_later(session):
    old = next(row["seq"] for row in session.rows if row["type"] == "tool/result")
    session.tool_turn("x").prune(old)


# Each adds the last turn that the model sees.
ENDINGS = {
    "plain": lambda s: s.tool_turn("x"),
    "failed": lambda s: s.rejected_turn(),
    "poisoned": lambda s: s.poisoned_turn(started=["x"], announced=["y"]),
    "compacted before": lambda s: s.compact(keep=2).tool_turn("x"),
    "fork": lambda s: s.tool_turn("x").fork(),
    "fork that went on": lambda s: s.fork().tool_turn("x"),
    "killed before a step": lambda s: s.tool_turn("x").start_turn(),
    "killed in a tool": killed_in_a_tool,
    "killed in a compaction": killed_in_a_compaction,
    "killed in a manual compaction": killed_in_a_manual_compaction,
    "step left open": step_left_open,
    "pruned": old_result_pruned_later,
}


def session_with(ending, version=4):
    session = Session(version, id=f"s{list(ENDINGS).index(ending)}-{version}")
    session.tool_turn("old-call").whole_turn("old-prompt " * 500).whole_turn("kept-prompt")
    ENDINGS[ending](session)
    return session


def seen(log):
    """The messages that the model sees, but for the system prompt, each as JSON."""
    reader, rows = LogReader(log), stored_rows(log)[1:]
    meter = TokenMeter(reader.header.version)
    reader.fold(meter.fold)
    nodes = [rows[seq] for seq, _ in meter.nodes()]
    return [json.dumps(row["data"]) for row in nodes if row["type"] != "system/message"]


@pytest.fixture
def log(tmp_path):
    return session_with("plain").write(tmp_path / "session.v4.jsonl.zstd")


@pytest.mark.parametrize("version", range(5))
@pytest.mark.parametrize("ending", ENDINGS)
def test_only_the_note_and_the_last_turns_are_seen(ending, version, tmp_path):
    log = session_with(ending, version).write(tmp_path / "log")
    repair = dshlab.repair_log(log, keep_turns=2, output=tmp_path / "new")
    note, first, *_ = messages = seen(repair.written)
    assert NOTE in note and "kept-prompt" in first and "old-" not in "".join(messages)
    assert repair.compacted.tokens_after == measure_log(repair.written).total_tokens
    assert not Diagnosis(repair.written).refusals
    if ending not in ("poisoned", "step left open"):
        old = stored_rows(log)
        assert stored_rows(repair.written)[: len(old)] == old
    assert not dshlab.repair_log(repair.written, keep_turns=2).changes


def test_it_can_go_further_and_be_undone_step_by_step(log):
    before = log.read_bytes()
    for turns, messages in ((2, 6), (1, 4), (0, 1)):
        assert dshlab.repair_log(log, keep_turns=turns, apply=True).backup
        assert len(seen(log)) == messages
    assert not dshlab.repair_log(log, keep_turns=0, apply=True).backup
    for _ in range(3):
        assert undo_repair(log).restored
    assert log.read_bytes() == before


@pytest.mark.parametrize("version", [0, 4])
def test_after_a_split_only_the_branch_that_keeps_the_id_is_compacted(version, tmp_path):
    session = Faulty(version, id="a", cwd="/ws").whole_turn("old-prompt")
    at = len(session.rows)
    session.strays.append((at, second_writer(session, at, lambda s: s.whole_turn("theirs"))))
    log = session_folder(tmp_path, "/ws", "a") / session.format.file_name
    before = session.whole_turn("ours").write(log).read_bytes()
    assert dshlab.repair_log(log, keep_turns=1, apply=True).refused
    repair = dshlab.repair_log(log, keep_turns=1, split=True, apply=True)
    own, other = ("".join(seen(branch.written)) for branch in repair.branches)
    words = (NOTE, "old-prompt", "ours", "theirs")
    assert [word for word in words if word in own] == [NOTE, "ours"]
    assert [word for word in words if word in other] == ["old-prompt", "theirs"]
    assert repair.compacted.tokens_after == measure_log(log).total_tokens
    assert not any(Diagnosis(branch.written).refusals for branch in repair.branches)
    assert undo_repair(log).restored and log.read_bytes() == before


def test_undo_is_refused_once_the_session_went_on(log):
    dshlab.repair_log(log, keep_turns=1, apply=True)
    session = session_with("plain")
    session.rows = stored_rows(log)[1:]
    session.whole_turn().write(log)
    assert undo_repair(log).refused


@pytest.mark.parametrize("turns", [None, 5, 10**30])
def test_with_no_turn_to_hide_not_even_an_open_turn_is_closed(turns, tmp_path):
    log = session_with("killed in a tool").write(tmp_path / "log")
    assert not dshlab.repair_log(log, keep_turns=turns).changes
    assert dshlab.repair_log(log, keep_turns=4).compacted.hidden_messages == 2


def test_a_message_between_turns_goes_with_the_next(tmp_path):
    session = Session(4)
    session.user(text("early"))
    session.whole_turn().user(text("late"))
    new = dshlab.repair_log(session.write(tmp_path / "log"), keep_turns=1, output=tmp_path / "new")
    _, first, _, _, last = seen(new.written)
    assert "early" in first and "late" in last


def test_the_plan_gives_the_tokens_and_the_command(log, capsys):
    before, tokens = log.read_bytes(), measure_log(log).total_tokens
    assert main(["repair", str(log), "--keep-turns", "0"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert f"from {tokens:,} to" in said and "--keep-turns 0 --apply" in said
    assert SECRET not in said and log.read_bytes() == before


def test_in_a_home_one_session_must_be_named_and_its_cache_goes(tmp_path):
    session = session_with("plain")
    folder = session_folder(tmp_path, session.header["cwd"], session.header["id"])
    log = session.write(folder / session.format.file_name)
    cache = tmp_path / f"storages/session_projcache/sessions/{folder.name}.json"
    cache.parent.mkdir(parents=True)
    cache.write_text("{}")
    assert main(["repair", str(tmp_path), "--keep-turns=0", "--apply"]) == 2
    assert cache.exists()
    assert main(["repair", str(folder), "--keep-turns=0", "--apply"]) == 0
    assert not cache.exists() and len(seen(log)) == 1


def test_bad_usage_changes_nothing(log, capsys):
    before = log.read_bytes()
    other = session_with("fork").write(log.parent / "other" / log.name)
    for words in ([other, "--keep-turns=1", "--apply"], ["--keep-turns=-1", "--apply"]):
        assert main(["repair", str(log), *map(str, words)]) == 2
        assert "--keep-turns" in capsys.readouterr().err
    with pytest.raises(LabError, match="whole number"):
        dshlab.repair_log(log, keep_turns=True, apply=True)
    assert log.read_bytes() == before
    dshlab.repair_log(log, keep_turns=1, apply=True)
    assert main(["repair", str(log), "--keep-turns=0", "--undo"]) == 2


@pytest.mark.harness
@pytest.mark.parametrize(
    ("release", "versions"), [("0.1.2rc1", [0]), ("0.1.5rc1", [3]), ("0.2.1rc2", [0, 4])]
)
def test_the_real_harness_sends_only_the_note_and_the_last_turns(release, versions, tmp_path):
    with Harness(Setup(release=release)) as dsh:
        for version in versions:
            for ending in ENDINGS:
                log = session_with(ending, version).write(tmp_path / "log")
                output = tmp_path / f"{ending}-{version}"
                plan = dshlab.repair_log(log, keep_turns=2, output=output).compacted
                dsh.resume(output)
                if version == RELEASES[release].log_format:
                    assert dsh.measure().total_tokens == plan.tokens_after, ending
                assert dsh.turn().outcome == "completed", (ending, version)
                sent = json.dumps(dsh.model.requests[-1].body["messages"])
                assert NOTE in sent and "kept-prompt" in sent and "old-" not in sent
                dsh.unload()
