"""Each cure keeps what the model saw, and leaves a log that the newest release accepts."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dshlab
from dshlab.diagnosis.examination import Diagnosis
from dshlab.repair import Aim, rewrite_log
from handmade import text, write_frames
from repair_drafts import unwatched_drafts  # noqa: F401
from repair_faults import FAULTS, FIRST_ONLY, Faulty, first, second_writer, seen_by_the_model
from repair_sessions import SECRET, stored_rows

NEWEST = "0.2.1rc2"
CASES = [(name, version) for name, (versions, _) in FAULTS.items() for version in versions]


def upgraded(log, **options):
    repair = rewrite_log(log, output=log.with_name("repaired.zstd"), aim=Aim(4, True), **options)
    assert not repair.refused
    assert Diagnosis(repair.written).refusals == []
    assert rewrite_log(repair.written, aim=Aim(4, True)).changes == []
    return repair


@pytest.mark.parametrize(("fault", "version"), CASES)
def test_each_fault_is_cured_and_every_message_stays(tmp_path, fault, version):
    session = Faulty(version).add_faults(fault)
    repair = upgraded(session.write(tmp_path / "log.zstd"))
    assert repair.changes
    assert SECRET not in repr(repair)
    assert seen_by_the_model(stored_rows(repair.written)[1:]) == seen_by_the_model(session.rows)


_MOVES = {
    "tools": lambda s: s.tool_turn("a", "b"),
    "title": Faulty.title,
    "compact": lambda s: s.whole_turn().compact(2),
    "fork": Faulty.fork,
    "poison": lambda s: s.poisoned_turn().rejected_turn(),
}


@given(st.data())
def test_any_mix_of_faults(tmp_path_factory, data):
    session = Faulty(data.draw(st.sampled_from([0, 0, 1, 2, 3, 4])))
    faults = [
        name for name, version in CASES if version == session.version and name not in FIRST_ONLY
    ]
    names = st.lists(
        st.sampled_from(faults) | st.sampled_from(list(_MOVES)), min_size=2, max_size=8
    )
    for name in data.draw(names.filter(lambda drawn: drawn.count("fork") < 2)):
        _MOVES[name](session) if name in _MOVES else session.add_faults(name)
    repair = upgraded(session.write(tmp_path_factory.mktemp("log") / "log.zstd"))
    header, *rows = stored_rows(repair.written)
    seen = [m for m in seen_by_the_model(rows) if "tool call was interrupted" not in m[1][0]]
    assert seen == seen_by_the_model(session.rows)
    if cut := session.header.get("seedLength"):
        assert rows[header["seedLength"]] == session.rows[cut] | {"seq": header["seedLength"]}


@pytest.mark.parametrize(
    ("fault", "is_needed"),
    [
        *((name, True) for name in ("plugin event", "no ids", "empty call id", "half surrogates")),
        *((name, True) for name in ("second end-seed", "closers under a live writer")),
        *((name, False) for name in ("old descriptor", "source of own kind", "rewind marker")),
    ],
)
def test_without_a_release_only_what_the_logs_own_needs_is_done(tmp_path, fault, is_needed):
    log = Faulty().add_faults(fault).write(tmp_path / "log.zstd")
    repair = dshlab.repair_log(log, output=tmp_path / "repaired.zstd")
    assert (bool(repair.changes), repair.refused) == (is_needed, [])
    refusing = {name for each in Diagnosis(repair.written).refusals for name in each.releases}
    assert "0.1.2rc1" not in refusing
    hints = [note for note in repair.notes if f"--release {NEWEST}" in note]
    assert len(hints) == (NEWEST in refusing)


def test_the_plan_names_what_is_set_aside_and_no_setting_changes(cli, tmp_path):
    session = Faulty()
    session.add("approval/policy", {"policy": "never"})
    session.add_faults(
        "plugin event", "preset with origin", "source of own kind", "second end-seed"
    )
    log = session.write(tmp_path / "log.zstd")
    run = cli("repair", log, "--release", NEWEST, "--output", "new.zstd", "--json")
    said = " ".join(change["description"] for change in run.json["changes"] if change["sets_aside"])
    assert all(word in said for word in ("guard/detection", "origin", "team-command", "end-seed"))
    rows = stored_rows(tmp_path / "new.zstd")
    assert [r["data"] for r in rows if r["type"] == "approval/policy"] == [{"policy": "never"}]
    assert f"--release {NEWEST} --apply" in cli("repair", log, "--release", NEWEST).out


def test_a_descriptor_and_a_source_keep_all_that_they_may(tmp_path):
    session = Faulty().add_faults("old descriptor", "source with summary", "source of own kind")
    rows = stored_rows(upgraded(session.write(tmp_path / "log.zstd")).written)[1:]
    descriptor = first(session, "subagent/descriptor")
    assert rows[descriptor["seq"]]["data"] == descriptor["data"] | {"version": 3}
    sources = [row["data"]["source"] for row in rows if row["type"] == "user/message"]
    assert [source for source in sources if source != {"kind": "user"}] == [
        {"kind": "plugin", "plugin": "notes", "form": "recall"},
        {"kind": "plugin", "plugin": "team-command"},
    ]


def test_a_newer_stock_event_is_never_marked(tmp_path):
    session = Faulty(4).poisoned_turn()
    session.add("workspace-root/change", {"cwd": "/tmp"})
    repair = dshlab.repair_log(session.write(tmp_path / "log.zstd"), output=tmp_path / "new.zstd")
    assert "ignorable" not in stored_rows(repair.written)[-1]


def test_a_log_cannot_go_back_to_an_older_release(cli, tmp_path):
    run = cli("repair", Faulty(4).write(tmp_path / "log.zstd"), "--release", "0.1.2rc1")
    assert (run.status, "cannot go back" in run.err) == (2, True)


@pytest.mark.parametrize("has_citations", [True, False])
def test_two_calls_without_ids_are_paired_only_by_their_citations(tmp_path, has_citations):
    session = Faulty(4)
    session.open_step()
    calls = [{"type": "tool-call", "id": "", "name": "read", "arguments": a} for a in ("1", "2")]
    session.reply(*calls)
    seqs = {
        c["arguments"]: session.add(
            "tool/call", {**session.step, "callId": "", "name": "read", "arguments": c["arguments"]}
        )
        for c in calls
    }
    for arguments in ("2", "1"):
        session.call_seqs = {"": seqs[arguments]} if has_citations else {}
        session.result("", [text(arguments)])
    session.close_step()
    repair = dshlab.repair_log(session.write(tmp_path / "log.zstd"), output=tmp_path / "new.zstd")
    assert [found.code for found in repair.refused] == ["empty-call-id"] * (not has_citations)
    if has_citations:
        data = [row["data"] for row in stored_rows(repair.written)[1:]]
        asked = {each["callId"]: each["arguments"] for each in data if "callId" in each}
        results = [each["message"] for each in data if "toolCallId" in each.get("message", {})]
        assert {m["toolCallId"]: m["content"][0]["text"] for m in results} == asked
        assert len(asked) == 2


@pytest.mark.parametrize(("name", "stored_as"), [("log.zstd", "a.jsonl"), ("log.jsonl", "a.zstd")])
def test_a_log_is_stored_as_its_name_promises(tmp_path, name, stored_as):
    session = Faulty()
    log = session.write(tmp_path / stored_as).rename(
        tmp_path / f"session.jsonl{name[3:].removesuffix('.jsonl')}"
    )
    assert [change.kind for change in dshlab.repair_log(log, apply=True).changes] == ["re-encode"]
    assert stored_rows(log) == [session.header, *session.rows]


def _two_workers(tmp_path, interleaved=False):
    session = Faulty()
    at = len(session.rows)
    other = copy.deepcopy(session)
    other.rows += second_writer(session, at, lambda s: s.whole_turn("from the other"))
    session.tool_turn("a").whole_turn("from the last")
    strays = other.rows[at:]
    session.strays = [(at, strays[:9]), (at + 4, strays[9:])] if interleaved else [(at, strays)]
    return session.write(tmp_path / "sessions/--ws--/handmade/session.jsonl.zstd"), session, other


@pytest.mark.parametrize("interleaved", [False, True])
def test_two_working_writers_are_offered_a_session_each(cli, tmp_path, interleaved):
    log, session, other = _two_workers(tmp_path, interleaved)
    before = log.read_bytes()
    run = cli("repair", log, "--apply")
    assert (run.status, "--split" in run.out, log.read_bytes()) == (1, True, before)

    run = cli("repair", log, "--split", "--apply", "--json")
    assert [(b["session_id"], b["own_turns"]) for b in run.json["branches"]] == [
        ("handmade", 2),
        ("handmade-branch-2", 1),
    ]
    assert stored_rows(log) == [session.header, *session.rows]
    branch = tmp_path / "sessions/--ws--/handmade-branch-2/session.jsonl.zstd"
    assert stored_rows(branch) == [other.header | {"id": "handmade-branch-2"}, *other.rows]

    # An undo leaves the branch, and a second split finds it there or takes the next name.
    for expected in ("handmade-branch-2", "handmade-branch-3"):
        assert cli("repair", log, "--undo").status == 0
        kept = branch.read_bytes()
        run = cli("repair", log, "--split", "--apply", "--json")
        assert (run.json["branches"][1]["session_id"], branch.read_bytes()) == (expected, kept)
        other.header["id"] = "handmade-branch-2"
        other.whole_turn("used since").write(branch)


def test_a_row_that_either_writer_could_have_written_is_refused(tmp_path):
    session = Faulty()
    at = len(session.rows)
    strays = second_writer(session, at, lambda s: s.whole_turn("other"))
    session.whole_turn("mine")
    session.strays = [(at, strays[:5]), (at + 5, strays[5:])]
    repair = dshlab.repair_log(session.write(tmp_path / "log.zstd"), split=True)
    assert "either of two processes" in repair.refused[0].message


def test_citations_that_a_repair_by_hand_left_stale_are_made_again(tmp_path):
    session = Faulty().tool_turn("a")
    healthy = copy.deepcopy(session.rows)
    for row in session.rows[12:]:
        if "sourceEventSeqs" in row:
            row["sourceEventSeqs"] = [seq - 2 for seq in row["sourceEventSeqs"]]
    assert stored_rows(upgraded(session.write(tmp_path / "log.zstd")).written)[1:] == healthy


def test_a_second_writer_that_began_at_seq_0_is_not_joined_to_the_first(tmp_path):
    earlier, later = Faulty().title(), Faulty().tool_turn("a").whole_turn("from the last")
    for row in later.rows:
        row["time"] += 1000
    header, *first_rows = earlier.lines()
    frames = [header, b"".join(first_rows), b"".join(later.lines()[1:])]
    log = write_frames(tmp_path / "log.zstd", frames)
    repair = dshlab.repair_log(log, split=True, output=tmp_path / "new.zstd")
    assert [stored_rows(each.written)[1:] for each in repair.branches] == [later.rows, earlier.rows]


def test_the_plan_names_a_torn_end_after_a_second_writer(tmp_path):
    log = Faulty().add_faults("second end-seed").write(tmp_path / "log.zstd")
    log.write_bytes(log.read_bytes()[:-20])
    kinds = [change.kind for change in dshlab.repair_log(log).changes]
    assert kinds == ["drop-branch", "drop-torn-tail"]
