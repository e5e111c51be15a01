"""`--apply` on a DSH home, with other writers, kills and a full disk."""

import errno
import os
import re
import shutil
import sys
import time
from itertools import count

import pytest

import dshlab
from dshlab.diagnosis.verification import Verification
from dshlab.harness.errors import HarnessError
from dshlab.harness.verification import Verifier
from dshlab.repair import Aim, files, renumbering, rewrite_log
from repair_faults import Faulty, second_writer
from repair_sessions import Session

UPGRADE = Aim(4)
REPAIRED = ["", ".bak", ".bak.run"]
# One of each kind of cure, so that the repair takes all its passes.
EVERY_CURE = (
    "second end-seed",
    "empty call id",
    "plugin event",
    "half surrogates",
    "rewind marker",
)


class Home:
    def __init__(self, root, *faults):
        session = Faulty(0 if faults else 3).add_faults(*faults).poisoned_turn().rejected_turn()
        self.branch = root / "sessions/--ws--/handmade-branch-2/session.jsonl.zstd"
        if faults:
            at = len(session.rows)
            session.strays.append((at, second_writer(session, at, Faulty.whole_turn)))
            session.tool_turn("last")
        self.log = session.write(root / "sessions/--ws--/handmade" / session.format.file_name)
        self.cache = root / "storages/session_projcache/sessions/handmade.json"
        self.cache.parent.mkdir(parents=True)
        self.cache.write_bytes(b"{}")
        self.old = self.log.read_bytes()
        self.new = rewrite_log(
            self.log, output=root / "new", aim=UPGRADE, split=True
        ).written.read_bytes()

    def names(self):
        names = (path.name.removeprefix(self.log.name) for path in self.log.parent.iterdir())
        return sorted(re.sub(r"\d+\.run$", "run", name) for name in names)

    def assert_whole(self):
        """Returns whether the log is the new one."""
        backups = [path.read_bytes() for path in self.log.parent.glob("*.bak")]
        assert dshlab.find_logs(self.log.parent) == [self.log]
        assert self.log.read_bytes() in (self.old, self.new)
        is_new = self.log.read_bytes() == self.new
        assert not is_new or (backups == [self.old] and not self.cache.exists())
        if branches := list(self.branch.parents[3].glob("*-branch-2.new")):
            assert self.branch.exists() or not is_new
            assert not self.branch.exists() or self.branch.read_bytes() == branches[0].read_bytes()
        return is_new


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.mark.posix
def test_apply_keeps_a_backup_and_the_mode_and_a_second_run_changes_nothing(cli, home):
    home.log.chmod(0o640)
    run = cli("repair", home.log.parent, "--apply", "--json")
    assert (run.status, run.json["backup"]) == (0, f"{home.log}.bak")
    assert home.assert_whole()
    assert home.log.stat().st_mode & 0o777 == 0o640
    home.cache.write_bytes(b"fresh")
    before = files.fingerprint(home.log)
    assert cli("repair", home.log, "--apply", "--json").json["changes"] == []
    assert (files.fingerprint(home.log), home.names()) == (before, REPAIRED)
    assert home.cache.exists()


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_an_earlier_backup_is_never_overwritten(home, monkeypatch, has_hard_links):
    def no_link(*_):
        raise OSError(errno.EPERM, "no hard links here")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", no_link)
    earlier = home.log.with_name(f"{home.log.name}.bak")
    earlier.write_bytes(b"earlier")
    backup = dshlab.repair_log(home.log, apply=True).backup
    assert (earlier.read_bytes(), backup.read_bytes()) == (b"earlier", home.old)
    assert (home.log.read_bytes(), home.names()) == (home.new, ["", ".2.bak", ".2.bak.run", ".bak"])


def test_a_copy_that_came_out_wrong_never_replaces_the_log(home, monkeypatch):
    monkeypatch.setattr(renumbering, "encode_row", lambda _: b"")
    repair = dshlab.repair_log(home.log, apply=True)
    assert (repair.failed, home.assert_whole(), home.names()) == (True, False, [""])


def test_a_failed_verification_writes_nothing(tmp_path):
    log = Session(4).poisoned_turn().write(tmp_path / "session.v4.jsonl.zstd")
    before = log.read_bytes()
    repair = rewrite_log(
        log, apply=True, verify=lambda *_: Verification("0.2.1rc2", False, "refused", None)
    )
    assert (repair.failed, repair.verification.outcome) == (True, "refused")
    assert (list(tmp_path.iterdir()), log.read_bytes()) == ([log], before)


def test_the_plan_is_printed_even_if_the_harness_cannot_verify_it(cli, home, monkeypatch):
    def fail(*_):
        raise HarnessError("The harness did not start.")

    monkeypatch.setattr(Verifier, "verify", fail)
    run = cli("repair", home.log, "--apply", "--verify")
    assert (run.status, "Answer 'a'" in run.out, "did not start" in run.err) == (2, True, True)
    assert not home.assert_whole()


