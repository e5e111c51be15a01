"""One log's repair, from the lock to the swap."""

import filecmp
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from dshlab.diagnosis.findings import Finding, finding
from dshlab.diagnosis.layout import misplacement
from dshlab.diagnosis.verification import Verification
from dshlab.log.discovery import resolve_log
from dshlab.log.errors import EventError, LabError, LogError
from dshlab.log.files import open_log
from dshlab.log.homes import session_folder
from dshlab.log.text import LogText
from dshlab.repair import files, runs
from dshlab.repair.cautions import cautions
from dshlab.repair.cures import Cure, header_with
from dshlab.repair.cures.branches import RowTree
from dshlab.repair.curing import Aim, Patient
from dshlab.repair.drafts import Drafts
from dshlab.repair.keeping import keep_last_turns
from dshlab.repair.lock import session_lock
from dshlab.repair.outcome import Branch, Change, Repair
from dshlab.repair.places import places_of
from dshlab.repair.running import require_no_dsh_on
from dshlab.text import count as counted

# Judges a repaired log, given the findings that it still has and the home of its original.
Judge = Callable[[Path, Sequence[Finding], Path | None], Verification]
_OWN_RELEASE = Aim()


def rewrite_log(
    log: Path | str,
    *,
    output: Path | str | None = None,
    apply: bool = False,
    verify: Judge | None = None,
    verify_unchanged: bool = True,
    aim: Aim = _OWN_RELEASE,
    split: bool = False,
    keep_turns: int | None = None,
    run: int | None = None,
) -> Repair:
    """Plan a repair, and write it if asked to and if `verify` does not fail it.

    The repairs of one batch share a `run`, and are undone together.
    """
    path = resolve_log(log)
    if apply and output is not None:
        raise LabError("Choose one of --output and --apply.")
    if keep_turns is not None and (type(keep_turns) is not int or keep_turns < 0):
        raise LabError(f"--keep-turns needs a whole number, 0 or more, and not {keep_turns!r}.")
    destination = None if output is None else files.checked_output(output)
    with ExitStack() as stack:
        if apply:
            files.require_on_disk(path)
            destination = path.resolve() if path.is_symlink() else path
            stack.enter_context(session_lock(path))
            before = files.fingerprint(path)
        drafts = stack.enter_context(Drafts(destination and destination.parent))
        named = f"the new {destination}" if apply else destination or "a temporary copy"
        # A copy that is to replace the log is always scanned. So is a plan's, so that both agree.
        is_mere_copy = not apply and keep_turns is None and bool(destination or verify)
        with files.reading(path), files.writing(named, path):
            repair, patients = treat(
                path, aim, drafts, split=split, is_mere_copy=is_mere_copy, keep_turns=keep_turns
            )
        if repair.refused:
            return repair
        caches = files.projection_caches(path, repair.session_id) if repair.changes else []
        if caches and output is None:
            what = "Delete the session's projection cache, which DSH rebuilds."
            repair.changes.append(Change("drop-cache", None, what))
        for patient in patients if repair.changes or verify_unchanged else ():
            if verify and not repair.failed:
                repair.verification = verify(patient.path, patient.left, patient.home)
        if not destination or repair.failed or (apply and not repair.changes):
            return repair
        if apply:
            require_no_dsh_on([path])
        with files.writing(named, path):
            staged = patients[0].path if repair.changes else _copied(path, drafts)
            files.settle(staged, path)
            for branch, patient in zip(repair.branches[1:], patients[1:], strict=True):
                place = _session_beside(path, branch.session_id) if apply else None
                name = f"{_folder_name(branch.session_id)}.{destination.name}"
                branch.written = place or destination.with_name(name)
                _publish_branch(patient.path, branch.written, path)
            if apply:
                files.drop_false_backups(destination)
                repair.backup = files.next_backup(destination)
                with runs.marking(repair.backup, run or runs.new_run()):
                    files.swap_in(staged, destination, repair.backup, before, caches)
            else:
                files.publish(staged, destination)
        repair.written = destination
        for branch in repair.branches[:1]:
            branch.written = destination
    return repair


