"""The one way to get a user's log ready to run: choose the build, and adapt a private copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dshlab.harness.adapting import NO_PROJECT, adapt
from dshlab.harness.builds.build import Build
from dshlab.harness.builds.choosing import build_of, choose_build
from dshlab.harness.builds.releases import Release
from dshlab.harness.home.private_home import reusing_copies
from dshlab.harness.options import Setup
from dshlab.log.text import LogText
from dshlab.scratch import scratch_folder


@dataclass(frozen=True, slots=True)
class PreparedCopy:
    path: Path
    adaptations: tuple[str, ...]
    build: Build
    setup: Setup  # Fixed to `build`.
    scratch: Path  # For anything else that holds the conversation. It goes with the copy.
    plain_mb: float
    provider: str | None  # The log's own, if the mock has replaced it.

    @property
    def release(self) -> Release:
        return self.build.release


@contextmanager
def prepared_copy(log: Path | str, setup: Setup) -> Iterator[PreparedCopy]:
    """The copy holds the conversation, so it is removed even if this process is killed."""
    chosen = choose_build(setup, LogText(log).header.version)
    build = build_of(chosen)
    with scratch_folder() as scratch, reusing_copies():
        adapted = adapt(log, scratch / "adapted", build.release.version)
        said = (s for s in adapted.adaptations if not (setup.workspace and s == NO_PROJECT))
        yield PreparedCopy(
            adapted.path, tuple(said), build, chosen, scratch, adapted.plain_mb, adapted.provider
        )
