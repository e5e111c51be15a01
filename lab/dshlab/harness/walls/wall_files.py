"""Linux's two ways to keep a process from writing outside some folders. Part of the supervisor."""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"

_CLONE_NEWNS = 0x20000
_SYS_MOUNT_SETATTR, _AT_RECURSIVE = 442, 0x8000
_MS_BIND, _MS_PRIVATE = 0x1000, 0x40000
_SYS_CREATE_RULESET, _SYS_ADD_RULE, _SYS_RESTRICT_SELF = 444, 445, 446
_WRITE_FILE = 1 << 1
_ALL_CHANGES = _WRITE_FILE | 0x7FF0  # Also to remove, make, move and truncate: Landlock's ABI 3.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/pts")

_libc = ctypes.CDLL(None, use_errno=True)


def mount_read_only(writable: list[str]) -> None:
    """Needs Linux 5.12 and a user namespace. It does not cover named pipes and devices."""

    def set_read_only(folder: str, read_only: bool, flags: int = 0) -> None:
        change = struct.pack("4Q", read_only, not read_only, _MS_PRIVATE, 0)
        path = os.fsencode(folder)
        _checked(_libc.syscall(_SYS_MOUNT_SETATTR, -1, path, flags, change, len(change)))

    _checked(_libc.unshare(_CLONE_NEWNS))
    set_read_only("/", True, _AT_RECURSIVE)
    for folder in writable:
        _checked(_libc.mount(os.fsencode(folder), os.fsencode(folder), None, _MS_BIND, None))
        set_read_only(folder, False)
    with suppress(OSError):
        set_read_only("/proc", False)  # The harness's own sandbox maps its users there.
    os.chdir(Path.cwd())  # Or it would stay on the read-only side.


def landlock(writable: list[str]) -> None:
    """Needs Linux 6.2. It does not cover a file's mode, owner, times and attributes."""
    ruleset = _checked(_libc.syscall(_SYS_CREATE_RULESET, struct.pack("Q", _ALL_CHANGES), 8, 0))
    devices = dict.fromkeys(filter(os.path.exists, _DEVICES), _WRITE_FILE)
    for path, rights in (devices | dict.fromkeys(writable, _ALL_CHANGES)).items():
        beneath = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        _checked(_libc.syscall(_SYS_ADD_RULE, ruleset, 1, beneath, 0))
    _checked(_libc.syscall(_SYS_RESTRICT_SELF, ruleset, 0))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "cannot confine writes")
    return result
