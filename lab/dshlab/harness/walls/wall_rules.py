"""Which signals, connections and changes to a file's metadata stay inside the wall."""

import ctypes
import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

assert sys.platform == "linux"

# Which argument is the signal. The first is always its target.
SIGNALS = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2}
MESSAGES = ("connect", "sendto", "sendmsg", "sendmmsg")
_BY_PATH = ("chmod", "chown", "utime", "utimes", "setxattr", "removexattr")
_BY_LINK = ("lchown", "lsetxattr", "lremovexattr")
_BY_DESCRIPTOR = ("fchmod", "fchown", "fsetxattr", "fremovexattr")
# By a folder and a path, and which argument has the flags.
_BY_BOTH = {"fchmodat": None, "futimesat": None, "fchownat": 4, "utimensat": 3}
METADATA = (*_BY_PATH, *_BY_LINK, *_BY_DESCRIPTOR, *_BY_BOTH)

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_BYTES, _ADDRESS_BYTES, _MMSGHDR_BYTES, _DNS_PORT = 4096, 128, 64, 53
# The C library tries these by itself to name a user, and then reads /etc/passwd.
_NAME_SERVICES = ("/run/nscd/", "/run/systemd/userdb/", "/var/lib/sss/")


@dataclass(frozen=True, slots=True)
class WallRules:
    writable: list[str]
    lab_ports: list[int]
    own_network: bool
    tallies: str  # A folder, where `plugins/guard/programs.cjs` counts the refused connections.

    def check(self, name: str, thread: int, args: list[int]) -> None:
        """Raises the `OSError` with which the call must fail."""
        if name in SIGNALS:
            if _int(args[SIGNALS[name]]) and not _may_signal(thread, _int(args[0])):
                raise OSError(errno.ESRCH, name)
        elif name in MESSAGES:
            for address in _addresses(name, thread, args):
                self._check_address(thread, _int(args[0]), address)
        elif not self._is_private(_changed_file(name, thread, args)):
            raise OSError(errno.EROFS, name)

    def _is_private(self, file: str) -> bool:
        is_nameless = not file.startswith("/") or file.startswith("/memfd:")
        return is_nameless or any(map(Path(file).is_relative_to, self.writable))

    def _check_address(self, thread: int, descriptor: int, address: bytes) -> None:
        family, name = int.from_bytes(address[:2], sys.byteorder), address[2:]
        if family == socket.AF_UNIX and not name.startswith(b"\0"):
            file = _resolve(thread, _AT_FDCWD, os.fsdecode(name.partition(b"\0")[0]))
            if not self._is_private(file):
                raise self._refusal(
                    errno.EACCES, "" if file.startswith(_NAME_SERVICES) else "local"
                )
        elif self.own_network or family in (socket.AF_UNSPEC, socket.AF_NETLINK):
            return
        elif family == socket.AF_UNIX:
            if os.fsdecode(name.replace(b"\0", b"@")) not in _own_addresses("unix"):
                raise self._refusal(errno.EACCES, "local")
        elif family in (socket.AF_INET, socket.AF_INET6):
            host = ip_address(name[2:6] if family == socket.AF_INET else name[6:22])
            protocol = os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname")
            host = getattr(host, "ipv4_mapped", None) or host
            self._check_port(host, int.from_bytes(name[:2]), b"TCP" in protocol)
        else:
            raise OSError(errno.EAFNOSUPPORT, "connect")

    def _check_port(self, host: IPv4Address | IPv6Address, port: int, is_tcp: bool) -> None:
        if not (host.is_loopback or host.is_unspecified) or port == _DNS_PORT:
            raise self._refusal(errno.ENETUNREACH, "remote")
        if is_tcp and str(host) == "127.0.0.1" and port in self.lab_ports:
            return
        reached = {str(host), "::", "0.0.0.0" if host.version == 4 else "::"}
        if not {(ip, port) for ip in reached} & _own_addresses("tcp" if is_tcp else "udp"):
            # To sort addresses, the C library connects to each by UDP, and sends nothing.
            raise self._refusal(errno.ECONNREFUSED, "local" if is_tcp else "")

    def _refusal(self, code: int, tally: str) -> OSError:
        if tally:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
            with (
                suppress(OSError),
                os.fdopen(os.open(Path(self.tallies, tally), flags), "w") as file,
            ):
                file.write(".")
        return OSError(code, "connect")


def _int(register: int) -> int:
    return ctypes.c_int(register).value


def _read(thread: int, pointer: int, size: int) -> bytes:
    try:
        with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, pointer)
    except OSError:
        raise OSError(errno.EPERM, "cannot read the call") from None


def _is_ours(pid: int) -> bool:
    """Orphans fall to the supervisor, so all that the harness started descends from it."""
    with suppress(OSError):
        while pid > 0:
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            if pid == os.getpid():
                return True
    return False


def _may_signal(thread: int, target: int) -> bool:
    if target == 0 or not Path(f"/proc/{thread}/ns/pid").samefile("/proc/self/ns/pid"):
        return True  # Its own group, or a namespace in which it sees only its own.
    if target >= -1:
        return _is_ours(target)
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(ProcessLookupError):
            if os.getpgid(process.pid) == -target:
                return True
    return False


def _own_addresses(kind: str) -> set[object]:
    import psutil

    return {
        found.laddr
        for found in psutil.net_connections(kind)
        if found.status in (psutil.CONN_LISTEN, psutil.CONN_NONE) and _is_ours(found.pid or 0)
    }


def _addresses(name: str, thread: int, args: list[int]) -> Iterator[bytes]:
    if name in ("connect", "sendto"):
        places = [tuple(args[1:3] if name == "connect" else args[4:6])]
    else:
        headers = range(_int(args[2]) if name == "sendmmsg" else 1)
        places = [
            struct.unpack("QI", _read(thread, args[1] + index * _MMSGHDR_BYTES, 12))
            for index in headers
        ]
    for pointer, size in places:
        if pointer and _int(size) > 0:
            yield _read(thread, pointer, min(_int(size), _ADDRESS_BYTES))


def _changed_file(name: str, thread: int, args: list[int]) -> str:
    def path_at(pointer: int) -> str:
        raw = _read(thread, pointer, _PATH_BYTES) if pointer else b""
        return os.fsdecode(raw.partition(b"\0")[0])

    if name in _BY_DESCRIPTOR:
        return _resolve(thread, _int(args[0]), "")
    if name not in _BY_BOTH:
        return _resolve(thread, _AT_FDCWD, path_at(args[0]), follow=name in _BY_PATH)
    flags = args[index] if (index := _BY_BOTH[name]) else 0
    follow = not flags & _AT_SYMLINK_NOFOLLOW
    return _resolve(thread, _int(args[0]), path_at(args[1]), follow=follow)


def _resolve(thread: int, folder: int, path: str, *, follow: bool = True) -> str:
    """The real path of what the thread names, as the kernel finds it."""
    start = f"/proc/{thread}/" + ("cwd" if folder == _AT_FDCWD else f"fd/{folder}")
    named = Path(start, path.replace("/proc/self/", f"/proc/{thread}/"))
    found = os.open(named, os.O_PATH | (os.O_NOFOLLOW if path and not follow else 0))
    try:
        return str(Path(f"/proc/self/fd/{found}").readlink())
    finally:
        os.close(found)
