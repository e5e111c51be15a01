"""Planning the copy of one of the user's folders: without credentials, and with no way back."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from dshlab.harness.home.links import is_link
from dshlab.harness.home.mirror import Copy, EmptyFolder, FolderLink, Item
from dshlab.harness.home.secret_files import has_secret_name, holds_private_key
from dshlab.harness.home.settings_files import settings_kind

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
    is_scrubbed: bool = True  # Whether settings files will lose their keys, and so may be copied.
    follows_links: bool = True  # Out of the source, to copy what is there.
    items: dict[str, Item] = field(default_factory=dict)
    size_bytes: int = 0
    links_left_out: int = 0
    secrets: list[str] = field(default_factory=list)  # The files left out as such.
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
                self._add_file(os.fspath(path), name, path.stat().st_size)
        except FileNotFoundError:
            pass
        except OSError:
            self.unreadable.append(self.target + name)

    def _add_file(self, file: str, name: str, size_bytes: int) -> None:
        is_scrubbed = self.is_scrubbed and settings_kind(self.target + name, file)
        if holds_private_key(file, size_bytes) and not is_scrubbed:
            self.secrets.append(self.target + name)
            return
        self.items[self.target + name] = Copy(file)
        self.size_bytes += max(size_bytes, _SMALLEST_FILE_BYTES)
        if self.size_bytes > self.limit_bytes:
            raise TooLarge

    def _add_folder(self, path: os.PathLike[str], name: str, followed: tuple[Path, ...]) -> None:
        with os.scandir(path) as found:
            entries = list(found)
        if not entries:
            self.items[self.target + name] = EmptyFolder()
        for entry in entries:
            inner = f"{name}/{entry.name}"
            if self.leaves_out(inner):
                continue
            if has_secret_name(entry.name, is_in_package="/node_modules/" in name):
                self.secrets.append(self.target + inner)
            else:
                self._add(entry, inner, followed)

    def _add_link(self, real: Path, name: str, followed: tuple[Path, ...]) -> None:
        is_inside = real.is_relative_to(self.source)
        if not real.exists():
            return
        if any(has_secret_name(part) for part in real.parts if part not in self.source.parts):
            self.secrets.append(self.target + name)
        elif is_inside and real.is_dir():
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
