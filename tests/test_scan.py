import json
import os
import shlex
import subprocess
import sys
from collections import Counter

import pytest

import dshlab
from dshlab.diagnosis.findings import SEVERITY
from dshlab.diagnosis.guard_settings import FILE_NAME, GuardSettings, guard_file_text
from dshlab.log.frames import MAGIC
from dshlab.synth.home import generate_into
from handmade import Handmade, text, write_frames
from repair_sessions import SECRET, Session, appended_by_hand


@pytest.fixture
def findings(tmp_path):
    def scan(session, name="log.zstd"):
        return dshlab.scan(session.write(tmp_path / name)).sessions[0].findings

    return scan


def codes(found):
    return [each.code for each in found]


@pytest.mark.parametrize("version", [0, 3, 4])
@pytest.mark.parametrize(
    ("fault", "code", "status"),
    [
        (None, None, 0),
        ("open-turn", "open-turn", 0),
        ("stalled-turn", "stalled-turn", 1),
        ("dangling-call", "dangling-tool-call", 1),
        ("torn-tail", "torn-tail", 1),
    ],
)
def test_each_generated_fault_and_its_exit_status(cli, tmp_path, version, fault, code, status):
    dshlab.generate(dshlab.Recipe(3_000, version, compactions=1, fault=fault), tmp_path / "log")
    run = cli("scan", "log", "--json")
    found = [each["code"] for session in run.json["sessions"] for each in session["findings"]]
    assert (run.status, found) == (status, [code] if code else [])


def test_triage_keeps_the_three_layers_apart(tmp_path):
    session = Session().tool_turn("x").poisoned_turn(["c"]).rejected_turn().whole_turn()
    [health] = dshlab.scan(session.rejected_turn().write(tmp_path / "log.zstd")).sessions
    [found] = health.findings
    triage = found.triage
    assert (health.tool_call_blocks, health.tool_calls, health.tool_results) == (4, 3, 2)
    assert (found.call_ids, session.rows[found.seq]["type"]) == (["a", "b"], "assistant/message")
    assert (triage.turn, triage.crash, triage.rejected_turns) == (3, "scheduler-symbol", [4, 6])
    assert [(call.state, call.call_seq) for call in triage.calls] == [
        ("outcome-unknown", session.call_seqs["a"]),
        ("never-started", None),
    ]
    assert "does not mean a missing effect" in triage.explanation[1]


def test_other_ends_of_a_poisoned_turn(findings):
    session = Session()
    session.announce("a")
    session.close_step()
    session.announce("b")
    session.fail_turn({"message": SECRET, "code": f"{SECRET}!"}).rejected_turn().compact()
    triages = [found.triage for found in findings(session)]
    assert [(t.crash, t.crash_code) for t in triages] == [("none", None), ("error", None)]
    assert all(triage.compacted_away for triage in triages)


def test_an_open_tail_is_not_poison(findings):
    session = Session()
    session.announce("a", "b")
    session.call("a")
    [found] = findings(session)
    assert (found.code, found.severity, found.call_ids) == ("open-turn", "note", ["a", "b"])


def test_a_result_after_its_step_leaves_the_session_poisoned(findings):
    session = appended_by_hand(Session().poisoned_turn(announced=()), "a")
    [found] = findings(session)
    assert found.triage.calls[0].late_result_seq == len(session.rows) - 1


@pytest.mark.parametrize(
    ("ending", "after_ms", "reloads", "expected"),
    [
        ("interrupted", 0, True, "unknown"),
        (None, 0, True, "loaded again 3,600 s after"),
        ("aborted", 22_000, False, "22 s"),
        ("aborted", 900, False, None),
        ("blocked", 22_000, False, None),
    ],
)
def test_turns_that_never_step(findings, ending, after_ms, reloads, expected):
    session = Session()
    start = session.start_turn()
    session.time -= 1  # Closers copy the last time.
    if ending:
        session.end_turn(ending, after_ms + 1)
    if reloads:
        session.add("session/end-seed", after_ms=3_600_000)
    # With no closer at all, the next turn is out of order too.
    found = [each for each in findings(session.whole_turn()) if each.code != "turn-order"]
    assert [(each.code, each.seq) for each in found] == [("stalled-turn", start)] * bool(expected)
    assert all(expected in each.message for each in found)