def treat(
    log: Path,
    aim: Aim,
    drafts: Drafts,
    *,
    split: bool,
    is_mere_copy: bool,
    keep_turns: int | None = None,
) -> tuple[Repair, list[Patient]]:
    """The plan, and a cured copy for each session that it makes. The first keeps the log's id."""
    patient = Patient(log, aim, drafts, is_mere_copy=is_mere_copy)
    text = patient.original.reader
    repair, patients = Repair(log, text.header.id), [patient]
    if breaks := [found for found in patient.original.findings if found.code == "seq-break"]:
        try:
            tree = RowTree(LogText(log))
        except (EventError, LogError) as error:
            message = f"{breaks[0].message} It cannot be closed: {error}."
            repair.refused = [finding("seq-break", breaks[0].seq, message)]
            return repair, patients
        first, *others = tree.histories
        patient.treat(tree.cure(first))
        repair.branches = [Branch(text.header.id, *first[1:])] if others else []
        ids = (f"{text.header.id}-branch-{number}" for number in count(2))
        for history in others:
            if split:
                patients.append(_cured_branch(text, tree.cure(history), ids, aim, drafts))
            session_id = LogText(patients[-1].path).header.id if split else next(ids)
            repair.branches.append(Branch(session_id, *history[1:]))
    else:
        patient.treat()
    repair.refused = [found for each in patients for found in each.refused]
    if repair.branches and not split:
        repair.refused = [_offer_to_split(repair.branches)]
    if keep_turns is not None and not repair.refused:
        compacted = keep_last_turns(patient, keep_turns)
        repair.refused = patient.refused
        repair.compacted = None if repair.refused else compacted
    if not repair.refused:
        repair.changes = list(dict.fromkeys(change for each in patients for change in each.changes))
        repair.left = [*patient.left, *filter(None, [misplacement(log, text.header)])]
        repair.notes = list(cautions(patient))
        if keep_turns is not None and not repair.compacted:
            repair.notes.append("The model sees no older turn, so --keep-turns hides nothing.")
    return repair, patients


def _cured_branch(
    log: LogText, cure: Cure, ids: Iterator[str], aim: Aim, drafts: Drafts
) -> Patient:
    """Under the first id that is free, or that an earlier run gave to this very branch."""
    while True:
        header = header_with(log, id=next(ids))
        patient = Patient(log.path, aim, drafts)
        patient.treat(replace(cure, header=header))
        taken = _session_beside(log.path, header["id"])
        if not (taken and any(taken.parent.glob("*.jsonl*"))) or _is_copy(patient.path, taken):
            return patient


def _offer_to_split(branches: list[Branch]) -> Finding:
    message = (
        f"Several processes wrote to the log at once, and {len(branches)} of its branches hold "
        f"real work ({', '.join(counted(branch.own_turns, 'new turn') for branch in branches)}). "
        "They cannot be joined. With --split, each branch becomes a session of its own."
    )
    return finding("seq-break", min(branch.from_seq for branch in branches), message)


def _folder_name(session_id: str) -> str:
    return session_folder(Path(), None, session_id).name


def _session_beside(log: Path, session_id: str) -> Path | None:
    """Where another session's log belongs, if this one lies in a home."""
    for place in places_of(log):
        return place.parent.with_name(_folder_name(session_id)) / place.name
    return None


def _is_copy(draft: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(draft, other, shallow=False)


def _publish_branch(draft: Path, path: Path, log: Path) -> None:
    if not _is_copy(draft, path):
        files.settle(draft, log)
        if not path.parent.exists():
            path.parent.mkdir()
            files.copy_permissions(path.parent, log.parent)
        files.publish(draft, path)


def _copied(log: Path, drafts: Drafts) -> Path:
    copy = drafts.new_file()
    with open_log(log) as source, copy.open("wb") as file:
        shutil.copyfileobj(source, file)
    return copy
