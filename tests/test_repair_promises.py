"""The promises of docs/repair.md that no ordinary run puts on trial."""

import errno
import os
import shutil

import pytest

import dshlab
from dshlab.diagnosis.verification import Verification
from dshlab.harness.builds.build import Build
from dshlab.repair import files, rewrite_log
from repair_faults import Faulty
from test_repair_batch import append_event, put
from test_repair_guards import contents, two_writers

pytestmark = pytest.mark.posix


def no_link(*_):
    raise OSError(errno.EPERM, "no hard links here")


def passing(*_):
    return Verification("0.1.2rc1", True, "completed", None)


@pytest.mark.parametrize("flag", ["--apply", "--undo"])
def test_a_change_that_keeps_the_size_is_noticed(cli, tmp_path, monkeypatch, flag):
    log, next_backup = put(tmp_path, "a"), files.next_backup
    if flag == "--undo":
        dshlab.repair_log(log, apply=True)
    before = contents(tmp_path)
    monkeypatch.setattr(files, "next_backup", lambda *a: os.utime(log, (1, 1)) or next_backup(*a))
    run = cli("repair", log, flag)
    assert (run.status, "changed while" in run.err, contents(tmp_path)) == (2, True, before)


def test_the_new_log_and_the_backups_name_reach_the_disk_before_the_swap(tmp_path, monkeypatch):
    log, steps, replace = put(tmp_path, "a"), [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: steps.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: steps.append("swap") or replace(*paths))
    dshlab.repair_log(log, apply=True)
    folder = log.parent.stat().st_ino
    assert steps == [log.stat().st_ino, folder, "swap", folder]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_file_that_takes_the_outputs_name_meanwhile_stays(tmp_path, monkeypatch, has_hard_links):
    log, output = put(tmp_path / "home", "a"), tmp_path / "new"
    if not has_hard_links:
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises(dshlab.LabError, match="File exists"):
        rewrite_log(log, output=output, verify=lambda *_: output.write_text("mine") and passing())
    assert output.read_text() == "mine"


def test_nothing_is_written_into_a_zip_or_a_projects_folder(cli, tmp_path):
    log = put(tmp_path / "home", "a")
    zipped = shutil.make_archive("zipped", "zip", tmp_path / "home")
    (tmp_path / "--ws--/a").mkdir(parents=True)
    before = contents(tmp_path)
    for words, cause in [
        ([log, "--output", f"{zipped}/new"], "lies in a zip"),
        ([log, "--output", "./--ws--/a/new"], "sessions folder"),
        ([zipped, "--apply"], "is a zip"),
        ([zipped, "--undo"], "is a zip"),
    ]:
        run = cli("repair", *words)
        assert (run.status, cause in run.err, contents(tmp_path)) == (2, True, before)


def test_a_branch_gets_the_modes_and_each_new_file_the_owner(tmp_path, monkeypatch):
    log, owners = put(tmp_path, "a", two_writers), {}
    log.chmod(0o640)
    log.parent.chmod(0o710)
    owner = log.stat().st_uid, log.stat().st_gid
    monkeypatch.setattr(os, "chown", lambda path, *ids: owners.update({path.stat().st_ino: ids}))
    branch = dshlab.repair_log(log, apply=True, split=True).branches[1].written
    made = [path.stat() for path in (log, branch, branch.parent)]
    assert [status.st_mode & 0o777 for status in made] == [0o640, 0o640, 0o710]
    assert owners == {status.st_ino: owner for status in made}


def test_a_branch_that_fails_its_verification_stops_the_split(tmp_path):
    log = put(tmp_path, "a", two_writers)
    before, checks = contents(tmp_path), [Verification("0.1.2rc1", False, "error", None), passing()]
    repair = rewrite_log(log, apply=True, split=True, verify=lambda *_: checks.pop())
    assert (repair.failed, contents(tmp_path)) == (True, before)


@pytest.mark.parametrize(("version", "changes"), [("0.2.1rc2", 1), ("0.9.0", 0)])
def test_a_field_is_not_set_aside_for_a_dsh_that_may_know_it(
    tmp_path, monkeypatch, version, changes
):
    monkeypatch.setattr("dshlab.harness.build_of", lambda _: Build(version, 4, tmp_path))
    log = Faulty(4, origin="side").write(tmp_path / "log.zstd")
    assert len(dshlab.repair_log(log, dsh=tmp_path, mark_ignorable=True).changes) == changes


def test_a_gap_is_not_taken_for_a_branch(tmp_path):
    log = put(tmp_path, "a", lambda session: session.whole_turn().rows.pop(5))
    before = contents(tmp_path)
    [found] = dshlab.repair_log(log, apply=True, split=True).refused
    assert ("those before it are missing" in found.message, contents(tmp_path)) == (True, before)


def _a_message(log):
    append_event(log, "user/message", {"content": [{"type": "text", "text": "new"}]})


def _migrated(log):
    os.utime(log, (1, 1))
    Faulty(4, id="a").write(log.with_name("session.v4.jsonl.zstd"))


@pytest.mark.parametrize(
    ("since", "cause"),
    [
        (_a_message, "gained 1 message"),
        (_migrated, "migrated"),
        (lambda log: Faulty(id="b").poisoned_turn().write(log), "another session"),
        (lambda log: log.write_bytes(log.read_bytes() + b"not a frame"), "would lose is unknown"),
    ],
)
def test_an_undo_that_could_lose_something_is_refused(cli, tmp_path, since, cause):
    log = put(tmp_path, "a")
    dshlab.repair_log(log, apply=True)
    since(log)
    before = contents(tmp_path)
    for name in (log, tmp_path):
        run = cli("repair", name, "--undo")
        assert (bool(run.status), contents(tmp_path)) == (True, before)
        assert cause in " ".join((run.out + run.err).split())
