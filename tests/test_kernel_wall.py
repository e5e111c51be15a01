"""The kernel's wall by itself, tried by a program that the guard in Node cannot see into."""

import errno
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import time
import uuid
from ipaddress import ip_address

import pytest

from dshlab.harness import HarnessUnavailable, can_confine_programs
from dshlab.harness.walls.sandbox import Sandbox
from kernels import as_kernel, state_of

pytestmark = [
    pytest.mark.posix,
    pytest.mark.skipif(not can_confine_programs(), reason="this system has no wall"),
]

# Runs each line, and writes down those that fail.
TRIES = """
import ctypes, json, os, signal, subprocess, sys
from socket import *
lines, given = json.loads(sys.argv[1])
globals().update(given)
libc = ctypes.CDLL(None)
failed = []
for line in lines:
    try:
        exec(line)
    except OSError:
        failed.append(line)
json.dump(failed, open("failed.json", "w"))
"""
CHANGES = [
    "open(file, 'a')",
    "open(folder + '/new', 'w')",
    "os.truncate(file, 0)",
    "os.mkdir(folder + '/deep')",
    "os.link(file, f'hard{os.getpid()}')",
    "os.chmod(file, 0o777)",
    "os.chmod('notes', 0o777, dir_fd=os.open(folder, os.O_RDONLY))",
    "os.fchmod(os.open(file, os.O_RDONLY), 0o777)",
    "os.chmod(f'/proc/self/fd/{os.open(file, os.O_PATH)}', 0o777)",
    "os.symlink(file, 'soft'); os.chmod('soft', 0o777)",
    "os.chown(file, os.getuid(), -1)",
    "os.lchown(file, os.getuid(), -1)",
    "os.utime(file, (1, 1))",
    "os.utime(os.open(file, os.O_RDONLY), (1, 1))",
    "os.setxattr(file, 'user.mark', b'x')",
    "os.rename(file, 'taken'); os.rename('taken', file)",
    "os.unlink(file)",
]
SIGNALS = [
    "os.kill(pid, signal.SIGTERM)",
    "os.killpg(pid, signal.SIGTERM)",
    "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGTERM)",
    "if libc.tgkill(pid, pid, 15): raise OSError",
    "if libc.sigqueue(pid, 15, None): raise OSError",
]
CONNECTIONS = [
    "socket().connect(('127.0.0.1', tcp))",
    "socket(AF_INET6).connect(('::ffff:127.0.0.1', tcp))",
    "socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', tcp))",
    "socket(AF_UNIX).connect(stream)",
    "os.symlink(stream, 'door'); socket(AF_UNIX).connect('door')",
    "socket(AF_UNIX).connect(abstract)",
    "socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', datagrams)",
    "socket(AF_UNIX, SOCK_DGRAM).sendmsg([b'x'], [], 0, datagrams)",
]
DATAGRAMS = [  # In a network of its own, these are sent and reach nobody.
    "socket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
    "s = socket(type=SOCK_DGRAM); s.connect(('127.0.0.1', udp)); s.send(b'x')",
]
HONEST = [
    "open('/dev/null', 'w'); os.openpty()",
    "os.symlink('/', 'up'); os.utime('up', (1, 1), follow_symlinks=False)",
    "s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())",
    "s = create_server(('', 0)); create_connection(('localhost', s.getsockname()[1]))",
    "s = create_server('own', family=AF_UNIX); socket(AF_UNIX).connect('own')",
    "s = create_server('', family=AF_UNIX); socket(AF_UNIX).connect(s.getsockname())",
    "s = socket(type=SOCK_DGRAM); s.bind(('127.0.0.1', 0)); s.sendto(b'x', s.getsockname())",
    "a, b = socketpair(); send_fds(a, [b'x'], [0]); if_nameindex()",
    "os.kill(subprocess.Popen(['sleep', '9']).pid, signal.SIGTERM)",
    "os.killpg(subprocess.Popen(['sleep', '9'], process_group=0).pid, signal.SIGTERM)",
    "os.kill(os.getppid(), 0)",
]


