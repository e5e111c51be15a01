"""The process between the lab and the harness. It is run as a script and imports none of dshlab.

It owns the scratch folder, the wall and the harness process, and takes orders as JSON lines
on stdin. When stdin closes, which happens however the lab ends, it clears everything away.
"""

import ctypes
import errno
import json
import os
import runpy
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dshlab.harness.walls import wall_calls, wall_files, wall_rules, windows_job
else:
    sys.path.append(str(Path(__file__).parent))  # Importing the package would slow each launch.
    if sys.platform == "linux":
        import wall_calls
        import wall_files
        import wall_rules
    elif sys.platform == "win32":
        import windows_job

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def isolate_network(handover_fd: int) -> bool:
    """Move to a network with only loopback, and hand the lab two listening sockets inside it."""
    if sys.platform != "linux" or _libc is None:
        return False
    import fcntl

    user, group = os.geteuid(), os.getegid()
    try:
        # The user namespace needs no root, and keeps even root from rejoining the real network.
        if _libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
            return False
        Path("/proc/self/setgroups").write_bytes(b"deny")
        Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, user))
        Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, group))
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except OSError:
        return False
    with (
        socket.socket(fileno=handover_fd) as lab,
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        socket.send_fds(lab, [b"."], [first.fileno(), second.fileno()])
    return True


@contextmanager
def walled(rules: dict[str, Any] | None) -> Iterator[Callable[[], object] | None]:
    """Gives what a new process calls before it runs anything. That raises if a test gets out."""
    if rules is None:
        yield partial(_libc.prctl, _PR_SET_PDEATHSIG, 9) if _libc else None
        return
    judge, held = socket.socketpair()
    check = wall_rules.WallRules(**rules).check
    threading.Thread(target=wall_calls.serve, args=(held, check), daemon=True).start()
    with judge, tempfile.NamedTemporaryFile(prefix="dshlab-") as outside:
        yield partial(_enter_wall, rules, judge, outside.name)


def _enter_wall(rules: dict[str, Any], judge: socket.socket, outside: str) -> None:
    assert _libc
    assert sys.platform == "linux"
    _libc.prctl(_PR_SET_PDEATHSIG, 9)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    is_read_only = False
    # Either way to confine writes is enough, and the tests below decide.
    with suppress(OSError):
        if rules["own_network"]:
            wall_files.mount_read_only(rules["writable"])
            is_read_only = True
    with suppress(OSError):
        # The harness runs tools and hooks in bubblewrap, which cannot start under Landlock.
        if not (is_read_only and shutil.which("bwrap")):
            wall_files.landlock(rules["writable"])
    metadata = () if is_read_only else wall_rules.METADATA
    calls = (*wall_rules.SIGNALS, *wall_rules.MESSAGES, *metadata)
    wall_calls.hold(calls, judge)

    os.utime(rules["writable"][0])  # A wall that refuses everything is of no use either.
    for escape in (
        lambda: Path(outside).write_bytes(b"."),
        lambda: os.truncate(outside, 0),
        lambda: Path(outside).chmod(0o600),
        lambda: os.kill(os.getppid(), signal.SIGCONT),
        lambda: socket.socket(socket.AF_UNIX).connect(os.devnull),
    ):
        try:
            escape()
        except OSError as error:
            if error.errno in (errno.EROFS, errno.EACCES, errno.ESRCH):
                continue
        raise OSError("the wall does not hold")


def has_wall(scratch: str, own_network: bool) -> bool:
    if sys.platform != "linux":
        return False
    rules = {"writable": [scratch], "lab_ports": [], "tallies": os.devnull}
    with walled({**rules, "own_network": own_network}) as enter:

        def trial() -> None:
            assert enter
            enter()
            os._exit(0)

        try:
            return subprocess.call([sys.executable], preexec_fn=trial) == 0
        except subprocess.SubprocessError:
            return False


class Child:
    def __init__(self, order: dict[str, Any]) -> None:
        self.peak_mib: float | None = None
        with Path(order["output"]).open("wb") as output, walled(order["wall"]) as enter:
            self.process = subprocess.Popen(
                order["command"],
                env=order["env"],
                cwd=order["cwd"],
                stdin=subprocess.PIPE,  # Held open: the harness leaves when its stdin ends.
                stdout=subprocess.DEVNULL,  # It echoes every session event.
                stderr=output,
                start_new_session=True,
                preexec_fn=enter,
            )

    def status(self, *, wait: bool = False) -> int | None:
        """None while it runs. Its peak memory can be had only by reaping it ourselves."""
        if sys.platform != "win32" and self.process.returncode is None:
            pid, status, usage = os.wait4(self.process.pid, 0 if wait else os.WNOHANG)
            if not pid:
                return None
            self.process.returncode = os.waitstatus_to_exitcode(status)
            self.peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return self.process.wait() if wait else self.process.poll()

    def kill(self) -> None:
        """End the harness and whatever it started. On macOS, an orphan has left our family."""
        import psutil

        if sys.platform == "win32":
            with suppress(psutil.Error):
                self.peak_mib = psutil.Process(self.process.pid).memory_info().peak_wset / 2**20
            descendants = []
            seen: set[int] = set()
            while new := windows_job.descendant_pids() - seen:  # One may have started another.
                seen |= new
                for pid in new:
                    with suppress(psutil.Error):
                        descendants.append(psutil.Process(pid))
                        descendants[-1].kill()
        else:
            descendants = psutil.Process().children(recursive=True)
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            for process in descendants:
                with suppress(psutil.Error):
                    process.kill()
        self.status(wait=True)
        self.process.communicate()
        psutil.wait_procs(descendants, timeout=5)


def answer(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def main() -> None:
    if len(sys.argv) > 1 and not isolate_network(int(sys.argv[1])):
        return  # Possibly half inside a namespace, so the lab starts another supervisor.
    if _libc:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Daemons of the harness stay our descendants.
    if sys.platform == "win32":
        windows_job.enter()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    child = None
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="dshlab-"))
    try:
        answer(scratch=scratch, has_wall=has_wall(scratch, own_network=len(sys.argv) > 1))
        for line in sys.stdin:
            order = json.loads(line)
            if order["do"] == "quit":
                break
            if order["do"] == "poll":
                answer(status=child and child.status())
                continue
            ended, child = child, None
            if ended:
                ended.kill()
            try:
                child = Child(order) if order["do"] == "start" else None
            except (OSError, subprocess.SubprocessError) as error:
                answer(error=getattr(error, "strerror", "its walls could not be set up"))
            else:
                answer(pid=child and child.process.pid, peak_mib=ended and ended.peak_mib)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if child:
            child.kill()
        runpy.run_path(str(Path(__file__).parents[2] / "scratch" / "sweeper.py"))["remove"](scratch)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
