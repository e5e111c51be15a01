"""The poisoning study: its cause, what fails to cure it, and what each proposed fix achieves."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from dshlab.experiment.scheduler import Missing, Scheduler
from dshlab.harness import RELEASES, install
from dshlab.log.errors import LabWarning
from dshlab.progress import progress
from dshlab.studies.poison.measuring.arms import Arms
from dshlab.studies.poison.records import POISON, MissingArm, PoisonSettings, PoisonTurn

ResultT = TypeVar("ResultT")

# Every arm on the oldest release, and on the newest what only its wire protocol can show.
_QUICK: dict[str, Callable[[str], bool]] = {
    "0.1.2rc1": lambda arm: "0.1.5rc1" not in arm,
    "0.2.1rc2": lambda arm: arm == "row-pwsh",
}


def record_poison(directory: Path | str, *, quick: bool = False) -> Path:
    """Run the study and return its record file. Arms that cannot run are recorded as missing."""
    folder, scheduler = Path(directory), Scheduler("poison study")
    saving, stopping = threading.Lock(), threading.Event()

    def outcome(name: str, release: str) -> list[PoisonTurn] | list[MissingArm]:
        if lacking := sorted(v for v in unavailable if v == release or v in name):
            return [MissingArm(name, release, f"release {lacking[0]} could not be installed")]
        result = _attempt(scheduler, planned[release][name])
        return [MissingArm(name, release, result.reason)] if isinstance(result, Missing) else result

    def run(release: str) -> None:
        for name in planned[release]:
            if stopping.is_set():
                return
            rows = outcome(name, release)
            with saving:
                for row in rows:
                    save(row)
                bar.update()

    with TemporaryDirectory() as scratch:
        planned = {
            release: {
                name: arm
                for name, arm in Arms(release, Path(scratch)).by_name().items()
                if not quick or _QUICK[release](name)
            }
            for release in (_QUICK if quick else RELEASES)
        }
        unavailable = {
            release
            for release in planned
            if isinstance(_attempt(scheduler, partial(install, release, stock_node=True)), Missing)
        }
        settings = PoisonSettings({release: list(arms) for release, arms in planned.items()})
        with (
            POISON.create(folder, settings) as save,
            progress("poison study", sum(map(len, planned.values())), "arm") as bar,
            ThreadPoolExecutor(len(planned)) as pool,  # Nothing is timed, so releases may overlap.
        ):
            try:
                list(pool.map(run, planned))
            finally:
                stopping.set()
    return POISON.path(folder)


def _attempt(scheduler: Scheduler, run: Callable[[], ResultT]) -> ResultT | Missing:
    result = scheduler.attempt(run)
    if isinstance(result, Missing):
        warnings.warn(
            f"A part of the poison study failed: {result.error}", LabWarning, stacklevel=1
        )
    return result
