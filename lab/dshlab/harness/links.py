"""Links to folders, which on Windows are junctions: those need no special right."""

import shutil
import stat
import sys
from pathlib import Path


def is_link(path: Path) -> bool:
    """Whether it is a symbolic link or a junction, which is what pnpm makes on Windows."""
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == 0xA0000003


def link_folder(link: Path, target: Path) -> None:
    """Make `link` lead to `target`, in place of whatever is there."""
    if is_link(link):
        link.unlink()
    elif link.exists():
        shutil.rmtree(link)
    link.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        import _winapi

        _winapi.CreateJunction(str(target), str(link))
    else:
        link.symlink_to(target)