def test_a_fork_does_not_repeat_its_parents_stall(findings):
    session = Session()
    session.start_turn()
    session.end_turn("interrupted")
    assert findings(session.fork().whole_turn()) == []


def _stray_message(session):
    Handmade.reply(session, text("stray"))


def _renumbered_by_hand(session):
    session.whole_turn().rows[-3]["sourceEventSeqs"].insert(0, len(session.rows) - 10)
    session.rows[-3]["sourceEventSeqs"].pop()


def _stale_command(session):
    session.compact().rows[-1]["data"]["sourceEventSeq"] -= 2


def _split_pair_in_deltas(session):
    session.whole_turn().rows[-7]["data"]["chunk"]["text"] = "\ud83d"


def _bare_result(session):
    session.tool_turn("a").rows[-3]["data"]["message"]["content"] = "bare"


def _step_left_open(session):
    session.open_step()
    session.end_turn()


_FORKED = {"mode": "one-shot", "provider": "fork"}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda s: s.tool_turn("a").tool_turn("a"), []),
        (lambda s: s.whole_turn("a \u2028 b"), []),
        (lambda s: s.rows.clear(), []),
        (_split_pair_in_deltas, []),
        (lambda s: s.whole_turn("\ud83d").compact(), []),
        (lambda s: s.whole_turn("\ud83d"), ["lone-surrogate"]),
        (lambda s: s.whole_turn(prestep_ms=16_008), ["slow-turn"]),
        (lambda s: s.tool_turn("a", "a"), ["duplicate-call-id"]),
        (lambda s: s.tool_turn(""), ["empty-call-id"]),
        (lambda s: s.tool_turn("a").result("a"), ["orphan-result"]),
        (lambda s: [s.add("x/y"), s.add("x/y"), s.add("x/z")], ["unknown-event"] * 2),
        (lambda s: s.add("x/y", ignorable=True), ["migration-refused"]),
        (lambda s: s.add("subagent/descriptor", {"version": 2, **_FORKED}), ["migration-refused"]),
        (lambda s: s.add("permission/preset", {"preset": "p", "x": 1}), ["migration-refused"]),
        (lambda s: s.header.update(extra=1), ["bad-header"]),
        (lambda s: s.rows.pop(3), ["seq-break"]),
        (lambda s: s.rows.extend(s.rows[-2:]), ["seq-break"]),
        (lambda s: s.rows[3].pop("time"), ["unreadable"]),
        (_stray_message, ["bad-nesting"]),
        (_step_left_open, ["bad-nesting"]),
        (_bare_result, ["bare-content"]),
        (_renumbered_by_hand, ["stale-reference"]),
        (_stale_command, ["stale-reference"]),
    ],
)
def test_odd_and_damaged_shapes(findings, edit, expected):
    session = Session()
    edit(session)
    assert codes(findings(session)) == expected


def test_a_gap_names_its_range_and_a_plain_log_may_have_crlf(findings, tmp_path):
    session = Session()
    log = write_frames(tmp_path / "crlf.jsonl", [x[:-1] + b"\r\n" for x in session.lines()])
    log.write_bytes(log.read_bytes() + b"\r\n")
    assert dshlab.scan(log).sessions[0].findings == []
    del session.rows[3:6]
    assert "seqs 3 to 5" in findings(session)[0].message


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.zstd"])
def test_two_rows_on_one_line_are_damage(tmp_path, name):
    lines = Session().lines()
    lines[3:5] = [lines[3].rstrip() + lines[4]]
    [found] = dshlab.scan(write_frames(tmp_path / name, lines)).sessions[0].findings
    assert (found.code, found.seq) == ("unreadable", 2)


