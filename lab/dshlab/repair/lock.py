"""The lock that releases from 0.1.5 hold on a session while they may write to it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dshlab.log.errors import LabError

_LOCK_NAME = "session.lock"


class LogInUseError(LabError):
    def __init__(self, log: Path, sign: str) -> None:
        super().__init__(f"{log} {sign}, so it was left as it is. Quit the harness and try again.")


_HELD = "is locked by a running harness"

if sys.platform == "win32":
    import ctypes
    import hashlib

    @contextmanager
    def session_lock(log: Path) -> Iterator[None]:
        path = str(log.absolute().with_name(_LOCK_NAME)).lower()
        name = f"Local\\dsh-session-lock-{hashlib.sha256(os.fsencode(path)).hexdigest()}"
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateSemaphoreW.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(kernel.CreateSemaphoreW(None, 1, 1, name))
        if not handle:
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            if kernel.WaitForSingleObject(handle, 0):
                raise LogInUseError(log, _HELD)
            try:
                yield
            finally:
                kernel.ReleaseSemaphore(handle, 1, None)
        finally:
            kernel.CloseHandle(handle)

else:
    import fcntl

    @contextmanager
    def session_lock(log: Path) -> Iterator[None]:
        """The lock file outlives its holders. If there is none, no such release has been here."""
        try:
            descriptor = os.open(log.with_name(_LOCK_NAME), os.O_RDONLY)
        except FileNotFoundError:
            descriptor = None
        if descriptor is None:
            yield
            return
        with os.fdopen(descriptor, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LogInUseError(log, _HELD) from None
            yield
