"""The one way to get a user's log ready to run: choose the release, and adapt a private copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from dshlab.harness.adapting import adapt
from dshlab.harness.options import Setup
from dshlab.harness.releases import Release, choose_release
from dshlab.harness.sandbox import Sandbox
from dshlab.log.text import LogText


@dataclass(frozen=True, slots=True)
class PreparedCopy:
    path: Path
    adaptations: tuple[str, ...]
    release: Release
    setup: Setup  # Pinned to `release`.
    scratch: Path  # For anything else that holds the conversation. It goes with the copy.


@contextmanager
def prepared_copy(log: Path | str, setup: Setup) -> Iterator[PreparedCopy]:
    """The copy holds the conversation, so it is removed even if this process is killed."""
    log_format = LogText(log).header.version
    release = choose_release(setup.release, log_format)
    stock_node = setup.stock_node or log_format < release.log_format
    pinned = replace(setup, release=release.version, stock_node=stock_node)
    with Sandbox() as sandbox:
        adapted = adapt(log, sandbox.workspace / "adapted", release.version)
        yield PreparedCopy(adapted.path, adapted.adaptations, release, pinned, sandbox.workspace)
