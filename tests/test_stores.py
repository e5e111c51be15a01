"""A SQLite store and a fork's own format are named as the cause, and never called damage."""

import hashlib
import sqlite3
from contextlib import closing

import pytest

import dshlab
from dshlab import LabError
from dshlab.log.homes import session_folder
from repair_sessions import Session

COMMANDS = ("scan", "trace", "meter", "repair", "blame", "calibrate", "replay", "share")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


def stored(home, session_id, *, version=4, is_poisoned=False):
    session = Session(4, id=session_id)
    session.header["version"] = version
    folder = session_folder(home, session.header["cwd"], session_id)
    folder.mkdir(parents=True, exist_ok=True)
    if is_poisoned:
        session.poisoned_turn()
    return session.write(folder / f"session.v{version}.jsonl.zstd")


def sqlite_store(home, *session_ids):
    folder = home / "sessions/.segments"
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "sessions.sqlite")) as database:
        database.execute("CREATE TABLE sessions (id)")
    for session_id in session_ids:
        (folder / f"{hashlib.sha256(session_id.encode()).hexdigest()}.json").write_text("{}")
    return folder / "sessions.sqlite"


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", ["store", "moved", "fork"])
def test_each_command_names_the_cause(cli, home, command, kind):
    if kind != "store":
        stored(home, "a", version=5 if kind == "fork" else 4)
    if kind != "fork":
        sqlite_store(home, "a")
    ran = cli(command, home)
    said = " ".join((ran.out + ran.err).split())
    assert ran.status != 0
    assert ("a fork of DSH" if kind == "fork" else "SQLite store") in said
    assert "/export" in said
    assert "damaged" not in said


def test_the_store_is_named_by_whatever_way_it_is_reached(home):
    database = sqlite_store(home)
    folder = session_folder(home, "/project", "a")
    folder.mkdir(parents=True)
    for path in (None, database, database.parent, home / "sessions", folder.parent, folder, "b"):
        with pytest.raises(LabError, match=r"SQLite store.*/export"):
            dshlab.trace(path)


def test_blame_with_no_session_named_says_why_it_found_none(cli, home):
    stored(home, "a", version=6)
    assert "format v6 probably comes from a fork" in " ".join(cli("blame").err.split())


def test_a_home_that_is_read_in_part_is_not_healthy(cli, home):
    plain, _ = stored(home, "plain"), stored(home, "moved")
    assert cli("scan").status == 0
    sqlite_store(home, "moved")
    for paths in ([home], [plain.parents[1]], [home, plain.parents[1]]):
        found = {
            session.session_id: [(each.code, each.severity) for each in session.findings]
            for session in dshlab.scan(paths).sessions
        }
        not_read = [("not-read", "warning")]
        assert found == {"plain": [], "moved": not_read, ".segments": not_read}
    ran = cli("scan")
    assert (ran.status, "2 not read, 1 healthy" in ran.out) == (1, True)
    assert cli("scan", "--stalled-only").status == cli("repair").status == 1


@pytest.mark.parametrize("successor", ["SQLite store", "session.v5.jsonl.zstd"])
def test_a_stale_file_is_not_repaired(home, successor, monkeypatch):
    log = stored(home, "a", is_poisoned=True)
    assert dshlab.repair_log(log).changes
    if successor == "SQLite store":
        sqlite_store(home, "a")
    else:
        stored(home, "a", version=5)
    before = log.read_bytes()
    monkeypatch.chdir(log.parent)
    for path in (log, log.name):
        with pytest.raises(LabError, match=f"out of date.*{successor}"):
            dshlab.repair_log(path, apply=True)
    dshlab.repair_logs(home, apply=True)
    assert log.read_bytes() == before


def test_a_log_that_the_store_has_not_taken_is_repaired_with_a_caution(home):
    log = stored(home, "a", is_poisoned=True)
    sqlite_store(home, "b")
    repair = dshlab.repair_log(log, apply=True)
    assert repair.written == log
    assert any("SQLite store" in note for note in repair.notes)
