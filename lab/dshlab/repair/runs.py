"""Which run of `--apply` made a backup. An empty file, `BACKUP.TIME.run`, says so.

It outlives its backup, so that a second undo does not take an earlier run for the last one.
"""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dshlab.log.formats import FORMATS
from dshlab.repair import files

_UNMARKED = 0  # dshlab 0.3.0 and earlier marked nothing. Their backups count as the first run.


def new_run() -> int:
    return time.time_ns()


@contextmanager
def marking(backup: Path, run: int) -> Iterator[None]:
    """The mark comes first, so that no kill leaves a repair without one."""
    mark = backup.with_name(f"{backup.name}.{run}.run")
    mark.touch()
    try:
        yield
    except Exception:
        mark.unlink(missing_ok=True)
        raise


@contextmanager
def remembering(backup: Path, log: Path) -> Iterator[None]:
    """Around an undo, which would leave no trace of a backup that has no mark."""
    if _marks(log):
        yield
    else:
        with marking(backup, _UNMARKED):
            yield


def last_run(logs: Iterable[Path]) -> dict[Path, Path]:
    """Each log that the last run among them changed, with its backup, which may be gone."""
    found = {log: max(marks) for log in logs if (marks := _marks(log) or _unmarked(log))}
    last = max((run for run, _ in found.values()), default=None)
    return {log: backup for log, (run, backup) in found.items() if run == last}


def _marks(log: Path) -> list[tuple[int, Path]]:
    names = "|".join(re.escape(each.name) for each in _generations(log))
    mark = re.compile(rf"((?:{names})(?:\.[0-9]+)?\.bak)\.([0-9]+)\.run")
    with suppress(OSError):
        folder = log.resolve().parent
        found = (mark.fullmatch(path.name) for path in folder.iterdir())
        return [(int(match[2]), folder / match[1]) for match in found if match]
    return []


def _unmarked(log: Path) -> list[tuple[int, Path]]:
    with suppress(OSError):
        for backups in filter(None, map(files.backups, _generations(log))):
            return [(_UNMARKED, backups[max(backups)])]
    return []


def _generations(log: Path) -> list[Path]:
    """This log, and those that it may have been migrated from."""
    real = log.resolve()
    names = [each.file_name for each in FORMATS.values()]
    older = names[: names.index(real.name)] if real.name in names else []
    return [real, *map(real.with_name, reversed(older))]
