"""The lock that releases from 0.1.5 hold on a session while they may write to it."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dshlab.log.errors import LabError
from dshlab.log.long_paths import plain
from dshlab.repair.places import places_of

_LOCK_NAME = "session.lock"


class LogInUseError(LabError):
    def __init__(self, log: Path, sign: str) -> None:
        super().__init__(f"{log} {sign}, so it was left as it is. Quit DSH and try again.")


_HELD = "is locked by a running DSH or by another repair"


def _folders(log: Path) -> set[Path]:
    """A link and its target may each lie in a session's folder."""
    return {path.parent for path in (log, log.resolve(), *places_of(log))}


def semaphore_names(log: Path) -> set[str]:
    """On Windows, DSH names the lock after the path as it spells it, with links not followed."""
    import hashlib

    folders = _folders(log)
    folders |= {folder.resolve() for folder in folders}
    paths = (plain(folder / _LOCK_NAME).lower() for folder in folders)
    return {f"Local\\dsh-session-lock-{hashlib.sha256(os.fsencode(p)).hexdigest()}" for p in paths}


@contextmanager
def session_lock(log: Path) -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform == "win32":
            for name in semaphore_names(log):
                stack.enter_context(_semaphore(name, log))
        else:
            for folder in {folder.resolve() for folder in _folders(log)}:
                # The file outlives its holders. If there is none, no such release has been here.
                with suppress(FileNotFoundError):
                    stack.enter_context(_flock(folder / _LOCK_NAME, log))
            with suppress(OSError):  # Against another repair. A network disk may not allow it.
                stack.enter_context(_flock(log, log))
        yield


if sys.platform == "win32":
    import ctypes

    @contextmanager
    def _semaphore(name: str, log: Path) -> Iterator[None]:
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
    def _flock(path: Path, log: Path) -> Iterator[None]:
        with path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LogInUseError(log, _HELD) from None
            yield
