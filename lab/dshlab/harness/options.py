"""What to run: this release, these plugins, this profile."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from dshlab.harness.builds.releases import release_named
from dshlab.harness.profiles import find_profile, home_of
from dshlab.log.errors import LabError
from dshlab.log.homes import expanded, is_usual_home
from dshlab.text import shell_word

PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True, slots=True)
class Plugin:
    """A JavaScript module or a package folder, and the `config` that its `apply` receives."""

    path: Path
    config: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        path = expanded(self.path).resolve()
        object.__setattr__(self, "path", path.parent if path.name == "package.json" else path)
        if self.path.is_dir() and not (self.path / "package.json").is_file():
            raise LabError(f"{self.path} has no package.json. Name the plugin's file instead.")
        if not self.path.exists():
            raise LabError(f"There is no plugin file at {self.path}.")

    @property
    def is_bundled(self) -> bool:
        return self.path.is_relative_to(PACKAGE)


def bundled_plugin(name: str, **config: object) -> Plugin:
    """One of the lab's own plugins: `bundled_plugin("read-event-habit", sham=True)`."""
    for folder in (PACKAGE / "harness/plugins", *PACKAGE.glob("studies/*/plugins")):
        if (path := folder / f"{name}.mjs").is_file():
            return Plugin(path, config)
    raise LabError(f"The lab has no plugin named {name!r}.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """One configuration of the harness. The default is the stock harness that fits the log."""

    release: str | None = None  # By default chosen from the log's format; the newest if no log.
    dsh: Path | None = None  # An installed DSH to run in place of a release.
    plugins: tuple[Plugin, ...] = ()
    profile: Path | None = None  # A DSH profile of the user's, by name or by folder.
    # Modules loaded before any of the harness's code. Each may export `preload(config)`.
    preload: tuple[Plugin, ...] = ()
    patch: tuple[Mapping[str, object], ...] = ()  # Rows such as {"id": "goal", "disabled": True}.
    env: Mapping[str, str] = field(default_factory=dict)
    web: bool = False  # Boot the web app, with agent presets, in place of the SDK server.
    stock_node: bool = False  # Implied by the web app, and by a log that needs migrating.
    workspace: Path | None = None  # A project, of which the harness gets a copy to work in.
    run_programs: bool = False  # Start the profile's MCP servers and hooks.
    hold_network: bool = False  # Leave requests to servers unanswered, where they would be refused.
    trust_plugins: bool = False  # Run them even where the operating system cannot confine them.

    def __post_init__(self) -> None:
        if self.release is not None:
            object.__setattr__(self, "release", release_named(self.release).version)
        if self.dsh is not None:
            if self.release is not None:
                raise LabError("Choose either a release or your own DSH, not both.")
            is_command = isinstance(self.dsh, str) and not Path(self.dsh).exists()
            dsh = (is_command and shutil.which(self.dsh)) or self.dsh
            object.__setattr__(self, "dsh", expanded(dsh).absolute())
        if self.workspace is not None:
            object.__setattr__(self, "workspace", expanded(self.workspace).resolve())
            if not self.workspace.is_dir():
                raise LabError(f"There is no project folder at {self.workspace}.")
        object.__setattr__(self, "plugins", _as_plugins(self.plugins))
        object.__setattr__(self, "preload", _as_plugins(self.preload))
        object.__setattr__(self, "patch", tuple(self.patch))
        if self.profile is not None:
            object.__setattr__(self, "profile", _as_profile(self.profile))

    @property
    def runs_foreign_code(self) -> bool:
        rows: list[Any] = [row.get("insert") or () for row in self.patch]
        names = [str(row.get("name")) for inserted in rows for row in inserted]
        return (
            self.profile is not None
            or not all(plugin.is_bundled for plugin in (*self.plugins, *self.preload))
            or not all(name.startswith("@deepseek-ai/") for name in names)
        )

    def as_options(self) -> list[str]:
        """The options with which a command runs this again, ready to paste."""
        profile: Path | str | None = self.profile
        if self.profile and is_usual_home(home_of(self.profile)):
            profile = self.profile.name
        given = [("--profile", profile), *(("--plugin", plugin.path) for plugin in self.plugins)]
        given += [("--workspace", self.workspace), ("--release", self.release), ("--dsh", self.dsh)]
        options = [f"{name} {shell_word(value)}" for name, value in given if value]
        return options + ["--run-programs"] * self.run_programs

    def without_rows(self, *row_ids: str) -> Self:
        return replace(self, patch=(*self.patch, *({"id": i, "disabled": True} for i in row_ids)))


def _as_plugins(given: Any) -> tuple[Plugin, ...]:
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(one if isinstance(one, Plugin) else Plugin(one) for one in several)


def _as_profile(given: str | Path) -> Path:
    folder = expanded(given)
    is_name = isinstance(given, str) and folder.name == given
    return find_profile(str(given)) if is_name else folder.absolute()
