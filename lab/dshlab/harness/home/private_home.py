"""The private home of one harness: a sandbox, filled with copies of the user's things."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from dshlab.harness.builds.build import Build
from dshlab.harness.home.mirror import FolderLink, TextFile
from dshlab.harness.home.packages import linked_packages
from dshlab.harness.home.placing import Placed
from dshlab.harness.home.profile import BootProfile, plan_profile
from dshlab.harness.home.stored import Planned, list_sessions, plan_data, plan_sessions
from dshlab.harness.home.workspaces import plan_workspace
from dshlab.harness.options import Setup
from dshlab.harness.profiles import home_of
from dshlab.harness.results import Copied
from dshlab.harness.walls.sandbox import Sandbox
from dshlab.log.stores import store_in
from dshlab.text import count

_T = TypeVar("_T")
_RESOLVER = "dshlab-resolve.mjs"
_NO_STORE = "The copy keeps sessions in plain logs. It lacks your SQLite store and its sessions."


@dataclass(slots=True)
class _Kept:
    sandboxes: list[Sandbox] = field(default_factory=list)
    plans: dict[object, Any] = field(default_factory=dict)


_kept: list[_Kept] = []


@contextmanager
def reusing_copies() -> Iterator[None]:
    """Within this block the user's things are copied once, not for each `Harness`.

    Whatever a run changes or adds is undone before the next, so runs stay independent.
    """
    kept = _Kept()
    _kept.append(kept)
    try:
        yield
    finally:
        _kept[:] = [other for other in _kept if other is not kept]
        for sandbox in kept.sandboxes:
            sandbox.close()


class PrivateHome:
    def __init__(self, setup: Setup, build: Build) -> None:
        self._setup = setup
        self._kept = _kept[0] if _kept and (setup.profile or setup.workspace) else _Kept()
        self._user_home = setup.profile and home_of(setup.profile)
        self._parts: dict[str, Planned] = {}
        self.has_older_logs = False  # Than the build writes, so reading them migrates them.
        self.profile = BootProfile(setup.web or not build.has_sdk)
        if source := setup.profile:
            self.profile = self._once(("profile", source), lambda: plan_profile(source, build))
        try:
            self.sandbox = self._kept.sandboxes.pop()
        except IndexError:
            self.sandbox = Sandbox()
        self.profile_folder = self.sandbox.root / self.profile.folder
        self.resolver = self.profile_folder / _RESOLVER
        try:
            self._fill_all()
        except BaseException:
            self.sandbox.close()
            raise

    @property
    def left_out(self) -> list[str]:
        return [sentence for part in self._parts.values() for sentence in part.left_out]

    @property
    def copied(self) -> Copied:
        copied = Copied({name: len(part.files) for name, part in self._parts.items()})
        data = self._parts["data"]
        missing = (name.removeprefix("dsh/") for name in (*data.too_large, *data.unreadable))
        copied.data_left_out = tuple(sorted(missing))
        return copied

    def add_sessions(self, placed: Placed | None, build: Build) -> None:
        """Copy the user's other sessions beside the one under test."""
        home = self._user_home
        sessions = self._once(("sessions", home), lambda: list_sessions(home)) if home else []
        planned = plan_sessions(sessions, placed, build, self.sandbox.workspace)
        if home and store_in(home / "sessions"):
            planned = replace(planned, left_out=(*planned.left_out, _NO_STORE))
        self._fill("sessions", planned)
        self.has_older_logs = any(s and s.log_format < build.log_format for s in sessions)

    def close(self) -> None:
        if any(kept is self._kept for kept in _kept) and self.sandbox.reset():
            self._kept.sandboxes.append(self.sandbox)
        else:
            self.sandbox.close()

    def _fill_all(self) -> None:
        setup, profile, home = self._setup, self.profile, self._user_home
        manifest, files = linked_packages(setup.plugins, profile)
        if manifest:
            files[f"{profile.folder}/package.json"] = TextFile(json.dumps(manifest))
        resolver = TextFile("export const resolve = (name) => import.meta.resolve(name)\n")
        files[f"{profile.folder}/{_RESOLVER}"] = resolver
        files |= dict.fromkeys(_usual_ways_to(home) if home else (), FolderLink("dsh"))
        self._fill("profile", Planned(files, profile.left_out, unreadable=profile.unreadable))

        data = project = Planned()
        if home and (source := setup.profile):
            data = self._once(("data", source), lambda: plan_data(home, source, profile.folder))
        if folder := setup.workspace:
            project = self._once(("workspace", folder), lambda: plan_workspace(folder))
        self._fill("data", data)
        self._fill("workspace", project)

    def _fill(self, name: str, part: Planned) -> None:
        if failed := (*part.unreadable, *self.sandbox.mirror.fill(name, part.files)):
            note = f"{count(len(failed), 'file')} of your {name} could not be copied."
            part = replace(part, left_out=(*part.left_out, note), unreadable=failed)
        self._parts[name] = part

    def _once(self, key: object, plan: Callable[[], _T]) -> _T:
        if key not in self._kept.plans:
            self._kept.plans[key] = plan()
        planned: _T = self._kept.plans[key]
        return planned


def _usual_ways_to(home: Path) -> Iterator[str]:
    """Many a plugin finds its data as `~/.dsh/...`, and never reads DSH_HOME."""
    for user in filter(None, (Path.home(), *map(os.environ.get, ("APPDATA", "LOCALAPPDATA")))):
        if Path(user) in home.parents:
            yield f"user/{home.relative_to(user).as_posix()}"
