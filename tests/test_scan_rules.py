"""Logs and homes shaped like public reports, and what `scan` must say of each."""

import re
import shutil
from random import Random

import msgspec
import pytest

import dshlab
from dshlab.diagnosis import reading, rules
from dshlab.diagnosis.examination import Diagnosis
from dshlab.harness.builds.releases import RELEASES as PINNED
from dshlab.log.homes import session_folder
from handmade import ROUTE, text, write_frames
from mutants import Mutant, mutant, varied_session
from repair_sessions import REJECTED, SECRET, Session

OLD, MIDDLE, NEW = ALL = list(rules.RELEASES)
NEWER = [MIDDLE, NEW]


def scanned(session, folder):
    log = session.write(folder / session.format.file_name)
    return dshlab.scan(log).sessions[0]


def inject(session, source, without=None):
    session.open_step()
    message = session.message("user", [text(SECRET)], source)
    message.pop(without, None)
    session.add("user/message", message, surfaceOp="append")
    session.close_step()


def second_writer(session):
    session.add("session/end-seed")
    stray = session.rows.pop()
    session.whole_turn().rows.insert(stray["seq"], stray)


def closers_under_a_live_writer(session):
    session.announce("a")
    session.call("a")
    split = len(session.rows)
    session.result("a", error={"name": "ToolOutcomeUnknownError", "code": "TOOL_OUTCOME_UNKNOWN"})
    session.rows[-1]["data"]["message"]["id"] = f"interrupted-tool-result-a-{split}"
    session.add("step/end", session.step)
    session.end_turn("interrupted")
    session.add("session/end-seed")
    closers, session.rows = session.rows[split:], session.rows[:split]
    session.result("a")
    session.close_step()
    session.rows[split:split] = closers


def rewind(session):
    hidden = session.whole_turn().surface[-2:]
    message = session.message("assistant", [], {"kind": "model", **ROUTE})
    session.replace("assistant/message", {**session.step, "message": message}, hidden)


def repeat_a_turn_number(session):
    session.turn -= 1
    session.whole_turn().whole_turn()


def fail_compactions(session, times=18):
    for number in range(times):
        ids = {"compactionId": f"c{len(session.rows)}{number}", "turn": None}
        session.add("compaction/start", ids)
        session.add("compaction/end", {**ids, "error": SECRET}, after_ms=100_000)


def reject_turns(session, times=6):
    for _ in range(times):
        session.rejected_turn()


def edit_a_reply(session):
    session.whole_turn().rows[-3]["data"]["message"]["content"] = [text("edited")]


