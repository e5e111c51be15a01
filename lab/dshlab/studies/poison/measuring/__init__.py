"""The poisoning study: its cause, what fails to cure it, and what each proposed fix achieves."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from dshlab.harness import RELEASES, HarnessError, HarnessUnavailable, install
from dshlab.log.errors import LabWarning
from dshlab.progress import progress
from dshlab.studies.poison.measuring.arms import Arms
from dshlab.studies.poison.records import POISON, MissingArm, PoisonSettings, PoisonTurn

# Every arm on the oldest release, and on the newest what only its wire protocol can show.
_QUICK: dict[str, Callable[[str], bool]] = {
    "0.1.2rc1": lambda arm: "0.1.5rc1" not in arm,
    "0.2.1rc2": lambda arm: arm == "row-pwsh",
}


def record_poison(directory: Path | str, *, quick: bool = False) -> Path:
    """Run the study and return its record file. Arms that cannot run are recorded as missing."""
    folder = Path(directory)
    saving, stopping = threading.Lock(), threading.Event()

    def save(row: PoisonTurn | MissingArm) -> None:
        with saving:
            save_row(row)

    def run(release: str) -> None:
        for name, arm in planned[release].items():
            if stopping.is_set():
                return
            needed = {release, *(version for version in RELEASES if version in name)}
            if reason := _run_arm(arm, sorted(needed & unavailable)):
                save(MissingArm(name, release, reason))
            bar.update()

    with TemporaryDirectory() as scratch:
        planned = {
            release: {
                name: arm
                for name, arm in Arms(release, Path(scratch), save).by_name().items()
                if not quick or _QUICK[release](name)
            }
            for release in (_QUICK if quick else RELEASES)
        }
        unavailable = {release for release in planned if not _can_install(release)}
        settings = PoisonSettings({release: list(arms) for release, arms in planned.items()})
        with (
            POISON.create(folder, settings) as save_row,
            progress("poison study", sum(map(len, planned.values())), "arm") as bar,
            ThreadPoolExecutor(len(planned)) as pool,  # Nothing is timed, so releases may overlap.
        ):
            try:
                list(pool.map(run, planned))
            finally:
                stopping.set()
    return POISON.path(folder)


def _can_install(release: str) -> bool:
    try:
        install(release, stock_node=True)
    except HarnessUnavailable as error:
        warnings.warn(str(error), LabWarning, stacklevel=3)
        return False
    return True


def _run_arm(arm: Callable[[], None], lacking: list[str]) -> str | None:
    """Why it could not run, if so. The harness's own words may name paths, so they are not kept."""
    if lacking:
        return f"release {lacking[0]} could not be installed"
    try:
        arm()
    except (HarnessError, HarnessUnavailable) as error:
        warnings.warn(f"an arm of the poison study failed: {error}", LabWarning, stacklevel=1)
        return f"the harness failed ({type(error).__name__})"
    return None
