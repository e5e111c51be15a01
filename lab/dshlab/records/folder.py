"""A results folder: one run at a time, and no file of the user's is overwritten."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from dshlab.log.errors import LabError
from dshlab.log.homes import expanded
from dshlab.records.store import SUFFIX

LOCK_NAME = ".dshlab.lock"

# Each file of these kinds that the lab writes has one of these near its start.
# Up to 0.3.0, a report was known by its title.
_SIGNATURES = {
    "report.md": (b"<!-- generator: dshlab -->", b"# dshlab report"),
    "report.html": (b'<meta name="generator" content="dshlab">', b"<title>dshlab report</title>"),
    f"*{SUFFIX}": (b'"dshlab_records"',),
}
# These formats have no room for a signature. They are ours only beside their study's records.
_UNSIGNED_FILES = {  # Pattern: the studies, and the commands, that write it.
    "guard.json": ({"calibration"}, {"calibrate", "bench"}),
    "replay.pyperf.json": ({"replay"}, {"replay", "bench"}),
    "turns.trace.json": ({"time_use"}, {"trace"}),
    "*.cpuprofile": ({"blame", "recording"}, {"blame", "record"}),
}


@contextmanager
def results_folder(chosen: Path | str | None, command: str) -> Iterator[Path]:
    """Hold the chosen folder, or a new one under results/runs. A run may hold its folder twice.

    Folders that were made for a run that saved nothing are removed.
    """
    wanted = Path("results", "runs") if chosen is None else expanded(chosen)
    made = [path for path in (wanted, *wanted.parents) if not path.exists()]
    wanted.mkdir(parents=True, exist_ok=True)
    folder = wanted
    if chosen is None:
        folder = _new_folder(wanted, command)
        made.insert(0, folder)
    with ExitStack() as held:
        held.callback(_remove_unused, made)
        _refuse_foreign_files(folder, command)
        try:
            held.enter_context(FileLock(folder.resolve() / LOCK_NAME, timeout=0, is_singleton=True))
        except Timeout:
            made.clear()
            raise LabError(
                f"Another dshlab run is writing to {folder}. Wait for it, or choose another folder."
            ) from None
        yield folder


def refuse_to_overwrite(path: Path) -> LabError:
    return LabError(
        f"dshlab did not write {path}, and will not overwrite it. "
        "Choose another folder, or move that file."
    )


def _new_folder(parent: Path, command: str) -> Path:
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{command}"
    for attempt in count(1):
        folder = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _refuse_foreign_files(folder: Path, command: str) -> None:
    for pattern, signatures in _SIGNATURES.items():
        for path in folder.glob(pattern):
            with path.open("rb") as file:
                start = file.read(1024) + file.readline()  # A tool may sort a heading's keys.
            if start and not any(signature in start for signature in signatures):
                raise refuse_to_overwrite(path)
    for pattern, (studies, commands) in _UNSIGNED_FILES.items():
        has_records = any(any(folder.glob(f"{study}*{SUFFIX}")) for study in studies)
        if command in commands and not has_records:
            for path in folder.glob(pattern):
                raise refuse_to_overwrite(path)


def _remove_unused(made: list[Path]) -> None:
    for folder in made:
        if any(path.name != LOCK_NAME for path in folder.iterdir()):
            return
        (folder / LOCK_NAME).unlink(missing_ok=True)
        folder.rmdir()