@pytest.mark.posix
def test_a_link_stays_a_link(home, tmp_path):
    link = tmp_path / "link.zstd"
    link.symlink_to(home.log)
    dshlab.repair_log(link, apply=True)
    assert link.is_symlink()
    assert home.assert_whole()


def test_a_hostile_id_deletes_nothing(home):
    victim = home.cache.parents[1] / "victim.json"
    victim.write_bytes(b"{}")
    Session(3, id="../victim").poisoned_turn().write(home.log)
    assert dshlab.repair_log(home.log, apply=True).backup
    assert victim.exists()


@pytest.mark.posix
def test_a_locked_log_is_refused_until_the_lock_is_released(cli, home):
    import fcntl

    with home.log.with_name("session.lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = cli("repair", home.log, "--apply")
        assert (run.status, "locked" in run.err, home.assert_whole()) == (2, True, False)
    assert cli("repair", home.log, "--apply").status == 0
    assert home.names() == [*REPAIRED, "session.lock"]


@pytest.mark.parametrize("moment", ["fsync", "replace"])
def test_a_write_meanwhile_is_kept_and_the_repair_refused(home, monkeypatch, moment):
    real = getattr(os, moment)

    def after_a_write(*arguments):
        monkeypatch.undo()
        with home.log.open("ab") as file:
            file.write(b"more")
        return real(*arguments)

    monkeypatch.setattr(os, moment, after_a_write)
    with pytest.raises(dshlab.LabError, match="changed while"):
        dshlab.repair_log(home.log, apply=True)
    assert (home.log.read_bytes(), home.names()) == (home.old + b"more", [""])


def _in_child(prepare, log):
    """The exit status of a process that applies the repair: 0 done, 2 a full disk, 9 killed."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        prepare()
        rewrite_log(log, apply=True, aim=UPGRADE, split=True)
        status = 0
    except dshlab.LabError as error:
        status = 2 if f"{log}: File too large. {log} is unchanged." in str(error) else 3
    finally:
        os._exit(status)


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_before_any_line_leaves_one_log_or_the_other(tmp_path):
    """Of the lines before which the disk looks the same, the first stands for all."""
    touches_files = ("rewrite_log", "_publish_branch", "rewrite_blocks", "_apply", "_write")
    touches_files += ("new_file", "discard")

    def disk():
        return [(path, *path.stat()[:2], path.stat().st_size) for path in sorted(root.rglob("*"))]

    def die_at(place_number):
        lines, states = set(), []

        def trace(frame, event, _):
            source = frame.f_code.co_filename
            if not (source == files.__file__ or frame.f_code.co_name in touches_files):
                return None
            if (source, frame.f_lineno) not in lines and [state := disk()] != states[-1:]:
                states.append(state)
            lines.add((source, frame.f_lineno))
            if len(states) > place_number:
                os._exit(9)
            return trace

        return lambda: sys.settrace(trace)

    root = tmp_path / "home"
    outcomes = set()
    home = Home(root, *EVERY_CURE)
    shutil.copytree(root, tmp_path / "kept")
    for place_number in count():
        status = _in_child(die_at(place_number), home.log)
        for _ in range(3000):  # Another process removes the drafts.
            if not list(home.log.parent.glob("*.tmp")):
                break
            time.sleep(0.01)
        outcomes.add((status, home.assert_whole()))
        assert home.names() in ([""], ["", ".bak.run"], REPAIRED)
        if status != 9:
            break
        if home.names() != [""]:
            rewrite_log(home.log, apply=True, aim=UPGRADE, split=True)
            assert home.log.read_bytes() == home.new
        shutil.rmtree(root)
        shutil.copytree(tmp_path / "kept", root)
    assert place_number > 10
    assert outcomes == {(9, False), (9, True), (0, True)}


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
@pytest.mark.parametrize("faults", [(), EVERY_CURE])
def test_a_disk_that_fills_during_the_write(tmp_path, faults, share):
    import resource

    home = Home(tmp_path, *faults)
    room = int(len(home.new) * share)
    status = _in_child(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)), home.log)
    assert (status, home.assert_whole(), home.names()) == (2, False, [""])
    assert home.cache.exists()


def test_no_space_from_any_system_call_on(tmp_path, monkeypatch):
    outcomes, real_open = set(), os.open
    for first_failure in range(9):
        home, calls = Home(tmp_path / str(first_failure)), count()

        def failing(real, calls=calls, first_failure=first_failure):
            def call(*arguments, **keywords):
                only_reads = real is real_open and not arguments[1] & os.O_CREAT
                if not only_reads and next(calls) >= first_failure:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*arguments, **keywords)

            return call

        with monkeypatch.context() as patch:
            for name in ("mkdir", "open", "fsync", "chmod", "link", "replace"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                reported = bool(dshlab.repair_log(home.log, apply=True).written)
            except OSError:
                reported = False
        assert home.assert_whole() == reported
        assert home.names() == (REPAIRED if reported else [""])
        outcomes.add(reported)
    assert outcomes == {False, True}
