"""A whole home, undoing, zips, and the guards around a user's files."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import dshlab
from dshlab.diagnosis.verification import Verification
from dshlab.log.processes import is_dsh
from dshlab.log.rewriter import FrameWriter, encode_row
from dshlab.repair.lock import semaphore_names
from dshlab.text import shell_word
from repair_faults import Faulty
from repair_sessions import SECRET, stored_rows


def put(home, name, build=Faulty.poisoned_turn):
    session = Faulty(id=name, cwd="/ws")
    build(session)
    return session.write(home / "sessions/--ws--" / name / "session.jsonl.zstd")


def append_event(log, event_type, data):
    rows = stored_rows(log)[1:]
    event = {"type": event_type, "seq": len(rows), "time": rows[-1]["time"] + 1, "data": data}
    with log.open("ab") as file:
        FrameWriter(file).write(encode_row(event))


def test_a_home_is_repaired_in_one_batch_and_a_failure_stops_nothing(cli, tmp_path):
    home = tmp_path / "home"
    put(home, "a-garbage").write_bytes(b"not a log\n")
    gap = put(home, "b-gap", lambda s: s.whole_turn().rows.pop(5))
    curable = [
        put(home, "c-poisoned"),
        put(home, "d-old", lambda s: s.add_faults("old descriptor")),
    ]
    healthy = put(home, "e-healthy", Faulty.whole_turn)
    (home / "sessions/--ws--/stray.jsonl.zstd").write_bytes(healthy.read_bytes())
    before = {log: log.read_bytes() for log in home.rglob("*.zstd")}

    def files():
        return {path: path.read_bytes() for path in home.rglob("*.zstd*") if path.suffix != ".run"}

    plan = cli("repair", home, "--release", "0.2.1rc2")
    assert "5 sessions: 2 can be repaired; 2 refused or failed; 1 with nothing" in plan.out
    assert "stray.jsonl.zstd" in plan.out
    assert (plan.status, files(), SECRET in plan.out) == (1, before, False)
    run = cli("repair", home, "--release", "0.2.1rc2", "--apply", "--json")
    outcomes = {Path(each["path"]): each for each in run.json["sessions"]}
    assert [log for log, each in outcomes.items() if each["backup"]] == curable
    assert [Path(outcomes[log]["backup"]).read_bytes() for log in curable] == [
        *map(before.get, curable)
    ]
    assert (outcomes[gap]["refused"][0]["code"], outcomes[healthy]["changes"]) == ("seq-break", [])
    assert (run.status, "a-garbage" in run.err) == (1, True)
    assert (cli("repair", home, "--undo").status, files()) == (0, before)


def test_a_note_names_its_sessions_and_gives_the_whole_command(cli, tmp_path):
    home = tmp_path / "home"
    for name in "ab":
        put(home, name, lambda s: s.add_faults("old descriptor"))
    newer = Faulty(4, id="c", cwd="/ws").whole_turn()
    newer.add("some/plugin")
    log = newer.write(home / "sessions/--ws--/c/session.v4.jsonl.zstd")
    run = cli("repair", home, "--verify")
    assert "Note: a and 1 more: Release" in run.out and "Note: c: An event" in run.out
    assert f"dshlab repair {shell_word(home)} --release 0.2.1rc2\n" in run.out
    assert f"dshlab repair {shell_word(log)} --mark-ignorable\n" in run.out
    assert f"dshlab scan {shell_word(home)} --verify\n" in run.err


def test_a_batch_verifies_only_the_logs_that_change(tmp_path, monkeypatch):
    put(tmp_path, "a")
    put(tmp_path, "b", Faulty.whole_turn)
    passed = Verification("0.1.2rc1", True, "completed", None)
    monkeypatch.setattr("dshlab.harness.verification.Verifier.verify", lambda *_: passed)
    repairs = dshlab.repair_logs(tmp_path, apply=True, verify=True).sessions
    assert [(r.verification, bool(r.backup)) for r in repairs] == [(passed, True), (None, False)]


def test_a_thousand_faults_print_a_short_plan(cli, tmp_path):
    session = Faulty()
    for number in range(1000):
        session.poisoned_turn(started=[f"a{number}"], announced=())
    run = cli("repair", session.write(tmp_path / "log.zstd"))
    assert (len(run.out) < 2000, "and 994 more" in run.out) == (True, True)


def test_without_a_path_nothing_is_changed(cli, tmp_path, monkeypatch):
    log = put(tmp_path, "a")
    before = log.read_bytes()
    monkeypatch.setenv("DSH_HOME", str(tmp_path))
    assert (cli("repair", "--apply").status, log.read_bytes()) == (2, before)
    assert cli("repair", "--json").json["sessions"][0]["changes"]
    assert "dshlab repair a --apply" in cli("repair", "a").out
    assert cli("repair", "a", "--apply", "--json").json["backup"] == f"{log}.bak"


def test_the_shape_of_the_json_follows_what_was_named(cli, tmp_path):
    log = put(tmp_path / "home", "a")
    zipped = shutil.make_archive("zipped-home", "zip", tmp_path / "home")
    batches = [*log.parents[1:4], zipped]
    for path in (log, log.parent, *batches):
        answer = cli("repair", path, "--json").json
        [repair] = answer["sessions"] if path in batches else [answer]
        assert repair["changes"]


def test_undo_goes_back_one_repair_at_a_time(cli, tmp_path):
    log = put(tmp_path, "a", lambda s: s.add_faults("imported").poisoned_turn())
    states = []
    for flags in ([], ["--release", "0.2.1rc2"]):
        states.append(log.read_bytes())
        assert cli("repair", log, "--apply", *flags, "--json").json["backup"]
    cache = tmp_path / "storages/session_projcache/sessions/a.json"
    cache.parent.mkdir(parents=True)
    cache.touch()
    for state in reversed(states):
        assert (cli("repair", log, "--undo").status, log.read_bytes()) == (0, state)
    assert (cache.exists(), cli("repair", log, "--undo").status) == (False, 2)


@pytest.mark.parametrize("since", ["a turn", "a migration"])
def test_undo_is_refused_once_the_session_has_gone_on(cli, tmp_path, since):
    log = put(tmp_path, "a")
    dshlab.repair_log(log, apply=True)
    if since == "a turn":
        append_event(log, "turn/start", {"turn": 3})
    else:
        Faulty(4, id="a").write(log.with_name("session.v4.jsonl.zstd"))
    before = log.read_bytes()
    for path in (log, log.parent):
        run = cli("repair", path, "--undo")
        assert (run.status, log.read_bytes()) == (1, before)
        assert ("gained 1 turn" if since == "a turn" else "migrated") in run.out


@pytest.mark.parametrize("event", ["session/end-seed", "feedback/record"])
def test_undo_keeps_a_log_that_has_gained_other_events(cli, tmp_path, event):
    log = put(tmp_path, "a")
    before = log.read_bytes()
    dshlab.repair_log(log, apply=True)
    append_event(log, event, {})
    repaired = log.read_bytes()
    run = cli("repair", log, "--undo")
    assert (run.status, log.read_bytes()) == (0, before)
    kept = [path for path in log.parent.iterdir() if path != log and path.suffix != ".run"]
    assert [path.read_bytes() for path in kept] == [repaired] * (event == "feedback/record")
    assert all(path.name.endswith(".undone") and str(path) in run.out for path in kept)


@pytest.mark.parametrize(
    "place",
    [
        "sessions",
        "sessions/--ws--",
        "sessions/--ws--/a",
        pytest.param("link", marks=pytest.mark.posix),
    ],
)
def test_output_into_a_sessions_tree_is_refused(cli, tmp_path, place):
    log = put(tmp_path, "a")
    if place == "link":
        (tmp_path / place).symlink_to(log.parent)
    run = cli("repair", log, "--output", tmp_path / place / "session.jsonl")
    assert (run.status, "sessions folder" in run.err) == (2, True)
    assert not list(tmp_path.rglob("session.jsonl"))


def test_an_export_is_read_and_never_written(cli, tmp_path):
    session = Faulty().poisoned_turn()
    export = tmp_path / "dsh-session-handmade.zip"
    with zipfile.ZipFile(export, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("session.jsonl", b"".join(session.lines()))
        archive.writestr("subagents/b/session.jsonl", b"".join(session.lines()))
    before = export.read_bytes()
    assert str(export / "subagents") in cli("repair", export, "--json").json["notes"][0]
    assert "dshlab repair handmade\n" in cli("repair", export).out
    assert all("--output" in cli("repair", path).out for path in (export, export / "subagents"))
    for flag in ("--apply", "--undo"):
        run = cli("repair", export, flag)
        assert (run.status, "--output FILE" in run.err) == (2, True)
    assert cli("repair", export, "--output", export / "new.jsonl").status == 2
    assert cli("repair", export, "--output", "new.jsonl").status == 0
    assert len(stored_rows(tmp_path / "new.jsonl")) == len(session.rows) + 3
    assert export.read_bytes() == before


@pytest.mark.posix
def test_a_running_dsh_stops_a_repair_of_its_home_only(cli, tmp_path):
    mine, other = put(tmp_path / "mine", "a"), put(tmp_path / "other", "a")
    put(tmp_path / "mine", "b")
    before = mine.read_bytes()
    command = ["dsh", "-c", "print(flush=True); input()"]
    environment = {**os.environ, "DSH_HOME": "mine", "PYTHONHOME": sys.base_prefix}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, executable=sys.executable, env=environment, **pipes) as dsh:
        dsh.stdout.readline()
        for path in (mine, tmp_path / "mine"):
            run = cli("repair", path, "--apply")
            assert (run.status, f"process {dsh.pid}" in run.err) == (2, True)
        assert (mine.read_bytes(), cli("repair", other, "--apply").status) == (before, 0)
    assert cli("repair", mine, "--apply").status == 0


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("node /usr/local/bin/dsh web", True),
        (r"C:\nodejs\node.exe C:\npm\node_modules\@deepseek-ai\dsh\lib\bin.js web", True),
        ("node --import tsx /src/deepseek-harness/apps/cli/bin.ts", True),
        ("/opt/deepseek-harness-sdk-runtime-linux-x64", True),
        (r"C:\Apps\DSH Desktop.exe", True),
        ("/venv/bin/dshlab repair", False),
        ("vim dsh.log", False),
        ("node /src/dsh-plugin/node_modules/typescript/lib/tsserver.js", False),
    ],
)
def test_what_counts_as_dsh(command, expected):
    assert is_dsh([command] if "Desktop" in command else command.split()) == expected


@pytest.mark.posix
def test_the_windows_lock_is_named_as_dsh_spells_its_home(tmp_path, monkeypatch):
    log = put(tmp_path / "Real", "a")
    (tmp_path / "Link").symlink_to(tmp_path / "Real")
    linked = tmp_path / "Link" / log.relative_to(tmp_path / "Real")
    digest = hashlib.sha256(str(linked.with_name("session.lock")).lower().encode()).hexdigest()
    name = f"Local\\dsh-session-lock-{digest}"
    assert (name in semaphore_names(linked), name in semaphore_names(log)) == (True, False)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "Link"))
    assert name in semaphore_names(log)
