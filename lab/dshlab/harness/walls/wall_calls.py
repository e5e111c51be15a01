"""A seccomp filter that holds some system calls until the supervisor has judged them.

It works alike on every kernel. Landlock stops signals only from Linux 6.12, and sockets later.
"""

import ctypes
import errno
import os
import select
import socket
import struct
import sys
from collections.abc import Callable, Iterable

assert sys.platform == "linux"

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# The number of each call, on each architecture in the order above.
_NUMBERS = {
    "seccomp": (317, 277),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "chown": (92, None),
    "lchown": (94, None),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
}
# Newer ways to do the same seem not to exist, and programs fall back on the older ones.
_PIDFD_SEND_SIGNAL, _IO_URING_SETUP, _FIRST_UNKNOWN = 424, 425, 452
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _HOLD, _ABSENT = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("QIIiIQ6Q")
# Marks the one message that cannot wait for a verdict, since it brings the judge its listener.
_HANDOVER_FLAGS = int(socket.MSG_DONTROUTE | socket.MSG_DONTWAIT | socket.MSG_EOR)

_libc = ctypes.CDLL(None, use_errno=True)


def hold(names: Iterable[str], judge: socket.socket) -> None:
    """From now on, these calls of this process and its descendants wait for `serve`."""
    numbers = _numbers()
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine])]
    program += [(_RETURN, 0, 0, _ABSENT), (_LOAD, 0, 0, 0)]
    program += [(_IF_AT_LEAST, 0, 1, _FIRST_UNKNOWN), (_RETURN, 0, 0, _ABSENT)]
    for number in (_PIDFD_SEND_SIGNAL, _IO_URING_SETUP):
        program += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ABSENT)]
    # An argument and its value. A profiler signals its own process at every sample.
    harmless = {"tgkill": (0, os.getpid()), "sendto": (5, 0), "sendmsg": (2, _HANDOVER_FLAGS)}
    for name in numbers.keys() & names:
        steps = [(_RETURN, 0, 0, _HOLD)]
        if name in harmless:
            index, value = harmless[name]
            check = [(_LOAD, 0, 0, 16 + 8 * index), (_IF_EQUAL, 0, 1, value)]
            steps = [*check, (_RETURN, 0, 0, _ALLOW), *steps]
        program += [(_IF_EQUAL, 0, len(steps), numbers[name]), *steps]
    program.append((_RETURN, 0, 0, _ALLOW))

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    # From Linux 5.19, a profiler's signals need not start a held call over and over.
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):
        if (listener := _libc.syscall(numbers["seccomp"], 1, flags, header)) >= 0:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
            judge.sendmsg([b"."], [rights], _HANDOVER_FLAGS)
            os.close(listener)
            return
    raise OSError(ctypes.get_errno(), "cannot filter system calls")


def serve(held: socket.socket, check: Callable[[str, int, list[int]], None]) -> None:
    """Until the processes are gone, fail each call for which `check` raises, with that errno."""
    with held:
        handed = socket.recv_fds(held, 1, 1)[1]
    if not handed:
        return
    names = {number: name for name, number in _numbers().items()}
    with os.fdopen(handed[0], "rb", buffering=0) as listener:
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while not waiting.poll()[0][1] & select.POLLHUP:
            notice = ctypes.create_string_buffer(_NOTICE.size)
            if _libc.ioctl(handed[0], ctypes.c_ulong(_RECEIVE), notice) < 0:
                continue  # The caller was interrupted.
            key, thread, _, number, _, _, *args = _NOTICE.unpack(notice.raw)
            verdict = (0, _CONTINUE)
            try:
                check(names[number], thread, args)
            except Exception as error:  # What cannot be judged is refused.
                verdict = (-(getattr(error, "errno", None) or errno.EPERM), 0)
            _libc.ioctl(handed[0], ctypes.c_ulong(_SEND), struct.pack("QqiI", key, 0, *verdict))


def _numbers() -> dict[str, int]:
    column = list(_ARCHITECTURES).index(os.uname().machine)
    return {name: number for name, row in _NUMBERS.items() if (number := row[column])}
