"""A job object holds every descendant, even a detached one whose parent has left."""

import ctypes
import os
import struct
import sys

assert sys.platform == "win32"

_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_KILL_ON_JOB_CLOSE = 0x2000
_THIS_PROCESS = ctypes.c_void_p(-1)
_MAX_LISTED = 1024

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = ctypes.c_void_p
_job = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))


class _Members(ctypes.Structure):
    _fields_ = (
        ("assigned", ctypes.c_ulong),
        ("listed", ctypes.c_ulong),
        ("pids", ctypes.c_size_t * _MAX_LISTED),
    )


def enter() -> None:
    """From now on, whatever this process starts ends with it, even if it is killed."""
    limits = struct.pack("2qI2NIN2I0q6Q4N", 0, 0, _KILL_ON_JOB_CLOSE, *[0] * 16)
    if not (
        _kernel.SetInformationJobObject(_job, _EXTENDED_LIMITS, limits, len(limits))
        and _kernel.AssignProcessToJobObject(_job, _THIS_PROCESS)
    ):
        raise ctypes.WinError(ctypes.get_last_error())


def descendant_pids() -> set[int]:
    members = _Members()
    _kernel.QueryInformationJobObject(
        _job, _PROCESS_ID_LIST, ctypes.byref(members), ctypes.sizeof(members), None
    )
    return set(members.pids[: members.listed]) - {os.getpid()}
