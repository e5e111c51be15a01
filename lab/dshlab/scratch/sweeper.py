"""Run as a script, it removes a folder when its input ends, as it does however its parent dies."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def remove(folder: str) -> None:
    if sys.platform == "win32" and not folder.startswith("\\\\?\\"):
        # As `long_paths.extended`, which a script that stands alone cannot import.
        folder = "\\\\?\\" + os.path.abspath(folder).replace("\\\\", "UNC\\", 1)  # noqa: PTH100
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder):
        return
    _make_writable(Path(folder))  # Only read-only things are left.
    shutil.rmtree(folder, ignore_errors=True)


def _make_writable(path: Path) -> None:
    with suppress(OSError):
        if path.is_symlink() or getattr(path.lstat(), "st_reparse_tag", False):
            return
        path.chmod(0o700)
        for child in path.iterdir():
            _make_writable(child)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    remove(sys.argv[1])