def test_a_length_that_swallows_the_last_frames_is_corruption(tmp_path):
    log = Session().write(tmp_path / "log.zstd")
    content = bytearray(log.read_bytes())
    before_last = content.rindex(MAGIC, 0, content.rindex(MAGIC))
    content[before_last + 7] += 16
    for tail in (b"", MAGIC):
        log.write_bytes(content + tail)
        assert codes(dshlab.scan(log).sessions[0].findings) == ["unreadable"]


@pytest.fixture
def home(tmp_path):
    def place(name):
        return tmp_path / "home/--ws--" / name / "session.jsonl.zstd"

    Session(id="fine").whole_turn(prestep_ms=30).write(place("fine"))
    Session(id="\x1b[2Jsick").poisoned_turn().rejected_turn().write(place("it's $(sick)"))
    dshlab.generate(dshlab.Recipe(20_000, fault="stalled-turn", restarts=1), place("stalled"))
    write_frames(place("headless"), Session().lines()[1:])
    write_frames(place("empty"), [])
    return tmp_path / "home"


def test_which_sessions_are_listed(cli, home):
    def listed(*words):
        sessions = cli("scan", home, "--json", *words).json["sessions"]
        return [session["path"].split("--ws--")[1][1:5] for session in sessions]

    assert listed() == ["empt", "head", "it's", "stal"]
    assert listed("--all") == ["empt", "fine", "head", "it's", "stal"]
    assert listed("--stalled-only") == ["stal"]
    assert "2 logs could not be read" in cli("scan", home, "--stalled-only").err
    assert cli("scan", home).status == 1
    assert cli("scan", home / "--ws--/empty").status == 2


def test_figures_of_a_session(home):
    table = dshlab.scan(home).to_frame().set_index("session_id")
    stalled = table.loc["synthetic-v0-20000-0"]
    assert (stalled.events, stalled.last_cold_prestep_ms) == (20_000, 297)
    assert (stalled.findings, table.loc["fine"].last_warm_prestep_ms) == ("stalled-turn", 30)


def test_output_holds_no_text(cli, home):
    out = cli("scan", home).out
    assert SECRET not in out + cli("scan", home, "--json").out
    assert "\x1b" not in out


@pytest.mark.posix
def test_a_suggested_command_can_be_pasted(cli, home):
    [command] = [line for line in cli("scan", home).out.splitlines() if "dshlab repair" in line]
    assert cli(*shlex.split(command)[2:]).status == 0


def test_a_session_of_the_home_is_named_by_its_id_unless_that_is_ambiguous(
    cli, tmp_path, monkeypatch
):
    def next_command():
        lines = cli("scan").out.splitlines()
        return shlex.split(next(line for line in lines if "next:" in line))[2:]

    monkeypatch.setenv("DSH_HOME", str(tmp_path / "家"))
    recipe = dshlab.Recipe(500, fault="dangling-call")
    log = generate_into(tmp_path / "家", recipe)
    assert next_command() == ["repair", recipe.session_id]
    assert cli(*next_command()).status == 0
    (tmp_path / recipe.session_id).mkdir()
    assert next_command() == ["repair", str(log)]


def test_zones_come_only_from_options_or_a_calibration(cli, tmp_path):
    for version in (0, 4):
        dshlab.generate(dshlab.Recipe(500, version), tmp_path / f"v{version}")

    def zones(*words):
        return [
            s["zone"] for s in cli("scan", "v0", "v4", "--all", "--json", *words).json["sessions"]
        ]

    settings = GuardSettings(format=0, warn_seq=100, danger_seq=500)
    (tmp_path / FILE_NAME).write_text(guard_file_text(settings), encoding="utf-8")
    assert zones() == [None, None]
    assert "zone" not in cli("scan", "v0", "--all").out
    assert zones("--warn-seq", 500) == ["warn", "warn"]
    assert zones("--calibration", tmp_path) == ["danger", None]
    assert cli("scan", "v0", "--warn-seq", 9, "--danger-seq", 5).status == 2


