"""The only code that changes a user's files."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from dshlab.log.diagnosis import Diagnosis
from dshlab.log.diagnosis.findings import Finding, finding
from dshlab.log.discovery import resolve_log
from dshlab.log.errors import EventError, LabError
from dshlab.repair import files
from dshlab.repair.cautions import cautions
from dshlab.repair.lock import session_lock
from dshlab.repair.outcome import Repair, Verification
from dshlab.repair.plan import Change, Plan, refusals
from dshlab.repair.rewriting import write_mended
from dshlab.repair.slices import SurfaceHistory

__all__ = ["Change", "Repair", "Verification", "rewrite_log"]

# Judges a repaired log, given the findings that it still has.
Verifier = Callable[[Path, Sequence[Finding]], Verification]

# The reader checks only the fields that it decodes, so a row may be wrong in any other.
_UNMENDABLE = (EventError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def rewrite_log(
    log: Path | str,
    *,
    output: Path | str | None = None,
    apply: bool = False,
    verify: Verifier | None = None,
    mark_ignorable: bool = False,
) -> Repair:
    """Plan a repair, and write it if asked to and if `verify` does not fail it."""
    path = resolve_log(log)
    target = _target(path, output, apply=apply)
    with ExitStack() as stack:
        if apply:  # A link and its target may each lie in a session's folder.
            for folder in {path.parent.resolve(), path.resolve().parent}:
                stack.enter_context(session_lock(folder / path.name))
        before = files.fingerprint(path)
        repair, plan = _plan(path, mark_ignorable=mark_ignorable)
        if plan is None:
            return repair
        caches = files.projection_caches(path, repair.session_id) if plan.changes else []
        if caches and output is None:
            what = "Delete the session's projection cache, which the harness rebuilds."
            repair.changes.append(Change("drop-cache", None, what))
        if apply and not plan.changes:
            target = None
        staged = None
        if target or (verify and plan.changes):
            staged = stack.enter_context(files.staging_beside(target or _scratch(stack) / "log"))
        try:
            _write(plan, staged)
        except _UNMENDABLE as error:
            return _refused(repair, error)
        if verify:
            repair.verification = verify(staged or path, repair.left)
        if target and staged and not repair.failed:
            files.settle(staged, path)
            if apply:
                repair.backup = files.swap_in(staged, target, before, caches)
            else:
                files.publish(staged, target)
            repair.written = target
    return repair


def _target(log: Path, output: Path | str | None, *, apply: bool) -> Path | None:
    if output is None:
        return (log.resolve() if log.is_symlink() else log) if apply else None
    target = Path(output).expanduser()
    if apply:
        raise LabError("Choose one of --output and --apply.")
    if os.path.lexists(target):
        raise LabError(
            f"{target} exists, and --output never overwrites. Name a new file, or use --apply to "
            "replace the log itself."
        )
    if not target.parent.is_dir():
        raise LabError(f"There is no folder {target.parent} to write {target.name} into.")
    return target


def _scratch(stack: ExitStack) -> Path:
    from tempfile import TemporaryDirectory

    return Path(stack.enter_context(TemporaryDirectory()))


def _plan(log: Path, *, mark_ignorable: bool) -> tuple[Repair, Plan | None]:
    surface = SurfaceHistory()
    diagnosis = Diagnosis(log, surface.feed)
    header = diagnosis.reader.header
    repair = Repair(log, header.id, refused=refusals(diagnosis))
    if repair.refused:
        return repair, None
    try:
        plan = Plan(diagnosis, surface, mark_ignorable)
    except _UNMENDABLE as error:
        return _refused(repair, error), None
    repair.changes = list(plan.changes)
    repair.left = [found for found in diagnosis.findings if found.code not in plan.mended_codes]
    repair.notes = list(cautions(plan))
    return repair, plan


def _refused(repair: Repair, error: Exception) -> Repair:
    found = finding("unreadable", None, "A row to be mended has a shape that no release writes.")
    if isinstance(error, EventError):
        found = finding("unreadable", error.seq, f"This event {error.problem}.")
    return Repair(repair.path, repair.session_id, refused=[found])


def _write(plan: Plan, staged: Path | None) -> None:
    """With nowhere to write, still make every row, so that a plan shown is one that works."""
    if plan.changes:
        with (staged or Path(os.devnull)).open("wb") as file:
            write_mended(plan, file)
    elif staged:
        shutil.copyfile(plan.diagnosis.reader.path, staged)
