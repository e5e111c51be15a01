"""The poisoning study: its cause, what fails to cure it, and what each proposed fix achieves."""

import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.harness import RELEASES, install
from dshlab.log.errors import LabWarning
from dshlab.progress import progress
from dshlab.scratch import scratch_folder
from dshlab.studies.poison.measuring.arms import Arms
from dshlab.studies.poison.records import POISON, MissingArm, PoisonSettings

# Every arm on the oldest release, and on the newest what only its wire protocol can show.
_QUICK: dict[str, Callable[[str], bool]] = {
    "0.1.2rc1": lambda arm: "0.1.5rc1" not in arm,
    "0.2.1rc2": lambda arm: arm == "row-pwsh",
}


def record_poison(folder: Path, *, quick: bool = False) -> None:
    """Run the study into a results folder. Arms that cannot run are recorded as missing."""
    scheduler = Scheduler("poison study")
    with scratch_folder() as scratch:
        planned = {
            release: {
                name: arm
                for name, arm in Arms(release, scratch).by_name().items()
                if not quick or _QUICK[release](name)
            }
            for release in (_QUICK if quick else RELEASES)
        }
        unavailable = []
        for release in planned:
            installed = scheduler.attempt(partial(install, release, stock_node=True))
            if isinstance(installed, Failure):
                _warn(installed)
                unavailable.append(release)
        settings = PoisonSettings({release: list(arms) for release, arms in planned.items()})
        with POISON.create(folder, settings) as save:
            runs = {}
            for release, arms in planned.items():
                for name, arm in arms.items():
                    if any(version == release or version in name for version in unavailable):
                        save(MissingArm(name, release, "not-installed"))
                    else:
                        runs[name, release] = arm
            with (
                progress("poison study", len(runs), "arm") as bar,
                closing(scheduler.together(runs.values())) as results,
            ):
                for (name, release), result in zip(runs, results, strict=True):
                    if isinstance(result, Failure):
                        _warn(result)
                        save(MissingArm(name, release, result.kind))
                    else:
                        for row in result:
                            save(row)
                    bar.update()


def _warn(missing: Failure) -> None:
    warnings.warn(f"A part of the poison study failed: {missing.error}", LabWarning, stacklevel=1)
