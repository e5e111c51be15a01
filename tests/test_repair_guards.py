"""`--apply` and `--undo` beside other writers, under any name of the log, and run by run."""

import os
import struct
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

import dshlab
from dshlab.repair import files, undoing
from repair_faults import Faulty, second_writer
from test_repair_batch import append_event, put

pytestmark = pytest.mark.posix
both_ways = pytest.mark.parametrize("flag", ["--apply", "--undo"])


@contextmanager
def running_dsh(home):
    command = ["dsh", "-c", "print(flush=True); input()"]
    environment = {**os.environ, "DSH_HOME": str(home), "PYTHONHOME": sys.base_prefix}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, executable=sys.executable, env=environment, **pipes) as dsh:
        dsh.stdout.readline()
        yield dsh


def ready_for(flag, home):
    log = put(home, "a")
    if flag == "--undo":
        dshlab.repair_log(log, apply=True)
    return log


def two_writers(session):
    at = len(session.rows)
    session.strays.append((at, second_writer(session, at, Faulty.whole_turn)))
    session.tool_turn("last")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def move_and_link(log, depth, elsewhere):
    """Move the log, or the folder that many levels above it. Returns the log's real path."""
    moved = [log, *log.parents][depth]
    elsewhere.mkdir()
    moved.symlink_to(moved.rename(elsewhere / "moved"))
    return log.resolve()


LINKED = {"log": 0, "session": 1, "project": 2, "sessions": 3, "home": 4}
any_link = pytest.mark.parametrize("depth", LINKED.values(), ids=LINKED)


@both_ways
@any_link
def test_a_running_dsh_is_found_however_the_log_is_named(cli, tmp_path, monkeypatch, flag, depth):
    log = put(tmp_path / "home", "a")
    real = move_and_link(log, depth, tmp_path / "disk")
    if flag == "--undo":
        dshlab.repair_log(log, apply=True)
    (tmp_path / "shortcut").symlink_to(log)
    before = contents(tmp_path)
    monkeypatch.chdir(real.parent)
    names = [real.name, f"../{real.parent.name}/{real.name}", real, log, tmp_path / "shortcut"]
    with running_dsh(tmp_path / "home") as dsh:
        for name in [*names, tmp_path / "home", *(["."] if depth else [])]:
            run = cli("repair", name, flag)
            assert (run.status, f"process {dsh.pid}" in run.err) == (2, True), name
    assert contents(tmp_path) == before
    assert cli("repair", real.name, flag).status == 0


@any_link
@pytest.mark.parametrize("told_by", ["DSH_HOME", "PWD"])
def test_the_cache_and_a_new_branch_are_those_of_the_home_behind_a_link(
    cli, tmp_path, monkeypatch, depth, told_by
):
    home = tmp_path / "home"
    log = put(home, "a", two_writers)
    cache = home / "storages/session_projcache/sessions/a.json"
    cache.parent.mkdir(parents=True)
    cache.touch()
    move_and_link(log, depth, tmp_path / "disk")
    monkeypatch.chdir(log.parent)
    monkeypatch.setenv(told_by, str(home if told_by == "DSH_HOME" else log.parent))
    assert cli("repair", log.name, "--apply", "--split").status == 0
    assert not cache.exists()
    assert (log.parent.with_name("a-branch-2") / log.name).is_file()


def test_output_into_a_sessions_folder_behind_a_link_is_refused(cli, tmp_path, monkeypatch):
    log = put(tmp_path / "home", "a")
    real = move_and_link(log, LINKED["sessions"], tmp_path / "disk")
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    run = cli("repair", log, "--output", real.parents[2] / "new.zstd")
    assert (run.status, "sessions folder" in run.err) == (2, True)


