"""The unit of an experiment: one fresh harness that opens a copy of a log and takes its turns."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from dshlab.harness import (
    Harness,
    HarnessError,
    HarnessTimeout,
    Loaded,
    Setup,
    TurnResult,
    WallRefusal,
)
from dshlab.harness.driver import DEFAULT_TIMEOUT_S
from dshlab.harness.quoting import code_files, fixed_words
from dshlab.stats.wait import Wait

Stage = Literal["open", "cold", "warm"]


@dataclass(frozen=True, slots=True)
class ProcessRun:
    boot_ms: float | None
    open: Wait  # A lower bound if the session did not open in time. Then there are no turns.
    loaded: Loaded | None
    turns: tuple[TurnResult, ...]  # The cold one first. One that did not complete is the last.
    peak_mib: float | None
    plugins_left_out: tuple[str, ...] = ()  # The harness did not load these.
    refusals: tuple[WallRefusal, ...] = ()  # What plugins tried, and were not allowed to do.
    not_measured: tuple[str, ...] = ()  # Sentences on what the copy lacks.

    @property
    def cold(self) -> TurnResult | None:
        return self.turns[0] if self.turns else None

    @property
    def warm(self) -> tuple[TurnResult, ...]:
        return self.turns[1:]

    @property
    def outcome(self) -> str:
        """That of the last turn, or `timeout` if the session did not open."""
        return self.turns[-1].outcome if self.turns else "timeout"


def run_process(
    setup: Setup,
    log: Path,
    *,
    warm_turns: int = 1,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    open_timeout_s: float | None = None,
    start_timeout_s: float = DEFAULT_TIMEOUT_S,
    before: Callable[[Harness], None] = lambda harness: None,
    after: Callable[[Harness, Stage], None] = lambda harness, stage: None,
) -> ProcessRun:
    """Call it through a `Scheduler`, which retries a failed start and turns faults into `Missing`.

    A timeout or a failed turn is a result. `before` is called ahead of the boot, and `after` when
    a stage has ended and the process still runs: there a study can take readings of its own.
    """
    open_timeout_s = open_timeout_s or timeout_s
    turns: list[TurnResult] = []
    loaded, opened = None, Wait(open_timeout_s * 1000, censored=True)
    with Harness(setup) as harness, _errors_in_fixed_words(harness):
        harness.start_timeout_s = start_timeout_s
        harness.place(log)
        before(harness)
        harness.start()
        boot_ms, left_out = harness.boot_ms, tuple(harness.plugins_left_out)
        with suppress(HarnessTimeout):
            loaded = harness.resume(timeout_s=open_timeout_s)
        if loaded:
            opened = Wait(loaded.load_ms)
            after(harness, "open")
        while loaded and len(turns) <= warm_turns and harness.pid is not None:
            turn = harness.turn(timeout_s=timeout_s)
            if words := turn.error_message:
                code = code_files(setup, harness.build)
                turn = replace(turn, error_message=fixed_words(words, code))
            turns.append(turn)
            if harness.pid is not None:
                after(harness, "cold" if len(turns) == 1 else "warm")
            if turns[-1].outcome != "completed":
                break
        return ProcessRun(
            *(boot_ms, opened, loaded, tuple(turns), harness.peak_mib, left_out),
            *(tuple(harness.refusals), tuple(harness.not_measured)),
        )


@contextmanager
def _errors_in_fixed_words(harness: Harness) -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        code = code_files(harness.setup, harness.build)
        error.args = (fixed_words(str(error), code, getattr(error, "rows", ())),)
        raise


def migrated(log: Path, setup: Setup, folder: Path) -> Path:
    """A copy in the format of the setup's build, so that no timed run pays for the migration."""
    stock = Setup(release=setup.release, dsh=setup.dsh)
    with Harness(stock) as harness, _errors_in_fixed_words(harness):
        harness.resume(log)
        written = harness.log_path()
        return Path(shutil.copyfile(written, folder / written.name))