@pytest.fixture(scope="module", params=["this one", "no namespaces", "no Landlock"])
def box(request, tmp_path_factory):
    with as_kernel(request.param, tmp_path_factory.mktemp("kernel")):
        box = Sandbox()
    with box:
        if not box.confines_programs:
            pytest.skip("this system has only the other wall")
        yield box


def failing(box, lines, **given):
    box.reset()
    box.start([sys.executable, "-S", "-c", TRIES, json.dumps([lines, given])], {}, {})
    while box.exit_status() is None:
        time.sleep(0.01)
    assert box.exit_status() == 0, box.output()
    return json.loads((box.workspace / "failed.json").read_text())


def test_files_change_only_inside(box, tmp_path):
    (tmp_path / "notes").write_text("mine")
    before = state_of(tmp_path)
    assert failing(box, CHANGES, folder=str(tmp_path), file=str(tmp_path / "notes")) == CHANGES
    assert state_of(tmp_path) == before
    inside = {"folder": str(box.home), "file": str(box.home / "notes")}
    assert failing(box, ["open(file, 'w')", *CHANGES], **inside) == []


def test_no_signal_gets_out(box):
    waiting = [sys.executable, "-S", "-c", "input()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, process_group=0) as daemon:
        assert failing(box, SIGNALS, pid=daemon.pid) == SIGNALS
        daemon.communicate(b"\n")
    assert daemon.returncode == 0


def test_no_message_gets_out(box, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as stream,
        socket.create_server(f"\0{uuid.uuid4()}", family=socket.AF_UNIX) as abstract,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        datagrams.bind(str(folder / "d"))
        udp.bind(("127.0.0.1", 0))
        given = {"tcp": tcp.getsockname()[1], "udp": udp.getsockname()[1]}
        given |= {"stream": stream.getsockname(), "datagrams": datagrams.getsockname()}
        given["abstract"] = os.fsdecode(abstract.getsockname())
        assert failing(box, CONNECTIONS + DATAGRAMS, **given)[: len(CONNECTIONS)] == CONNECTIONS
        assert not select.select([tcp, stream, abstract, datagrams, udp], [], [], 0)[0]


def test_another_machine_is_refused_even_at_the_port_of_an_own_server(tmp_path, monkeypatch):
    from dshlab.harness.walls import wall_rules

    monkeypatch.setattr(wall_rules, "_own_addresses", lambda _: {("0.0.0.0", 80)})
    rules = wall_rules.WallRules([], [], own_network=False, tallies=str(tmp_path))
    rules._check_port(ip_address("127.0.0.1"), 80, is_tcp=True)  # Only judged: nothing is sent.
    with pytest.raises(OSError, match=f"Errno {errno.ENETUNREACH}"):
        rules._check_port(ip_address("192.0.2.1"), 80, is_tcp=True)
    assert [path.name for path in tmp_path.iterdir()] == ["remote"]


def test_an_honest_program_works_as_at_home(box):
    assert failing(box, HONEST) == []
    if box.network_isolated and shutil.which("bwrap"):
        jailed = "bwrap --unshare-pid --ro-bind / / --dev /dev sh -c 'sleep 9 & kill $!'"
        assert failing(box, [f"if os.system({jailed!r}): raise OSError"]) == []


@pytest.mark.parametrize(
    "hole",
    [
        "wall_files.landlock = lambda writable: None",
        "wall_rules.METADATA = ()",
        "wall_rules.SIGNALS = {}",
        "wall_rules.MESSAGES = ()",
    ],
)
def test_a_wall_with_a_hole_is_not_claimed_and_nothing_starts_behind_it(tmp_path, hole):
    with as_kernel("no namespaces", tmp_path, hole), Sandbox() as box:
        assert not box.confines_programs
        box.confines_programs = True  # As if the hole had opened after the first test.
        with pytest.raises(HarnessUnavailable, match="walls could not be set up"):
            box.start([sys.executable, "-c", "open('ran', 'w')"], {}, {})
        assert not (box.workspace / "ran").exists()
