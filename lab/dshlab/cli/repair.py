"""Repair a session that fails, or get it through an upgrade, wherever nothing has to be guessed.

By default it only shows the plan. Quit DSH before --apply. Give a DSH home to repair them all.
Exit status 1 means that a repair was refused or failed. That log is then unchanged.

examples:
  dshlab repair session.jsonl.zstd
  dshlab repair session.jsonl.zstd --apply --verify
  dshlab repair ~/.dsh --release 0.2.1rc2 --apply
  dshlab repair session.jsonl.zstd --keep-turns 2
  dshlab repair session.jsonl.zstd --undo
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dshlab.cli import options
from dshlab.cli.findings import print_findings, print_paragraph
from dshlab.cli.output import print_json, say, warn
from dshlab.diagnosis.verification import Verification
from dshlab.log.discovery import Survey
from dshlab.log.errors import LabError
from dshlab.log.files import archive_of
from dshlab.log.homes import find_homes, home_holding
from dshlab.parallel import usable_cores
from dshlab.repair import Change, Repair, Repairs, undo_repair
from dshlab.repair.cautions import BEFORE_AN_UPGRADE, OPTIONS_FOR
from dshlab.repairing import repair_log, repair_logs, undo_repairs
from dshlab.text import count, shell_word

_MAX_LISTED_CALLS = 5
_OF_MANY_CALLS = {
    "insert-result": "Answer a tool call that has no result.",
    "move-result": "Move a result into the step of its call.",
    "add-call-id": "Give an id to a tool call and its result.",
    "rename-call": "Give a new id to a call that repeats an id, and to its result.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-o", "--output", type=options.path, metavar="FILE", help="write a repaired copy of one log"
    )
    where.add_argument("--apply", action="store_true", help="replace each log, keeping a backup")
    where.add_argument("--undo", action="store_true", help="take back the last repair")
    build = parser.add_mutually_exclusive_group()
    build.add_argument("--release", metavar="R", help="make the log acceptable to this release too")
    build.add_argument(
        "--dsh", type=options.path, metavar="PATH", help="the same, for a DSH that is installed"
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="first run one turn on a repaired copy in the real harness (downloaded on first use)",
    )
    parser.add_argument(
        "--split",
        action="store_true",
        help="if two processes both did work in one log, make a session of each branch",
    )
    parser.add_argument(
        "--mark-ignorable",
        action="store_true",
        help="in a v4 log, take an event of an unfamiliar type for a plugin's, which DSH may skip",
    )
    parser.add_argument(
        "--keep-turns",
        type=int,
        metavar="N",
        help="compact one session with no model, so that the model sees only the last N turns",
    )


def run(args: argparse.Namespace) -> int:
    if args.paths is None and (args.apply or args.undo or args.output):
        raise LabError("Name the session or the DSH home to change. `dshlab repair` shows a plan.")
    compacts = args.keep_turns is not None
    if args.undo and (args.verify or args.release or args.dsh or args.split or compacts):
        raise LabError("--undo only puts a backup back. Give it no other option.")
    if args.output and len(args.paths) > 1:
        raise LabError("--output writes one log. Name one session.")
    if compacts and not _is_one_log(args.paths):
        raise LabError("--keep-turns is for one session. Name its id or its log.")
    options.say_homes(args.paths)
    names = ("apply", "verify", "release", "dsh", "split", "mark_ignorable")
    how = {name: getattr(args, name) for name in names}
    if args.output or _is_one_log(args.paths):
        [log] = args.paths
        repair = undo_repair(log) if args.undo else _repair_one(log, args, how)
        result: Repair | Repairs = repair
        sessions = [repair]
    else:
        workers = usable_cores()
        result = (
            undo_repairs(args.paths)
            if args.undo
            else repair_logs(args.paths, **how, workers=workers)
        )
        sessions = result.sessions
    if args.json:
        print_json(result)
        for repair in sessions:
            for found in repair.refused:
                warn(f"{repair.path}: {found.code}: {found.message}", label="refused")
    else:
        _print_batch(result, args) if isinstance(result, Repairs) else _print_repair(result, args)
        _print_next_step(sessions, args)
    if args.verify and isinstance(result, Repairs):
        scan = f"dshlab scan {_paths_given(args)}{_build_given(args)} --verify"
        warn(f"Only the logs that change are run. To run all: {scan}", label="note")
    for repair in sessions:
        if repair.error:
            warn(repair.error, label="error")
    return int(result.failed)


def _repair_one(log: Path, args: argparse.Namespace, how: dict[str, Any]) -> Repair:
    try:
        return repair_log(log, output=args.output, keep_turns=args.keep_turns, **how)
    except LabError as error:
        if args.verify and not args.json and _is_of_the_harness(error):  # The plan still stands.
            how.update(apply=False, verify=False)
            _print_repair(repair_log(log, keep_turns=args.keep_turns, **how), args)
            say("The plan could not be verified, so nothing was written.")
        raise


def _is_of_the_harness(error: LabError) -> bool:
    from dshlab.harness.errors import HarnessError, HarnessUnavailable  # Slow to import.

    return isinstance(error, HarnessError | HarnessUnavailable)


def _is_one_log(paths: list[Path] | None) -> bool:
    """Whether a session was named. A home or a project is a batch, even with one session in it."""
    if paths is None or len(paths) > 1:
        return False
    [path], survey = paths, Survey(paths)
    log = survey.logs[0]
    if archive_of(log) == path:
        return log.parent == path or not home_holding(log)
    is_id = not log.is_relative_to(path)
    return (is_id or path in (log, log.parent)) and len(survey.logs) == 1 and not survey.unread


def _id_given(args: argparse.Namespace, repair: Repair) -> str | None:
    """If the session was named by its id. Its path can be very long."""
    is_id = args.paths and len(args.paths) == 1 and not repair.path.is_relative_to(args.paths[0])
    return repair.session_id if is_id else None


def _paths_given(args: argparse.Namespace) -> str:
    return " ".join(map(shell_word, args.paths or find_homes()))


def _build_given(args: argparse.Namespace) -> str:
    given = {"--release": args.release, "--dsh": args.dsh}
    return "".join(f" {flag} {shell_word(value)}" for flag, value in given.items() if value)


def _print_repair(repair: Repair, args: argparse.Namespace) -> None:
    name = _id_given(args, repair) or repair.path
    if repair.refused:
        say(f"{name} was left as it is, and nothing was written.")
        print_findings(repair.refused)
        return
    if repair.restored:
        say(f"Undone. The old log is back at {repair.written}")
        if repair.backup:
            say(f"The repaired log had gained other events, so it is kept as {repair.backup}")
        return
    changes = count(len(repair.changes), "change")
    say(f"{name}: {changes if repair.changes else 'nothing to change'}")
    _print_changes(repair.changes)
    _print_branches(repair)
    if repair.left:
        say("Left as it is:")
        print_findings(repair.left)
    _print_notes([repair], args)
    if repair.verification:
        _print_verification(repair.verification)
    if repair.backup:
        say(f"Repaired. The old log is kept as {repair.backup}")
    elif repair.written:
        say(f"Wrote {repair.written}")
    elif repair.failed:
        say("Nothing was written.")


def _print_batch(batch: Repairs, args: argparse.Namespace) -> None:
    sessions = batch.sessions
    changed = [r for r in sessions if (r.changes or r.restored) and not r.failed]
    failed = [repair for repair in sessions if repair.failed]
    for repair in changed:
        what = "undone" if repair.restored else count(len(repair.changes), "change")
        say(f"{repair.path}: {what}")
        if repair.restored and repair.backup:
            say(f"  The repaired log had gained other events, so it is kept as {repair.backup}")
        _print_branches(repair)
        if repair.verification and repair.verification.adaptations:
            _print_verification(repair.verification)
    if changes := [change for repair in changed for change in repair.changes]:
        say("In all:")
        _print_changes(changes, with_seqs=False)
    _print_notes(sessions, args)
    for repair in failed:
        say(f"{repair.path} was left as it is.")
        print_findings(repair.refused)
        if repair.verification:
            _print_verification(repair.verification)
    misplaced = [found for repair in sessions for found in repair.left if found.file]
    if to_move := batch.left + misplaced:
        say("These files are in the wrong place. You must move them yourself:")
        print_findings(to_move)
    done = "can be repaired"
    if any(repair.written for repair in changed):
        done = "undone" if changed[0].restored else "repaired, each with a backup beside it"
    if any(repair.verification for repair in changed):
        done = f"completed a turn in the real harness, and {done}"
    say(
        f"{count(len(sessions), 'session')}: {len(changed):,} {done}; {len(failed):,} refused or "
        f"failed; {len(sessions) - len(changed) - len(failed):,} with nothing to change."
    )


def _print_changes(changes: Iterable[Change], *, with_seqs: bool = True) -> None:
    """Equal changes are one line, and so are a kind's changes to calls after the first few."""
    groups: dict[tuple[str, str], list[Change]] = {}
    calls_listed: dict[str, int] = {}
    for change in changes:
        description = change.description
        if change.call_id:
            calls_listed[change.kind] = listed = calls_listed.get(change.kind, 0) + 1
            if listed > _MAX_LISTED_CALLS or not with_seqs:
                description = _OF_MANY_CALLS.get(change.kind, description)
        groups.setdefault((change.kind, description), []).append(change)
    for (_, description), (first, *more) in groups.items():
        place = "file" if first.seq is None else f"seq {first.seq}"
        if not with_seqs:
            place = count(1 + len(more), "time")
        elif more:
            place += f" and {len(more):,} more"
        print_paragraph(description, f"  {place}: ")
    if any(first.sets_aside for first, *_ in groups.values()):
        say("  What is set aside stays in the old log, which --apply keeps as a backup.")