@both_ways
def test_dshs_lock_is_respected_also_where_the_log_is_a_link(cli, tmp_path, monkeypatch, flag):
    import fcntl

    log = put(tmp_path / "home", "a")
    real = move_and_link(log, LINKED["log"], tmp_path / "disk")
    if flag == "--undo":
        dshlab.repair_log(log, apply=True)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    with log.with_name("session.lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = contents(tmp_path)
        for name in (log, real):
            run = cli("repair", name, flag)
            assert (run.status, "locked" in run.err, contents(tmp_path)) == (2, True, before)
    assert cli("repair", log, flag).status == 0


@both_ways
def test_a_second_repair_is_locked_out_until_the_swap(cli, tmp_path, monkeypatch, flag):
    log, swap_in, second = ready_for(flag, tmp_path), files.swap_in, []

    def after_another_try(*arguments):
        monkeypatch.setattr(files, "swap_in", swap_in)
        second.append(cli("repair", log, flag))
        return swap_in(*arguments)

    monkeypatch.setattr(files, "swap_in", after_another_try)
    assert cli("repair", log, flag).status == 0
    assert [(run.status, "another repair" in run.err) for run in second] == [(2, True)]


@pytest.mark.parametrize(
    ("words", "reading"), [([], 0), (["--output", "new"], 1), (["--apply"], 0), (["--apply"], 1)]
)
def test_a_log_that_is_replaced_while_it_is_read_is_not_called_corrupt(
    cli, tmp_path, monkeypatch, words, reading
):
    log = put(tmp_path / "home", "a", lambda s: s.poisoned_turn().rejected_turn())
    winner = dshlab.repair_log(log, output=tmp_path / "winner").written
    repaired, opened, openings = winner.read_bytes(), dshlab.log.text.open_log, []

    def after_the_winner(path):
        if len(openings) == reading:
            winner.replace(log)
        openings.append(path)
        return opened(path)

    monkeypatch.setattr(dshlab.log.text, "open_log", after_the_winner)
    run = cli("repair", log, *words)
    assert (run.status, run.out, "changed while" in run.err) == (2, "", True)
    assert contents(tmp_path) == {log: repaired}


@pytest.mark.parametrize("moment", [(undoing, "_gained"), (os, "replace")], ids=["early", "late"])
def test_a_write_during_an_undo_is_kept_and_the_undo_refused(cli, tmp_path, monkeypatch, moment):
    log, real = ready_for("--undo", tmp_path), getattr(*moment)
    before = contents(tmp_path)

    def after_a_write(*arguments):
        monkeypatch.setattr(*moment, real)
        append_event(log, "turn/start", {"turn": 3})
        before[log] = log.read_bytes()
        return real(*arguments)

    monkeypatch.setattr(*moment, after_a_write)
    run = cli("repair", log, "--undo")
    assert (run.status, "changed while" in run.err, contents(tmp_path)) == (2, True, before)


class Runs:
    """A home whose sessions `a` and `b` need one repair for their release and one for the next."""

    def __init__(self, cli, home):
        self.cli, self.home = cli, home
        self.logs = [put(home, name, self.both) for name in "ab"] + [put(home, "c")]

    @staticmethod
    def both(session):
        session.add_faults("imported").poisoned_turn()

    def state(self):
        return [log.read_bytes() for log in self.logs]

    def apply(self, *words):
        assert self.cli("repair", *words, "--apply").status == 0
        return self.state()

    def undo(self, path=None):
        return self.cli("repair", path or self.home, "--undo").status, self.state()

    def as_of_0_3_0(self):
        for mark in self.home.rglob("*.run"):
            mark.unlink()


@pytest.fixture
def runs(cli, tmp_path):
    return Runs(cli, tmp_path / "home")


@pytest.mark.parametrize("first_by_0_3_0", [False, True])
def test_the_undo_of_a_home_takes_back_the_last_run_and_no_other(runs, first_by_0_3_0):
    original, first = runs.state(), runs.apply(runs.home)
    if first_by_0_3_0:
        runs.as_of_0_3_0()
    for _ in range(2):
        assert runs.apply(runs.home, "--release", "0.2.1rc2")[:2] != first[:2]
        assert [runs.undo(), runs.undo()] == [(0, first), (2, first)]
    assert runs.undo(runs.logs[0]) == (0, [original[0], *first[1:]])


def test_a_repair_of_one_session_is_a_run_too(runs):
    first = runs.apply(*runs.logs[:2])
    runs.apply(runs.logs[2])
    assert [runs.undo(), runs.undo()] == [(0, first), (2, first)]


def test_the_newest_backups_of_0_3_0_are_put_back_once(runs):
    original, first = runs.state(), runs.apply(runs.home)
    runs.apply(runs.home, "--release", "0.2.1rc2")
    runs.as_of_0_3_0()
    undone = [*first[:2], original[2]]
    assert [runs.undo(), runs.undo()] == [(0, undone), (2, undone)]


def test_an_undo_that_stopped_halfway_can_be_finished(runs):
    first = runs.apply(runs.home)
    runs.apply(runs.home, "--release", "0.2.1rc2")
    runs.undo(runs.logs[0])
    assert runs.undo() == (0, first)


def test_two_undos_of_a_home_at_once_go_back_one_run(runs, monkeypatch):
    first = runs.apply(runs.home)
    runs.apply(runs.home, "--release", "0.2.1rc2")
    lock = undoing.session_lock

    def after_the_other(log):
        monkeypatch.setattr(undoing, "session_lock", lock)
        runs.undo()
        return lock(log)

    monkeypatch.setattr(undoing, "session_lock", after_the_other)
    assert runs.undo() == (1, first)


def test_a_repair_that_failed_is_not_the_last_run(runs, monkeypatch):
    def fail(*_):
        raise OSError

    original = runs.state()
    runs.apply(runs.logs[0])
    with monkeypatch.context() as patch:
        patch.setattr(files, "swap_in", fail)
        assert runs.cli("repair", runs.logs[1], "--apply").status == 2
    assert runs.undo() == (0, original)


@pytest.mark.parametrize("error", [OSError, SystemError])
@pytest.mark.parametrize("asked", ["cmdline", "environ"])
def test_a_process_that_macos_will_not_show_hides_no_dsh(cli, tmp_path, monkeypatch, asked, error):
    log, ask = put(tmp_path / "home", "a"), getattr(psutil.Process, asked)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))

    def refuse(process):
        if asked == "environ" or process.pid != dsh.pid:
            raise error
        return ask(process)

    with running_dsh(tmp_path / "home") as dsh:
        monkeypatch.setattr(psutil.Process, asked, refuse)
        run = cli("repair", log, "--apply")
    assert (run.status, "DSH is running" in run.err) == (2, True)


