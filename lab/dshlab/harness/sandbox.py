"""A scratch folder, a loopback-only network where there can be one, and one process at a time."""

import json
import os
import socket
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from dshlab.harness.errors import HarnessError, HarnessUnavailable, LaunchFailed

_SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Sandbox:
    """The lab's side of a supervisor. Closing it, or losing it, leaves nothing behind.

    `model_listener` and `probe_listener` are the only sockets that an isolated process can reach.
    """

    def __init__(self) -> None:
        isolated = _isolated_supervisor()
        self.network_isolated = isolated is not None
        self._supervisor, scratch, listeners = isolated or _plain_supervisor()
        self.model_listener, self.probe_listener = listeners
        self._dismiss = weakref.finalize(self, _dismiss, self._supervisor, listeners, os.getpid())
        self.root = Path(scratch)
        self.home = self.root / "dsh"
        self.workspace = self.root / "workspace"
        self.output = self.root / "stderr.txt"
        for name in ("dsh", "workspace", "user", "tmp"):
            (self.root / name).mkdir()

    def start(self, command: Sequence[str], env: Mapping[str, str]) -> int:
        """Replace the running process, and return the new one's id."""
        answer = self._order(
            do="start",
            command=list(command),
            env={**self._environment(), **env},
            cwd=str(self.workspace),
            output=str(self.output),
        )
        if "error" in answer:
            raise HarnessUnavailable(f"Cannot run {command[0]}: {answer['error']}.")
        return int(answer["pid"])

    def exit_status(self) -> int | None:
        """None while the process runs."""
        status: int | None = self._order(do="poll")["status"]
        return status

    def kill(self) -> float | None:
        """End the process, and return its peak memory in MiB where the system still knows it."""
        peak_mib: float | None = self._order(do="kill")["peak_mib"]
        return peak_mib

    def close(self) -> None:
        self._dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _environment(self) -> dict[str, str]:
        """Built from nothing, so no key, proxy or path of the user's reaches the process."""
        system_root = os.environ.get("SYSTEMROOT")  # Windows cannot open a socket without it.
        private_home = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA")
        return {
            **dict.fromkeys(private_home, str(self.root / "user")),
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.root / "tmp")),
            **({"SYSTEMROOT": system_root} if system_root else {}),
            "PATH": str(Path(system_root, "System32")) if system_root else os.defpath,
            "LANG": "C.UTF-8",
            "DSH_HOME": str(self.home),
            "DSH_TELEMETRY_DISABLED": "1",
            "DO_NOT_TRACK": "1",
        }

    def _order(self, **order: object) -> dict[str, Any]:
        assert self._supervisor.stdin
        if not self._dismiss.alive:
            raise HarnessError("This harness is closed. Open a new one.")
        with suppress(OSError):
            print(json.dumps(order), file=self._supervisor.stdin, flush=True)
        answer = _read_answer(self._supervisor)
        if not answer:
            raise LaunchFailed("The process that supervises the harness was killed.")
        return answer


@cache
def can_isolate_network() -> bool:
    """Whether the harness runs without a network here. It takes Linux with user namespaces."""
    with Sandbox() as sandbox:
        return sandbox.network_isolated


_Supervised = tuple["subprocess.Popen[str]", str, list[socket.socket]]


def _isolated_supervisor() -> _Supervised | None:
    if sys.platform != "linux":
        return None
    ours, theirs = socket.socketpair()
    with ours, theirs:
        supervisor = _spawn(theirs.fileno())
        greeting = _read_answer(supervisor)
        if not greeting:
            supervisor.communicate()
            return None
        descriptors = socket.recv_fds(ours, 1, 2)[1]
    return supervisor, greeting["scratch"], [socket.socket(fileno=fd) for fd in descriptors]


def _plain_supervisor() -> _Supervised:
    supervisor = _spawn()
    greeting = _read_answer(supervisor)
    if not greeting:
        supervisor.communicate()
        raise HarnessUnavailable("Cannot make a scratch folder for the harness. Check TMPDIR.")
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    return supervisor, greeting["scratch"], listeners


def _spawn(*handover_fd: int) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-P", str(_SUPERVISOR), *map(str, handover_fd)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        pass_fds=handover_fd,
        # Out of reach of Ctrl-C, which would stop it before it has cleared up.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _read_answer(supervisor: "subprocess.Popen[str]") -> dict[str, Any]:
    assert supervisor.stdout
    answer: dict[str, Any] = json.loads(supervisor.stdout.readline() or "{}")
    return answer


def _dismiss(
    supervisor: "subprocess.Popen[str]", listeners: list[socket.socket], owner_pid: int
) -> None:
    if os.getpid() != owner_pid:  # A forked worker is leaving; the sandbox is its parent's.
        return
    supervisor.communicate('{"do": "quit"}\n')
    for listener in listeners:
        listener.close()