_SUMMARY = {"kind": "plugin", "plugin": "p", "form": "recall", "summary": SECRET}
_PLAIN, _UPGRADE = "repair", "repair --release 0.2.1rc2"
# The format, the edit, and then the code, severity, refusing releases and advice.
_KEEP_NONE = "repair --keep-turns 0"
CASES = {
    "second writer": (0, second_writer, "seq-break", "damage", ALL, _PLAIN),
    "live writer": (0, closers_under_a_live_writer, "seq-break", "damage", ALL, _PLAIN),
    "plugin event": (0, lambda s: s.add("x/y"), "unknown-event", "warning", ALL, _UPGRADE),
    "rewind": (0, rewind, "rewind-marker", "warning", NEWER, _UPGRADE),
    "empty call id": (0, lambda s: s.tool_turn(""), "empty-call-id", "damage", ALL, _PLAIN),
    "v0 without id": (
        0, lambda s: inject(s, {"kind": "user"}, "id"), "missing-message-id", "damage", ALL, _PLAIN
    ),
    "v4 without id": (
        4, lambda s: inject(s, {"kind": "p"}, "id"), "missing-message-id", "damage", [NEW], _PLAIN
    ),
    "summary": (0, lambda s: inject(s, _SUMMARY), "bad-source", "warning", NEWER, _UPGRADE),
    "own kind": (0, lambda s: inject(s, {"kind": "p"}), "bad-source", "warning", NEWER, _UPGRADE),
    "v3 source in v4": (4, lambda s: inject(s, _SUMMARY), "bad-source", "damage", [NEW], _PLAIN),
    "v4 turn repeated": (4, repeat_a_turn_number, "turn-order", "damage", [NEW], _PLAIN),
    "v3 turn repeated": (3, repeat_a_turn_number, "turn-order", "warning", [NEW], _UPGRADE),
    "edited reply": (3, edit_a_reply, "reply-mismatch", "warning", [NEW], _UPGRADE),
    "v0 surrogate": (0, lambda s: s.whole_turn("\ud83d"), "lone-surrogate", "warning", [], _PLAIN),
    "v4 surrogate": (4, lambda s: s.whole_turn("\ud83d"), "lone-surrogate", "warning", [], _PLAIN),
    "rejected": (4, reject_turns, "failing-turns", "warning", [], None),
    "compaction": (4, fail_compactions, "failing-compaction", "warning", [], _KEEP_NONE),
    "newer stock": (4, lambda s: s.add("subagent-name/bound"), "newer-event", "note", [NEW], None),
    "late in v3": (3, lambda s: s.add("workspace/changes"), "newer-event", "note", [MIDDLE], None),
    "stock or not": (4, lambda s: s.add("x/y"), "unknown-event", "warning", [NEW], None),
    "v4 plugin": (4, lambda s: s.add("plugin:x/y"), "unknown-event", "warning", [NEW], _PLAIN),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_each_reported_shape(cli, tmp_path, case):
    version, edit, code, severity, releases, advice = CASES[case]
    edit(session := Session(version))
    health = scanned(session, tmp_path)
    [found] = health.findings
    command = found.next_command and re.sub(
        f" '?{re.escape(health.path)}'?", "", found.next_command
    )
    assert (found.code, found.severity, health.refused_by) == (code, severity, releases)
    assert command == (advice and f"dshlab {advice}")
    run = cli("scan", health.path)
    assert run.status == (severity != "note")
    assert SECRET not in run.out
    assert "ignorable" not in run.out
    if advice in (_PLAIN, _UPGRADE):
        assert cli(*advice.split(), health.path, "--output", "repaired").status == 0
        assert dshlab.scan(tmp_path / "repaired").sessions[0].is_healthy


def test_the_field_cases_themselves(shared):
    found = {
        session.path.split("field-cases")[1][1:].rpartition("session")[0][:-1]: session
        for session in dshlab.scan(shared / "field-cases").sessions
    }
    opened = {name for name, session in found.items() if NEW not in session.refused_by}
    assert opened >= {"v0-half-surrogate", "v4-every-turn-rejected", "v4-compaction-keeps-failing"}
    refused = found.keys() - opened
    assert [name for name in refused if found[name].is_healthy] == ["v4-side-conversation"]
    assert not opened & {"v4-call-id-twice", "v4-message-without-id", "v4-turn-number-repeated"}
    assert [each.code for each in found["v4-side-conversation"].findings] == ["unknown-field"]


def test_failures_count_only_while_they_last(tmp_path):
    session = Session(4)
    reject_turns(session)
    fail_compactions(session)
    turns, compactions = scanned(session, tmp_path).findings
    assert (turns.count, turns.error_code, compactions.count) == (6, REJECTED["code"], 18)
    assert "INVALID_REQUEST" in turns.message
    session.whole_turn().compact()
    reject_turns(session, 2)
    fail_compactions(session, 2)
    assert scanned(session, tmp_path).findings == []


def test_a_killed_call_does_not_excuse_the_failures_after_it(tmp_path):
    session = Session()
    session.announce("a")
    session.call("a")
    session.result("a", error={"name": "ToolOutcomeUnknownError", "code": "TOOL_OUTCOME_UNKNOWN"})
    session.add("step/end", session.step)
    session.end_turn("interrupted")
    reject_turns(session, 3)
    [found] = scanned(session, tmp_path).findings
    assert (found.code, found.severity, found.count) == ("failing-turns", "warning", 3)


def test_an_error_code_or_a_key_that_is_text_is_not_shown(cli, tmp_path):
    session = Session()
    for _ in range(3):
        session.open_step()
        session.fail_turn({"message": "no", "code": SECRET, f"{SECRET} ": 1})
    out = cli("scan", scanned(session, tmp_path).path, "--json").out
    assert ("failing-turns" in out, "bad-field" in out, SECRET in out) == (True, True, False)


def test_turns_rejected_before_a_repair_raise_no_alarm(tmp_path):
    session = Session().poisoned_turn()
    reject_turns(session)
    health = scanned(session, tmp_path)
    assert [found.code for found in health.findings] == ["dangling-tool-call"]
    dshlab.repair_log(health.path, output=tmp_path / "repaired")
    assert dshlab.scan(tmp_path / "repaired").sessions[0].is_healthy


@pytest.mark.parametrize("name", ["session.jsonl.zstd", "session.jsonl"])
def test_content_that_belies_the_name(tmp_path, name):
    other = {"session.jsonl.zstd": "log.jsonl", "session.jsonl": "log.zstd"}[name]
    log = Session().write(tmp_path / other).rename(tmp_path / name)
    [found] = dshlab.scan(log).sessions[0].findings
    assert (found.code, found.refused_by) == ("wrong-encoding", ALL)


def test_a_migration_drops_a_damaged_end_unless_a_turn_ends_in_it(tmp_path):
    session = Session()
    session.open_step()
    session.rows[-2]["seq"] += 5
    assert scanned(session, tmp_path).refused_by == [OLD]
    session.close_step()
    assert scanned(session, tmp_path).refused_by == ALL


def test_a_retry_may_have_any_policy_key_in_v4(tmp_path):
    rows = varied_session(4)
    next(row for row in rows if row["type"] == "llm/retry")["data"]["policyKey"] = []
    assert Diagnosis(Mutant(rows, "").write(tmp_path / "log")).findings == []


def test_a_migration_from_v0_reads_only_the_ends_of_a_replacement(tmp_path):
    session = Session().compact()
    session.rows[-3]["surfaceOp"]["op"] = ""
    assert scanned(session, tmp_path).refused_by == [OLD]


def test_spellings_from_before_the_first_release_are_healthy(tmp_path):
    session = Session()
    session.open_step()
    session.rows[-2]["data"]["trigger"] = {"kind": "prompt"}
    old = {"content": [text("hi")], "source": {"kind": "user"}}
    session.add("user/message", old, surfaceOp="append")
    session.add("steering/message", {"turn": session.turn, **old}, surfaceOp="append")
    reply = {**session.step, "content": [text("hi")], "provenance": ROUTE}
    session.add("assistant/message", reply, surfaceOp="append")
    session.add("step/end", session.step)
    session.end_turn("disposed")
    assert scanned(session, tmp_path).findings == []


@pytest.fixture
def home(tmp_path):
    for name in ("a", "b"):
        folder = session_folder(tmp_path / "home", f"/tmp/{SECRET}-{name}", name)
        Session(id=name, cwd=f"/tmp/{SECRET}-{name}").write(folder / "session.jsonl.zstd")
    assert all(session.is_healthy for session in dshlab.scan(tmp_path / "home").sessions)
    return tmp_path / "home"


def decompress_beside(folder):
    return write_frames(folder / "session.jsonl", Session(id="a", cwd=f"/tmp/{SECRET}-a").lines())


LAYOUTS = {
    "plain beside": (decompress_beside, "mixed-encoding"),
    "loose": (lambda f: shutil.copy(f / "session.jsonl.zstd", f"{f}.jsonl.zstd"), "stray-log"),
    "loose, same name": (lambda f: shutil.copy(f / "session.jsonl.zstd", f.parent), "stray-log"),
    "copied": (lambda f: shutil.copytree(f, f.with_name("a.bak")), "misplaced-session"),
    "renamed": (lambda f: f.rename(f.with_name("c")), "misplaced-session"),
    "moved": (lambda f: shutil.move(f, max(f.parents[1].iterdir())), "misplaced-session"),
    "wrong version": (
        lambda f: (f / "session.jsonl.zstd").rename(f / "session.v4.jsonl.zstd"),
        "misplaced-session",
    ),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fault_of_the_layout_names_the_file_to_move(cli, home, layout):
    edit, code = LAYOUTS[layout]
    culprit = str(edit(next(home.glob("sessions/*/a"))))
    run = cli("scan", home, "--json")
    [found] = [found for session in run.json["sessions"] for found in session["findings"]]
    assert (run.status, found["code"], found["file"]) == (1, code, culprit)
    assert culprit in found["message"]
    assert f"{SECRET}-a" not in run.out or layout != "moved"


def test_one_session_is_not_healthy_in_a_home_that_opens_none(home):
    culprit = decompress_beside(next(home.glob("sessions/*/a")))
    _, other = dshlab.scan(next(home.glob("sessions/*/b"))).sessions
    assert other.findings[0].file == str(culprit)


def test_backups_old_formats_and_a_plain_home_are_no_fault(home):
    folder = next(home.glob("sessions/*/a"))
    shutil.copy(folder / "session.jsonl.zstd", folder / "session.jsonl.zstd.bak")
    Session(4, id="a", cwd=f"/tmp/{SECRET}-a").write(folder / "session.v4.jsonl.zstd")
    assert [session.findings for session in dshlab.scan(home).sessions] == [[], []]
    for log in home.rglob("*.zstd"):
        log.unlink()
    decompress_beside(folder)
    assert [session.findings for session in dshlab.scan(home).sessions] == [[]]


def test_the_rules_are_for_the_releases_that_we_run():
    assert {name: release.log_format for name, release in PINNED.items()} == rules.RELEASES


@pytest.mark.parametrize("version", range(5))
def test_the_fast_decoder_hides_no_fault(tmp_path, monkeypatch, version):
    rng = Random(version)
    originals = [varied_session(version), varied_session(version, forked=True)]
    logs = [
        mutant(rng.choice(originals), rng, "id").write(tmp_path / f"{n}.zstd") for n in range(60)
    ]

    def refusals():
        sessions = dshlab.scan(logs, workers=1).sessions
        return [
            Diagnosis(session.path).refusals for session in sessions if session.format is not None
        ]

    fast = refusals()
    refuses_all = msgspec.json.Decoder(bool)
    monkeypatch.setattr(reading.CheckingReader, "usual_decoder", lambda _: refuses_all)
    monkeypatch.setattr(reading._FastDecoder, "decode_new_type", lambda *_: None)
    assert refusals() == fast
    assert sum(map(bool, fast)) > 20
