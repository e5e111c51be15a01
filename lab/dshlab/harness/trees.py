"""Planning the copy of one of the user's folders: without credentials, and with no way back."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from dshlab.harness.links import is_link
from dshlab.harness.mirror import Copy, EmptyFolder, FolderLink, Item

_SECRET_FILE = re.compile(
    r"\.env(\..*|rc)?|.*\.env|\.(npmrc|netrc|pypirc|git-credentials|ssh|aws|gnupg)"
    r"|id_(rsa|ecdsa|ed25519)|.*\.(key|p12|pfx)|\.credentials.*"
    r"|\.?(credentials?|secrets?|auth|tokens?|cookies)\.(json|ya?ml|toml|txt)",
    re.IGNORECASE,
)
_SECRET_IN_A_PACKAGE = re.compile(r"\.env(\..*)?|\.npmrc|\.credentials.*")
_SMALLEST_FILE_BYTES = 4096  # What even an empty file costs to copy.


class TooLarge(Exception):
    pass


@dataclass(slots=True)
class Tree:
    """`leaves_out` gets each path in the source. `keeps_link` gets the links that leave it."""

    source: Path
    target: str
    limit_bytes: float = float("inf")
    leaves_out: Callable[[str], object] = lambda _: False
    keeps_link: Callable[[str], object] = lambda _: False
    follows_links: bool = True  # Out of the source, to copy what is there.
    items: dict[str, Item] = field(default_factory=dict)
    size_bytes: int = 0
    links_left_out: int = 0
    unreadable: list[str] = field(default_factory=list)

    def planned(self) -> "Tree":
        """Raises `TooLarge` as soon as the limit is passed."""
        self.source = self.source.resolve()
        self._add(self.source, "", (self.source,))
        return self

    def _add(self, path: Path | os.DirEntry[str], name: str, followed: tuple[Path, ...]) -> None:
        """`followed` holds the real folders whose copy this is a part of."""
        try:
            if is_link(path):
                self._add_link(Path(os.path.realpath(path)), name, followed)
            elif path.is_dir():
                self._add_folder(path, name, followed)
            elif path.is_file():
                self.items[self.target + name] = Copy(os.fspath(path))
                self.size_bytes += max(path.stat().st_size, _SMALLEST_FILE_BYTES)
                if self.size_bytes > self.limit_bytes:
                    raise TooLarge
        except FileNotFoundError:
            pass
        except OSError:
            self.unreadable.append(self.target + name)

    def _add_folder(self, path: os.PathLike[str], name: str, followed: tuple[Path, ...]) -> None:
        with os.scandir(path) as found:
            entries = list(found)
        if not entries:
            self.items[self.target + name] = EmptyFolder()
        secret = _SECRET_IN_A_PACKAGE if "/node_modules/" in name else _SECRET_FILE
        for entry in entries:
            inner = f"{name}/{entry.name}"
            if not secret.fullmatch(entry.name) and not self.leaves_out(inner):
                self._add(entry, inner, followed)

    def _add_link(self, real: Path, name: str, followed: tuple[Path, ...]) -> None:
        is_inside = real.is_relative_to(self.source)
        if not real.exists() or _SECRET_FILE.fullmatch(real.name):
            return
        if is_inside and real.is_dir():
            way = real.relative_to(self.source).as_posix()
            self.items[self.target + name] = FolderLink(f"{self.target}/{way}")
        elif real.is_dir() and self.keeps_link(name):
            self.items[self.target + name] = FolderLink(str(real))
        elif is_inside or (
            self.follows_links and not any(f.is_relative_to(real) for f in followed)
        ):
            self._add(real, name, (*followed, real))
        else:
            self.links_left_out += 1