def _print_notes(sessions: list[Repair], args: argparse.Namespace) -> None:
    """Each once, with the first session that it is about."""
    about: dict[str, list[Repair]] = {}
    for repair in sessions:
        for note in repair.notes:
            about.setdefault(note, []).append(repair)
    for note, (first, *more) in about.items():
        whose = f"{first.session_id}{f' and {len(more):,} more' if more else ''}: "
        print_paragraph(note if len(sessions) == 1 else whose + note, "Note: ")
        if note in OPTIONS_FOR:  # Only an upgrade is meant for every session.
            is_for_all = note == BEFORE_AN_UPGRADE or _id_given(args, first)
            what = _paths_given(args) if is_for_all else shell_word(first.path)
            say(f"      dshlab repair {what} {OPTIONS_FOR[note]}")


def _print_branches(repair: Repair) -> None:
    for branch in repair.branches:
        place = f": {branch.written}" if branch.written else "."
        turns = count(branch.own_turns, "new turn")
        say(f"  Session {branch.session_id} has {turns} from seq {branch.from_seq}{place}")


def _print_verification(check: Verification) -> None:
    for adaptation in check.adaptations:
        print_paragraph(adaptation, "In the copy for --verify: ")
    if check.passed:
        say(f"Verified: a copy resumed in release {check.release} and completed a turn.")
    else:
        detail = f" ({check.detail})" if check.detail else ""
        print_paragraph(f"Verification failed in release {check.release}: {check.outcome}{detail}")


def _print_next_step(sessions: list[Repair], args: argparse.Namespace) -> None:
    flags = _build_given(args) + " --mark-ignorable" * args.mark_ignorable
    flags += "" if args.keep_turns is None else f" --keep-turns {args.keep_turns}"
    paths = _paths_given(args)
    if not args.split and any(repair.branches for repair in sessions):
        say("To see the plan with a session for each branch:")
        say(f"  dshlab repair {paths}{flags} --split")
    planned = [r for r in sessions if r.changes and not r.written and not r.failed]
    flags += " --split" * args.split
    if planned and all(archive_of(repair.path) for repair in planned):
        log = planned[0].path
        say("This is only the plan, and a zip is never changed. For the session in your DSH home:")
        say(f"  dshlab repair {shell_word(planned[0].session_id)}{flags}")
        say("Or, to write a repaired copy:")
        say(f"  dshlab repair {shell_word(log)}{flags} --output {shell_word(log.name)}")
    elif planned:
        if len(sessions) == 1 and not _id_given(args, planned[0]):
            paths = shell_word(planned[0].path)
        say("This is only the plan. To carry it out, keeping a backup, quit DSH and run:")
        say(f"  dshlab repair {paths}{flags} --apply")