@pytest.mark.posix
@pytest.mark.skipif(sys.platform != "linux", reason="Linux keeps the list in an attribute")
def test_a_repaired_log_keeps_its_access_list(tmp_path):
    log, name, no_id = put(tmp_path, "a"), "system.posix_acl_access", 2**32 - 1
    # The owner, one named user, the group, the mask and the others.
    entries = [(1, 6, no_id), (2, 4, os.getuid()), (4, 0, no_id), (16, 4, no_id), (32, 0, no_id)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(log, name, listed)
    assert dshlab.repair_log(log, apply=True).backup
    assert os.getxattr(log, name) == listed


@pytest.mark.parametrize("then", ["--undo", "--apply"])
def test_a_backup_that_a_failed_swap_could_not_remove_is_not_taken_for_one(runs, monkeypatch, then):
    """As on Windows, when a program opens the log just after the check."""
    log, upgrade = runs.logs[0], ("--release", "0.2.1rc2")
    original, first = runs.state(), runs.apply(log)

    def refusing(real, is_open):
        def call(*paths, **options):
            if is_open(*map(str, paths)):
                raise PermissionError
            return real(*paths, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refusing(os.replace, lambda _, to: to == str(log)))
        patch.setattr(os, "unlink", refusing(os.unlink, lambda path: path.endswith(".bak")))
        assert runs.cli("repair", log, *upgrade, "--apply").status == 2
    assert files.backups(log)[2].samefile(log)
    if then == "--apply":
        runs.apply(log, *upgrade)
        assert runs.undo(log) == (0, first)
    assert (runs.undo(log), files.backups(log)) == ((0, original), {})
