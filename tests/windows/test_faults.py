"""What only Windows does to files and processes."""

import ctypes
import os
import stat
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest

import dshlab
from dshlab.harness.walls.sandbox import Sandbox
from dshlab.log.homes import home_holding, session_folder
from dshlab.log.long_paths import extended, plain
from dshlab.repair.lock import semaphore_names
from dshlab.scratch import scratch_folder
from repair_sessions import Session

DACL = 4
DETACH = """
import subprocess, sys
sleeper = [sys.executable, "-c", "import time; time.sleep(120)"]
print(subprocess.Popen(sleeper, creationflags=subprocess.DETACHED_PROCESS).pid, file=sys.stderr)
"""
SHARE_A_CONSOLE = """
import ctypes, os, psutil
from dshlab.harness.walls.sandbox import Sandbox
from dshlab.scratch import scratch_folder
with scratch_folder(), Sandbox():
    sharing = (ctypes.c_ulong * 256)()
    ctypes.windll.kernel32.GetConsoleProcessList(sharing, len(sharing))
    print(os.getpid() in sharing, any(c.pid in sharing for c in psutil.Process().children()))
"""


def poisoned(folder, **header):
    session = Session(3, **header).poisoned_turn().rejected_turn()
    return session.write(folder / session.format.file_name)


@pytest.fixture
def log(tmp_path):
    return poisoned(tmp_path / "会话")


def assert_refused_whole(log):
    before = log.read_bytes()
    with pytest.raises(dshlab.LabError, match="is unchanged"):
        dshlab.repair_log(log, apply=True)
    assert (list(log.parent.iterdir()), log.read_bytes()) == ([log], before)


def test_a_log_that_is_open_elsewhere_gets_no_false_backup(log):
    with log.open("rb"):
        assert_refused_whole(log)
    assert dshlab.repair_log(log, apply=True).backup.exists()


def test_a_read_only_log_gets_no_false_backup(log):
    log.chmod(stat.S_IREAD)
    assert_refused_whole(log)


def access_list(path):
    security = ctypes.windll.advapi32
    descriptor, size, text = ctypes.create_string_buffer(4096), ctypes.c_ulong(), ctypes.c_wchar_p()
    assert security.GetFileSecurityW(str(path), DACL, descriptor, 4096, ctypes.byref(size))
    to_text = security.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert to_text(descriptor, 1, DACL, ctypes.byref(text), None)
    return text.value.partition("(")[2]


def open_to_everyone(path):
    security, descriptor = ctypes.windll.advapi32, ctypes.c_void_p()
    from_text = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    before = access_list(path)
    assert from_text("D:P(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), DACL, descriptor)
    assert access_list(path) != before
    return access_list(path)


def test_a_repaired_log_keeps_its_access_list(log):
    wanted = open_to_everyone(log)
    assert access_list(dshlab.repair_log(log, apply=True).written) == wanted


def test_a_copy_from_a_zip_gets_the_access_list_of_the_zip(log, tmp_path):
    with zipfile.ZipFile(export := tmp_path / "export.zip", "w") as archive:
        archive.write(log, log.name)
    wanted = open_to_everyone(export)
    assert access_list(dshlab.repair_log(export, output=tmp_path / "copy").written) == wanted


@pytest.fixture
def too_long(monkeypatch):
    """The paths that Windows refuses by default. Wine and some machines have no such limit."""
    used = []

    def watched(call):
        def watch(*args, **options):
            paths = [os.fspath(arg) for arg in args if isinstance(arg, str | Path)]
            used.extend(p for p in paths if len(p) >= 248 and not p.startswith("\\\\?\\"))
            return call(*args, **options)

        return watch

    calls = "stat lstat scandir listdir mkdir rmdir open link rename replace unlink chmod utime"
    for name in [*(f"os.{name}" for name in calls.split()), "io.open"]:
        module, _, call = name.partition(".")
        monkeypatch.setattr(name, watched(getattr(sys.modules[module], call)))
    return used


@pytest.mark.parametrize("letters", [1, 20, 50])
def test_a_session_of_a_long_project_is_found_and_repaired(
    cli, tmp_path, monkeypatch, too_long, letters
):
    home, project = tmp_path / "home", "C:\\" + "项" * letters
    monkeypatch.setenv("DSH_HOME", str(home))
    # Wine cannot resolve a long path, and there are no links here.
    monkeypatch.setattr(os.path, "realpath", lambda path, **_: os.path.normpath(Path.cwd() / path))
    log = poisoned(extended(session_folder(home, project, "handmade")), cwd=project)
    before = log.read_bytes()
    scanned = cli("scan", "--json")
    assert "dangling" in scanned.out, scanned.err
    repair = dshlab.repair_log("handmade", apply=True)
    assert (repair.backup.read_bytes(), repair.left, home_holding(log)) == (before, [], home)
    assert cli("repair", plain(log), "--undo").status == 0
    assert (log.read_bytes(), too_long) == (before, [])


@pytest.mark.parametrize(
    ("usual", "long"), [(r"C:\a\b", r"\\?\C:\a\b"), (r"\\pc\disk\b", r"\\?\UNC\pc\disk\b")]
)
def test_both_spellings_of_a_path(usual, long):
    assert (str(extended(extended(Path(usual)))), plain(Path(long))) == (long, usual)


def test_the_lock_of_a_long_path_has_the_name_that_dsh_gives_it(log):
    assert semaphore_names(extended(log)) == semaphore_names(log)


def test_a_scratch_folder_goes_with_its_long_paths(tmp_path, too_long):
    with scratch_folder(tmp_path) as folder:
        extended(folder / ("a" * 200) / ("b" * 200)).mkdir(parents=True)
    assert (list(tmp_path.iterdir()), too_long) == ([], [])


@pytest.mark.parametrize("is_supervisor_killed", [False, True])
def test_a_detached_child_ends_with_its_sandbox(is_supervisor_killed):
    with Sandbox() as sandbox:
        sandbox.start([sys._base_executable, "-c", DETACH], {}, {})
        while sandbox.exit_status() is None:
            time.sleep(0.05)
        orphan = psutil.Process(int(sandbox.output()))
        if is_supervisor_killed:
            sandbox._supervisor.kill()
        else:
            sandbox.kill()
        orphan.wait(timeout=10)
    assert not sandbox.root.exists()


def test_what_clears_up_does_not_share_the_users_console():
    command = [sys.executable, "-c", SHARE_A_CONSOLE]
    sharing = subprocess.check_output(command, creationflags=subprocess.CREATE_NO_WINDOW)
    assert sharing.split() == [b"True", b"False"]
