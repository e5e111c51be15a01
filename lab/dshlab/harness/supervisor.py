"""The process between the lab and the harness. It is run as a script and imports none of dshlab.

It owns the scratch folder, the namespaces and the harness process, and takes orders as JSON lines
on stdin. When stdin closes, which happens however the lab ends, it clears everything away.
"""

import ctypes
import json
import os
import runpy
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

_CLONE_NEWUSER, _CLONE_NEWNET, _CLONE_NEWNS = 0x10000000, 0x40000000, 0x20000
_SYS_MOUNT_SETATTR, _AT_RECURSIVE = 442, 0x8000
_MS_BIND, _MS_PRIVATE = 0x1000, 0x40000
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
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


def seal_files(writable: list[str]) -> None:
    """Give this process a view in which all but these folders is read-only. Needs Linux 5.12."""
    assert _libc

    def check(result: int) -> None:
        if result != 0:
            raise OSError(ctypes.get_errno(), "cannot make the file system read-only")

    def set_read_only(folder: str, read_only: bool, flags: int = 0) -> None:
        change = struct.pack("4Q", read_only, not read_only, _MS_PRIVATE, 0)
        check(
            _libc.syscall(_SYS_MOUNT_SETATTR, -1, os.fsencode(folder), flags, change, len(change))
        )

    check(_libc.unshare(_CLONE_NEWNS))
    set_read_only("/", True, _AT_RECURSIVE)
    for folder in writable:
        check(_libc.mount(os.fsencode(folder), os.fsencode(folder), None, _MS_BIND, None))
        set_read_only(folder, False)
    with suppress(OSError):
        set_read_only("/proc", False)  # The harness's own sandbox maps its users there.
    os.chdir(Path.cwd())  # Or it would stay on the read-only side.


def can_seal_files(scratch: str) -> bool:
    if sys.platform != "linux":
        return False
    if (pid := os.fork()) == 0:
        try:
            seal_files([scratch])
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


class Child:
    def __init__(self, order: dict[str, Any]) -> None:
        self.peak_mib: float | None = None
        with Path(order["output"]).open("wb") as output:
            self.process = subprocess.Popen(
                order["command"],
                env=order["env"],
                cwd=order["cwd"],
                stdin=subprocess.PIPE,  # Held open: the harness leaves when its stdin ends.
                stdout=subprocess.DEVNULL,  # It echoes every session event.
                stderr=output,
                start_new_session=True,
                preexec_fn=(lambda: _confine(order["writable"])) if _libc else None,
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
        """End the harness and whatever it started."""
        import psutil

        if sys.platform == "win32":
            with suppress(psutil.Error):
                self.peak_mib = psutil.Process(self.process.pid).memory_info().peak_wset / 2**20
        descendants = psutil.Process().children(recursive=True)
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        self.status(wait=True)
        self.process.communicate()
        psutil.wait_procs(descendants, timeout=5)


def _confine(writable: list[str] | None) -> None:
    assert _libc
    _libc.prctl(_PR_SET_PDEATHSIG, 9)
    if writable:
        seal_files(writable)


def answer(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def main() -> None:
    if len(sys.argv) > 1 and not isolate_network(int(sys.argv[1])):
        return  # Possibly half inside a namespace, so the lab starts another supervisor.
    if _libc:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Daemons of the harness stay our descendants.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    child = None
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="dshlab-"))
    try:
        answer(scratch=scratch, seals_files=len(sys.argv) > 1 and can_seal_files(scratch))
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
        runpy.run_path(str(Path(__file__).parents[1] / "scratch" / "sweeper.py"))["remove"](scratch)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
