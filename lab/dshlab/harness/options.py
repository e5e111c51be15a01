"""What to run: this release, these plugins, this profile."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from dshlab.harness.releases import release_named
from dshlab.log.errors import LabError

PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True, slots=True)
class Plugin:
    """A JavaScript module to load, and the `config` that its `apply` receives."""

    path: Path
    config: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).resolve())
        if not self.path.is_file():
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
    plugins: tuple[Plugin, ...] = ()
    profile: Path | None = None  # The folder of a user's DSH profile; see `find_profile`.
    patch: tuple[Mapping[str, object], ...] = ()  # Rows such as {"id": "goal", "disabled": True}.
    env: Mapping[str, str] = field(default_factory=dict)
    web: bool = False  # Boot the web app, with agent presets, in place of the SDK server.
    stock_node: bool = False  # Implied by the web app, and by a log that needs migrating.
    allow_network: bool = False  # Run the user's plugins even where the network cannot be cut.

    def __post_init__(self) -> None:
        if self.release is not None:
            object.__setattr__(self, "release", release_named(self.release).version)

    @property
    def runs_foreign_code(self) -> bool:
        return self.profile is not None or not all(plugin.is_bundled for plugin in self.plugins)

    def without_rows(self, *row_ids: str) -> Self:
        return replace(self, patch=(*self.patch, *({"id": i, "disabled": True} for i in row_ids)))