def test_no_stall_is_said(cli, tmp_path):
    run = cli("scan", Session().write(tmp_path / "log.zstd"), "--stalled-only")
    assert (run.status, run.out.splitlines()[0]) == (0, "No stalled turn was found.")


def test_a_thousand_faults_print_a_page(cli, tmp_path):
    session = Session(4)
    for _ in range(1_000):
        session.poisoned_turn()
    log = session.write(tmp_path / "log.zstd")
    out = cli("scan", log).out
    assert len(out) < 5_000
    assert "And 997 more" in out
    assert len(cli("scan", log, "--json").json["sessions"][0]["findings"]) == 1_000


def test_many_sessions_with_one_fault_get_one_command(cli, tmp_path):
    for number in range(8):
        session = Session(id=f"s{number}")
        session.add("x/y", ignorable=True)
        session.write(tmp_path / f"logs/{number}/session.jsonl.zstd")
    out = cli("scan", "logs").out
    assert "migration-refused (warning), in 8 sessions" in out
    assert "And 5 more sessions" in out
    assert "dshlab repair logs --release 0.2.1rc2" in out


def test_only_none_means_the_home(cli, home, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(home))
    with pytest.raises(dshlab.LabError, match="empty"):
        dshlab.scan([])
    run = cli("scan", "--json")
    assert (run.json["homes"], run.json["scanned"]) == ([str(home)], 5)
    assert str(home) in run.err


def test_what_could_not_be_read_is_a_finding(cli, tmp_path, monkeypatch):
    for name in ("fine", "locked"):
        Session(id=name).write(tmp_path / "logs" / name / "session.jsonl.zstd")
    scandir = os.scandir

    def refusing(path):  # Permissions do not stop root.
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    for option in ([], ["--stalled-only"]):
        assert cli("scan", "logs", *option).status == 1
    [session] = cli("scan", "logs", "--json").json["sessions"]
    assert (session["session_id"], session["refused_by"]) == ("locked", [])
    assert "Permission denied" in session["findings"][0]["message"]


def test_a_log_past_a_limit_is_one_finding_that_blames_no_release(tmp_path):
    lines = Session(id="huge").lines()
    huge = b'{"type":"x/y","seq":%d,"time":1,"data":[%b[]]}\n' % (len(lines) - 1, b"[]," * 10**6)
    write_frames(tmp_path / "a/session.jsonl.zstd", [*lines, huge])
    Session().write(tmp_path / "b/session.jsonl.zstd")
    huge, fine = dshlab.scan(tmp_path).sessions
    assert (codes(huge.findings), huge.refused_by, fine.findings) == (["unreadable"], [], [])


def test_a_closed_pipe_keeps_the_exit_status(home):
    command = [sys.executable, "-m", "dshlab", "scan", home]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 1


def test_nothing_is_written(home):
    def state():
        return {path: path.stat().st_mtime_ns for path in home.rglob("*")}

    before = state()
    dshlab.scan(home)
    assert state() == before


def test_the_manual_lists_every_code(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/scan.md").read_text(encoding="utf-8")
    for code, severity in SEVERITY.items():
        assert f"| `{code}` | {severity} |" in manual


def test_field_logs_are_not_damaged_but_few_migrate(shared):
    sessions = dshlab.scan(shared / "field-logs").sessions
    assert all(found.severity != "damage" for session in sessions for found in session.findings)
    refused = Counter(release for session in sessions for release in session.refused_by)
    assert (len(sessions), refused["0.1.2rc1"], refused["0.2.1rc2"]) == (17, 8, 16)


def test_recorded_logs_agree_with_their_recorder(shared):
    for path in (shared / "recorded-logs").rglob("expected.json"):
        expected = json.loads(path.read_text(encoding="utf-8"))
        [session] = dshlab.scan(path.parent / expected["log"]).sessions
        assert set(codes(session.findings)) <= {"dangling-tool-call", "open-turn"}, path
        call_ids = [call_id for found in session.findings for call_id in found.call_ids]
        assert call_ids == expected["danglingCallIds"], path
        assert session.is_healthy == ("poisoned" not in path.parent.name or not call_ids), path
