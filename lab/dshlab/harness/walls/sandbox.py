"""A scratch folder and one confined process at a time, behind a wall of Linux if possible."""

import json
import os
import select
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
from dshlab.harness.home.mirror import Mirror
from dshlab.scratch import OWN_CONSOLE
from dshlab.scratch.sweeper import remove

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_PRELOAD = Path(__file__).resolve().parents[1] / "plugins" / "preload.cjs"
# To find programs. Windows cannot open a socket without SYSTEMROOT.
_PASSED_ON = ("PATH", "PATHEXT", "COMSPEC", "SYSTEMROOT")


class Sandbox:
    """The lab's side of a supervisor. Closing it, or losing it, leaves nothing behind.

    `model_listener` and `probe_listener` are the only sockets outside that its process can reach.
    """

    def __init__(self) -> None:
        isolated = _isolated_supervisor()
        self._supervisor, greeting, listeners = isolated or _plain_supervisor()
        self.network_isolated = isolated is not None
        self.confines_programs: bool = greeting["has_wall"]
        self.model_listener, self.probe_listener = listeners
        self.root = Path(greeting["scratch"])
        self._dismiss = weakref.finalize(
            self, _dismiss, self._supervisor, listeners, self.root, os.getpid()
        )
        self.home = self.root / "dsh"
        self.workspace = self.root / "workspace"
        self.journal = self.root / "journal.jsonl"
        self.mirror = Mirror(self.root)
        self._output = self.root / "stderr.txt"
        self._make_folders()

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        orders: Mapping[str, object],
        writable: Sequence[Path] = (),
    ) -> int:
        """Replace the running process, and return the new one's id. `orders` go to the preload."""
        folders = [str(self.root), *(str(folder.resolve()) for folder in writable)]
        servers = self.root / "servers"
        remove(str(servers))
        servers.mkdir()
        lab_ports = [s.getsockname()[1] for s in (self.model_listener, self.probe_listener)]
        wall = {
            "writable": folders,
            "lab_ports": lab_ports,
            "own_network": self.network_isolated,
            "tallies": str(servers),
        }
        guard = {
            "root": str(self.root),
            "writable": folders,
            "journal": str(self.journal),
            "servers": str(servers),
            "labPorts": lab_ports,
            "hasWall": self.confines_programs,
            "ownNetwork": self.network_isolated,
        }
        # The executables honour --require, but not --import.
        preload = f"--require {json.dumps(str(_PRELOAD), ensure_ascii=False)}"
        answer = self._order(
            do="start",
            command=list(command),
            env={
                **self._environment(),
                **env,
                "NODE_OPTIONS": f"{preload} {env.get('NODE_OPTIONS', '')}".strip(),
                "DSHLAB_PRELOAD": json.dumps({**orders, **guard}),
            },
            cwd=str(self.workspace),
            output=str(self._output),
            wall=wall if self.confines_programs else None,
        )
        if "error" in answer:
            raise HarnessUnavailable(f"Cannot run {command[0]}: {answer['error']}.")
        return int(answer["pid"])

    def output(self) -> str:
        """What the latest process wrote to stderr."""
        return self._output.read_text(encoding="utf-8", errors="replace")

    def exit_status(self) -> int | None:
        """None while the process runs."""
        status: int | None = self._order(do="poll")["status"]
        return status

    def kill(self) -> float | None:
        """End the process, and return its peak memory in MiB where the system still knows it."""
        peak_mib: float | None = self._order(do="kill")["peak_mib"]
        while select.select([self.probe_listener], [], [], 0)[0]:  # Or the next process gets them.
            self.probe_listener.accept()[0].close()
        return peak_mib

    def reset(self) -> bool:
        """Undo all but the mirror's untouched files, and say whether it is fit to use again."""
        try:
            self.kill()
            self.mirror.sweep()
            self._make_folders()
        except (HarnessError, OSError):
            return False
        return not select.select([self.model_listener], [], [], 0)[0]

    def close(self) -> None:
        self._dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _make_folders(self) -> None:
        for name in ("dsh", "workspace", "user", "tmp"):
            (self.root / name).mkdir(exist_ok=True)

    def _environment(self) -> dict[str, str]:
        """Built from nothing, so no key or proxy of the user's reaches the process.

        Node's compile cache stays off, because the user's DSH boots without it.
        """
        private_home = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA")
        return {
            **dict.fromkeys(private_home, str(self.root / "user")),
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.root / "tmp")),
            **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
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
def can_confine_programs() -> bool:
    """Whether the operating system confines plugins here, with their programs and native code."""
    with Sandbox() as sandbox:
        return sandbox.confines_programs


_Supervised = tuple["subprocess.Popen[str]", dict[str, Any], list[socket.socket]]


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
    return supervisor, greeting, [socket.socket(fileno=fd) for fd in descriptors]


def _plain_supervisor() -> _Supervised:
    supervisor = _spawn()
    greeting = _read_answer(supervisor)
    if not greeting:
        supervisor.communicate()
        raise HarnessUnavailable("Cannot make a scratch folder for the harness. Check TMPDIR.")
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    return supervisor, greeting, listeners


def _spawn(*handover_fd: int) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-P", str(_SUPERVISOR), *map(str, handover_fd)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        pass_fds=handover_fd,
        # Out of reach of Ctrl-C, which would stop it before it has cleared up.
        start_new_session=True,
        creationflags=OWN_CONSOLE,
    )


def _read_answer(supervisor: "subprocess.Popen[str]") -> dict[str, Any]:
    assert supervisor.stdout
    answer: dict[str, Any] = json.loads(supervisor.stdout.readline() or "{}")
    return answer


def _dismiss(
    supervisor: "subprocess.Popen[str]", listeners: list[socket.socket], root: Path, owner_pid: int
) -> None:
    if os.getpid() != owner_pid:  # A forked worker is leaving; the sandbox is its parent's.
        return
    with suppress(OSError), supervisor:
        supervisor.communicate('{"do": "quit"}\n')
    remove(str(root))  # In case the supervisor was killed.
    for listener in listeners:
        listener.close()
