"""Temporary folders for copies of a conversation, which must not outlive this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dshlab.log.errors import LabError
from dshlab.log.long_paths import reachable
from dshlab.scratch import sweeper

# CREATE_NO_WINDOW. Ctrl-C, or closing the user's console, ends each process that shares it.
OWN_CONSOLE = 0x08000000 if sys.platform == "win32" else 0


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder in `parent`, by default the system's. It goes even after a SIGKILL."""
    import subprocess  # Commands that need no folder are spared these imports.
    import tempfile

    parent = reachable(Path(parent or tempfile.gettempdir()).absolute())
    folder = parent / f"dshlab-{os.urandom(6).hex()}.tmp"
    with subprocess.Popen(
        [sys.executable, "-I", "-S", sweeper.__file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Out of reach of Ctrl-C, and of a signal to our process group.
        creationflags=OWN_CONSOLE,
    ) as watching:
        try:
            folder.mkdir(0o700)
        except OSError as error:
            watching.kill()
            raise LabError(f"Cannot make a folder in {folder.parent}: {error.strerror}.") from None
        try:
            yield folder
        finally:
            sweeper.remove(str(folder))
            watching.kill()
