"""Links to folders, which on Windows are junctions: those need no special right."""

import os
import stat
import sys
from pathlib import Path


def is_link(path: Path | os.DirEntry[str]) -> bool:
    """Whether it is a symbolic link or a junction, which is what pnpm makes on Windows."""
    if path.is_symlink() or sys.platform != "win32":
        return path.is_symlink()
    return (
        os.path.lexists(path) and os.lstat(path).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    )


def link_folder(link: Path, target: Path) -> None:
    if sys.platform == "win32":
        import _winapi

        _winapi.CreateJunction(str(target), str(link))
    else:
        link.symlink_to(target)
