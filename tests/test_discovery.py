import gzip
import os
import pickle
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dshlab import LabError, LabWarning, LogReader, find_logs, measure_log, scan, trace
from dshlab.log import limits
from dshlab.log.discovery import Survey, resolve_log
from dshlab.log.files import archive_of
from dshlab.log.homes import find_homes, project_key, session_folder
from handmade import Handmade, write_frames

MAIN = b"".join(Handmade().whole_turn("a").whole_turn("字").lines())
SUBAGENT = b"".join(Handmade().whole_turn("b").lines())


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A user's folder, with no DSH home yet."""
    for name in ("DSH_HOME", "APPDATA", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def session(home, session_id, cwd="/p"):
    return write_frames(session_folder(home, cwd, session_id) / "session.jsonl.zstd", [MAIN])


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def export(folder):
    files = {"subagents/a/session.jsonl": SUBAGENT, "session.jsonl": MAIN, "media/1.png": b"x"}
    attached = {"files/ab/abcd/session.jsonl": SUBAGENT}
    return zipped(folder / "dsh-session-s.zip", files | attached)


def test_each_session_is_taken_once_at_its_current_generation(user, monkeypatch):
    one, two = user / "sessions/--a--/one", user / "sessions/--b--/two"
    names = ["session.jsonl.zstd", "session.v3.jsonl.zstd", "session.v10.jsonl.zstd.bak"]
    for path in [*(one / n for n in names), two / "Session.JSONL", user / "profiles" / names[0]]:
        write_frames(path, [])
    (two / "loop").symlink_to(user)
    monkeypatch.setenv("DSH_HOME", str(user))
    current = [one / names[1], two / "Session.JSONL"]
    assert find_logs() == find_logs([user / "sessions", one, current[0]]) == current
    with pytest.raises(LabError, match="holds 2 sessions"):
        measure_log(user)


def test_folder_names_are_escaped_as_the_harness_does(tmp_path):
    assert project_key("C:\\project") == "--C-project--"
    assert project_key("/") == "--root--"
    assert project_key("/字 ~/🙂") == "--~5B57~0020~007E-~D83D~DE42--"
    assert session_folder(tmp_path, None, "..") == tmp_path / "sessions/_no-cwd/~002E~002E"


@pytest.mark.parametrize("settings", [".config", "Library/Application Support", "Roaming"])
def test_no_path_means_every_home(user, monkeypatch, settings):
    monkeypatch.setenv("APPDATA", str(user / "Roaming"))
    with pytest.raises(LabError, match="Set DSH_HOME"):
        find_logs()
    desktop = user / settings / "dsh-desktop/harness"
    in_desktop = session(desktop, "b")
    assert find_logs() == [in_desktop]
    assert [session(user / ".dsh", "a"), in_desktop] == find_logs()
    assert Survey().homes == [user / ".dsh", desktop]
    monkeypatch.setenv("DSH_HOME", str(desktop))
    assert find_homes() == [desktop]


@pytest.mark.parametrize("read", [find_logs, scan, trace])
def test_an_empty_list_is_not_the_home(user, read):
    session(user / ".dsh", "a")
    for nothing in ([], (), user.glob("*.none")):
        with pytest.raises(LabError, match="empty"):
            read(nothing)


def test_a_session_is_named_by_its_id_or_a_unique_start(user, cli):
    ids = ["session-ab12", "session-ab12-fork", "session-AC34", "会话/1"]
    logs = [session(user / ".dsh", name) for name in ids]
    in_desktop = session(user / ".config/dsh-desktop/harness", "session-ff")
    assert list(map(resolve_log, ids)) == logs
    assert find_logs(["ab12", "session-ab12-", "ac", "会", "f"]) == [*logs, in_desktop]
    assert cli("meter", "ac3", "--json").json["total_tokens"] == measure_log(logs[2]).total_tokens
    assert "3 sessions match (session-AC34, session-ab12, " in cli("meter", "a").err
    assert "no session in" in cli("meter", "zz").err
    copy = session(user / ".dsh", "session-ff", "/other")
    assert str(copy.parent) in cli("meter", "session-ff").err
    assert resolve_log(write_frames(user / "ac", [MAIN]).name).name == "ac"


@pytest.mark.posix
def test_bad_links_hide_nothing_and_are_named(user):
    logs = [session(user, name) for name in "az"]
    project = logs[0].parents[1]
    (project / "loop").symlink_to("loop")
    (project / "unplugged").symlink_to(user / "no-such-disk")
    with pytest.warns(LabWarning) as caught:
        assert find_logs(user) == logs
    assert sorted(str(w.message).split(": ")[0] for w in caught) == [
        str(project / "loop"),
        str(project / "unplugged"),
    ]


def test_a_folder_that_cannot_be_listed_is_named(user, monkeypatch):
    open_log, locked_log = session(user, "a"), session(user, "b", "/q")
    locked, scandir = locked_log.parents[1], os.scandir

    def refusing(folder):  # No permission bit stops root.
        if folder == locked:
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    survey = Survey(user)
    assert (survey.logs, [error.path for error in survey.unread]) == ([open_log], [locked])
    with pytest.warns(LabWarning, match="Permission denied"):
        find_logs(user)
    with pytest.raises(LabError, match="Permission denied"):
        find_logs(locked)


def test_a_sessions_folder_does_not_hide_its_siblings(user):
    logs = [session(user / "old", "a"), session(user, "b")]
    session(user / "profiles/web/fixtures", "c")
    session(user / "old/plugin/node_modules/x", "d")
    assert find_logs(user) == logs


def test_an_export_is_read_in_place_with_its_subagents(tmp_path):
    archive = export(tmp_path)
    main, subagent = archive / "session.jsonl", archive / "subagents/a/session.jsonl"
    assert find_logs(tmp_path) == find_logs([archive, main, archive]) == [main, subagent]
    assert resolve_log(archive) == main
    assert resolve_log(str(subagent.parent)) == pickle.loads(pickle.dumps(subagent))
    assert (archive_of(subagent), archive_of(archive)) == (archive, None)
    assert len(trace(archive).turns) == 3
    assert [found.events for found in scan(archive).sessions] == [
        MAIN.count(b"\n") - 1,
        SUBAGENT.count(b"\n") - 1,
    ]
    assert list(tmp_path.iterdir()) == [archive]
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(tmp_path / "unpacked", ["session.jsonl", "subagents/a/session.jsonl"])
    assert measure_log(archive) == measure_log(tmp_path / "unpacked")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(
    "name",
    ["s/session.jsonl.zstd", "会话\\Session.v1.JSONL", "../../session.jsonl", "/session.jsonl"],
)
def test_a_zip_made_by_hand_reads_like_its_log(tmp_path, name, method):
    log = write_frames(tmp_path / f"log{os.path.splitext(name)[1]}", MAIN.splitlines(True))  # noqa: PTH122
    archive = zipped(tmp_path / "any name", {name: log.read_bytes()}, method)
    assert measure_log(archive) == measure_log(log)
    assert archive_of(resolve_log(archive)) == archive
    assert ".." not in resolve_log(archive).parts


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(gzip.compress(MAIN)), "gzip"),
        (lambda path: path.write_bytes(MAIN.decode().encode("utf-16")), "UTF-16"),
        (lambda path: path.write_bytes(MAIN.decode().encode("utf-16-be")), "UTF-16"),
        (lambda path: zipped(path, {"session.jsonl": MAIN.decode().encode("utf-16")}), "UTF-16"),
        (lambda path: zipped(path, {}), "no session log"),
        (lambda path: zipped(path, {"session.jsonl": MAIN}, zipfile.ZIP_BZIP2), "deflate"),
        (lambda path: zipped(path, {"session.jsonl": MAIN, "./session.jsonl": b""}), "twice"),
        (lambda path: path.write_bytes(export(path.parent).read_bytes()[:-30]), "incomplete"),
        (lambda path: zipped(path, {f"{n}/session.jsonl": bytes(600) for n in "ab"}), "limit"),
        (lambda path: zipped(path, {f"media/{n}": b"" for n in range(200)}), "list of files"),
        pytest.param(lambda path: os.mkfifo(path), "not a regular file", marks=pytest.mark.posix),
    ],
)
def test_what_cannot_be_read_gets_its_cause(cli, tmp_path, monkeypatch, make, cause):
    if cause == "list of files":
        monkeypatch.setattr(limits, "MAX_ZIP_DIRECTORY_BYTES", 5_000)
    if cause == "limit":
        monkeypatch.setattr(limits, "MAX_PLAIN_BYTES", 1_000)
    make(tmp_path / "given")
    for command in ("meter", "trace", "scan"):
        run = cli(command, tmp_path / "given")
        assert run.status
        assert cause in run.out + run.err


@given(st.randoms(use_true_random=False))
def test_a_damaged_zip_gives_the_right_rows_or_our_own_error(tmp_path_factory, rng):
    archive = zipped(tmp_path_factory.mktemp("zip") / "a.zip", {"session.jsonl": MAIN})
    rows, data = LogReader(archive).load(), bytearray(archive.read_bytes())
    data[rng.choice([rng.randrange(len(data)), -rng.randint(1, 85)])] ^= 1 << rng.randrange(8)
    damaged = archive.with_name("b.zip")
    damaged.write_bytes(data)
    try:
        assert LogReader(damaged).load() == rows
    except LabError as error:
        assert str(damaged) in str(error)
