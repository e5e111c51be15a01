"""Keeping a private folder equal to a plan, while writing only what has changed since last time."""

import errno
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from dshlab.harness.home.links import is_link, link_folder
from dshlab.log.errors import LabError
from dshlab.log.long_paths import extended
from dshlab.scratch.sweeper import remove

ROOT_MARK = "<dshlab-root>"  # In a `TextFile`, it stands for the private folder.


class Item(Protocol):
    def write(self, target: Path, root: Path) -> None: ...


Plan = Mapping[str, Item]  # By path within the private folder, with forward slashes.


@dataclass(frozen=True, slots=True)
class Copy:
    source: str

    def write(self, target: Path, root: Path) -> None:
        shutil.copy2(self.source, target)


@dataclass(frozen=True, slots=True)
class TextFile:
    text: str

    def write(self, target: Path, root: Path) -> None:
        target.write_text(self.text.replace(ROOT_MARK, root.as_posix()), encoding="utf-8")


@dataclass(frozen=True, slots=True)
class EmptyFolder:
    def write(self, target: Path, root: Path) -> None:
        target.mkdir(exist_ok=True)


@dataclass(frozen=True, slots=True)
class FolderLink:
    leads_to: str  # Absolute, or within the private folder.

    def write(self, target: Path, root: Path) -> None:
        _delete(target)  # The emptied folders of an earlier plan.
        link_folder(target, root / self.leads_to)


class _Written(NamedTuple):
    item: Item
    stamp: tuple[int, ...]
    part: str


class Mirror:
    def __init__(self, root: Path) -> None:
        self._root = root
        # The copy of a deep package may pass 260 characters where the original did not.
        self._long_root = extended(root)
        self._written: dict[str, _Written] = {}

    def fill(self, part: str, plan: Plan) -> list[str]:
        """Write the plan in place of the part's earlier one. Returns the files that failed."""
        for name, written in list(self._written.items()):
            if written.part == part and plan.get(name) != written.item:
                del self._written[name]
                with suppress(OSError):
                    if _stamp((self._long_root / name).lstat()) == written.stamp:
                        _delete(self._long_root / name)
        wanted = [name for name in plan if name not in self._written]
        for folder in {name.rpartition("/")[0] for name in wanted}:
            (self._long_root / folder).mkdir(parents=True, exist_ok=True)
        # Links come last, since a junction needs its target.
        wanted.sort(key=lambda name: isinstance(plan[name], FolderLink))
        return [name for name in wanted if not self._write(name, plan[name], part)]

    def sweep(self) -> None:
        """Remove all that a run has added or changed."""
        written, self._written = self._written, {}
        self._sweep(str(self._long_root), "", written)

    def _write(self, name: str, item: Item, part: str) -> bool:
        target = self._long_root / name
        try:
            item.write(target, self._root)
            self._written[name] = _Written(item, _stamp(target.lstat()), part)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise LabError(
                    f"{self._root.parent} has no room for the copy of your DSH home. "
                    "Set TMPDIR to a folder with more room."
                ) from None
        return name in self._written

    def _sweep(self, folder: str, prefix: str, written: Mapping[str, _Written]) -> bool:
        """Returns whether anything is kept."""
        kept_before = len(self._written)
        with os.scandir(folder) as found:
            entries = list(found)
        for entry in entries:
            name = prefix + entry.name
            if entry.is_dir(follow_symlinks=False) and not is_link(entry):
                if not self._sweep(entry.path, name + "/", written):
                    remove(entry.path)
            elif name in written and written[name].stamp == _stamp(os.lstat(entry)):
                self._written[name] = written[name]
            else:
                _delete(Path(entry.path))
        return len(self._written) > kept_before


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _delete(path: Path) -> None:
    if path.is_dir() and not is_link(path):
        remove(str(path))
        return
    try:
        path.unlink(missing_ok=True)
    except PermissionError:  # Windows keeps a read-only file.
        path.chmod(0o600)
        path.unlink()
