"""Mend a poisoned or damaged log wherever nothing has to be guessed.

By default it only shows the plan. Quit the harness before --apply.
Exit status 1 means that the repair was refused, or that --verify failed; nothing is then written.

examples:
  dshlab repair session.jsonl.zstd
  dshlab repair session.jsonl.zstd --output mended.jsonl.zstd
  dshlab repair session.jsonl.zstd --apply --verify
"""

import argparse

from dshlab.cli import options
from dshlab.cli.findings import print_findings, print_paragraph
from dshlab.cli.output import print_json, say, warn
from dshlab.log.errors import LabError
from dshlab.repair import Repair, Verification
from dshlab.repairing import repair_log
from dshlab.text import count, shell_word


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_log(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-o", "--output", type=options.path, metavar="FILE", help="write a mended copy, a new file"
    )
    where.add_argument("--apply", action="store_true", help="replace the log, keeping a backup")
    parser.add_argument(
        "--verify",
        action="store_true",
        help="first run one turn on a mended copy in the real harness (downloaded on first use)",
    )
    parser.add_argument(
        "--release", metavar="R", help="for --verify (default: the one that fits the log's format)"
    )
    parser.add_argument(
        "--mark-ignorable",
        action="store_true",
        help="let the harness skip events of types that it does not know",
    )


def run(args: argparse.Namespace) -> int:
    if args.release and not args.verify:
        raise LabError("--release chooses the harness for --verify. Add --verify.")
    repair = repair_log(
        args.log,
        output=args.output,
        apply=args.apply,
        verify=args.verify,
        release=args.release,
        mark_ignorable=args.mark_ignorable,
    )
    if args.json:
        print_json(repair)
        for found in repair.refused:
            warn(f"{found.code}: {found.message}", label="refused")
    elif repair.refused:
        say(f"{repair.path} cannot be repaired, and nothing was written.")
        print_findings(repair.refused)
    else:
        _print_repair(repair, " --mark-ignorable" * args.mark_ignorable)
    return int(repair.failed)


def _print_repair(repair: Repair, flags: str) -> None:
    changes = count(len(repair.changes), "change")
    say(f"{repair.path}: {changes if repair.changes else 'nothing to change'}")
    for change in repair.changes:
        place = "file" if change.seq is None else f"seq {change.seq}"
        print_paragraph(change.description, f"  {place}: ")
    if repair.left:
        say("Left as it is:")
        print_findings(repair.left)
    for note in repair.notes:
        print_paragraph(note, "Note: ")
    if repair.verification:
        _print_verification(repair.verification)
    if repair.backup:
        say(f"Repaired. The old log is kept as {repair.backup}")
    elif repair.written:
        say(f"Wrote {repair.written}")
    elif repair.failed:
        say("Nothing was written.")
    elif repair.changes:
        say("This is only the plan. To carry it out, keeping a backup:")
        say(f"  dshlab repair {shell_word(repair.path)}{flags} --apply")


def _print_verification(check: Verification) -> None:
    for adaptation in check.adaptations:
        print_paragraph(adaptation, "In the copy for --verify: ")
    if check.passed:
        say(f"Verified: a copy resumed in release {check.release} and completed a turn.")
    else:
        detail = f" ({check.detail})" if check.detail else ""
        print_paragraph(f"Verification failed in release {check.release}: {check.outcome}{detail}")
