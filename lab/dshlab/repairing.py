"""Joins `repair`, which knows nothing of the harness, to the harness's releases and its check."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dshlab.diagnosis.layout import faults_of_homes
from dshlab.log.discovery import Paths, Survey, find_logs
from dshlab.log.errors import LabError
from dshlab.log.files import archive_of
from dshlab.parallel import map_logs
from dshlab.repair import Aim, Judge, Repair, Repairs, files, rewrite_log, runs, undo_repair
from dshlab.repair.running import require_no_dsh_on
from dshlab.text import count


def repair_log(
    log: Path | str,
    *,
    output: Path | str | None = None,
    apply: bool = False,
    verify: bool = False,
    release: str | None = None,
    dsh: Path | str | None = None,
    split: bool = False,
    mark_ignorable: bool = False,
    keep_turns: int | None = None,
) -> Repair:
    """Plan a repair; write it to the new file `output`; or `apply` it, keeping a backup.

    The log is made acceptable to the release that wrote it, and to `release` or the installed
    `dsh`. With `verify`, it must first complete a turn there. Nothing is written if the result has
    `failed`. `split` makes a session of each branch, where two processes both did real work.
    `mark_ignorable` takes an unfamiliar event in a v4 log for a plugin's, as `release` does.
    `keep_turns` also compacts, with no model, so that the model sees only that many last turns.
    """
    aim = _aim(release, dsh, mark_ignorable)
    with _judge(verify, release, dsh) as judge:
        repair = rewrite_log(
            log,
            output=output,
            apply=apply,
            verify=judge,
            aim=aim,
            split=split,
            keep_turns=keep_turns,
        )
    repair.left += faults_of_homes([repair.path])
    if archive_of(repair.path) and (others := len(find_logs(log)) - 1):
        repair.notes.append(
            f"The export also holds the logs of {count(others, 'subagent')}, which are left out. "
            f"For their plan, name {repair.path.parent / 'subagents'}"
        )
    return repair


def repair_logs(
    paths: Paths = None,
    *,
    apply: bool = False,
    verify: bool = False,
    release: str | None = None,
    dsh: Path | str | None = None,
    split: bool = False,
    mark_ignorable: bool = False,
    workers: int | None = None,
) -> Repairs:
    """`repair_log` for every session at or under the paths. One failure does not stop the rest.

    Only the logs that change are verified. What a newer DSH may have written stays, unless
    `mark_ignorable` is set.
    """
    survey = Survey(paths)
    # A release is named for a home's old logs, and must not strip those that a newer DSH wrote.
    aim = _aim(release, dsh, mark_ignorable)._replace(marks_unfamiliar=mark_ignorable)
    if apply:
        _require_writable(survey.logs)
    with _judge(verify, release, dsh) as judge:
        repair = partial(rewrite_log, apply=apply, aim=aim, split=split, run=runs.new_run())
        work = partial(repair, verify=judge, verify_unchanged=False)
        return _each(work, survey, 1 if verify else workers)


def undo_repairs(paths: Paths = None) -> Repairs:
    """Take back the last run that changed any session at or under the paths, and no earlier one."""
    survey = Survey(paths)
    _require_writable(survey.logs)
    backups = runs.last_run(survey.logs)
    if not backups:
        raise LabError("None of these sessions has a backup, so there is nothing to undo.")
    survey.logs = [log for log, backup in backups.items() if backup.exists()]
    if not survey.logs:
        raise LabError(
            "The last repair is undone already, or its backups are gone, so there is nothing to "
            "undo. To go back to an older backup, name one session."
        )
    return _each(lambda log: undo_repair(log, only=backups[log]), survey, 1)


def _require_writable(logs: list[Path]) -> None:
    if not any(map(Path.exists, logs)):
        files.require_on_disk(logs[0])
    require_no_dsh_on(logs)


def _each(work: Callable[[Path], Repair], survey: Survey, workers: int | None) -> Repairs:
    done = map_logs(partial(_caught, work), survey.logs, workers)
    unread = [Repair(error.path, error.path.name, error=str(error)) for error in survey.unread]
    return Repairs(done + unread, faults_of_homes(survey.logs))


def _caught(work: Callable[[Path], Repair], log: Path) -> Repair:
    try:
        return work(log)
    except (LabError, OSError) as error:
        return Repair(log, log.parent.name, error=str(error))
    except MemoryError:
        return Repair(log, log.parent.name, error=f"{log} needs more memory than there is.")


def _aim(release: str | None, dsh: Path | str | None, mark_ignorable: bool) -> Aim:
    if release is None and dsh is None:
        return Aim(None, mark_ignorable)
    from dshlab.harness import Setup, build_of  # Slow to import.

    build = build_of(Setup(release=release, dsh=None if dsh is None else Path(dsh)))
    # An installed build may be newer than any that we know, and have event types of its own.
    may_be_newer = build.version != build.release.version
    return Aim(build.release.log_format, mark_ignorable or dsh is None, may_be_newer)


@contextmanager
def _judge(verify: bool, release: str | None, dsh: Path | str | None) -> Iterator[Judge | None]:
    """One process of the harness serves every log."""
    if not verify:
        yield None
        return
    from dshlab.harness.verification import Verifier

    with Verifier(release, dsh) as verifier:
        yield verifier.verify_repaired
