"""Paths past Windows' limit of 260 characters. DSH spells a Chinese letter of a project as five."""

import os
import re
import sys
from pathlib import Path

_LONGEST_PLAIN = 180  # Leaves room for the name of a log, and of its draft or its backup's mark.


def plain(path: Path) -> str:
    """Absolute, as DSH and the user spell it."""
    absolute = os.path.abspath(path)  # noqa: PTH100
    return re.sub(r"^\\\\\?\\(UNC\\)?", lambda prefix: "\\\\" if prefix[1] else "", absolute)


def extended(path: Path) -> Path:
    """In the spelling that has no limit."""
    if sys.platform != "win32":
        return path
    return Path("\\\\?\\" + re.sub(r"^\\\\", r"UNC\\", plain(path)))


def reachable(path: Path) -> Path:
    """Extended only if it is long, since few people and not all programs know that spelling."""
    is_long = sys.platform == "win32" and len(plain(path)) > _LONGEST_PLAIN
    return extended(path) if is_long else path
