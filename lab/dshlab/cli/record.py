"""Use DSH as always, and find out which plugin keeps you waiting.

The recorder only observes, and keeps no text of yours. The answer comes when DSH ends. To have it
sooner, or while DSH hangs, run `dshlab blame DIR` on the recording. The exit status is DSH's own.

examples:
  dshlab record -- dsh web                     record until you quit DSH
  dshlab record -- npx @deepseek-ai/dsh web
  dshlab record --rows                         for a desktop app: lines to paste
"""

import argparse
import sys
from contextlib import redirect_stdout

from dshlab.cli import options
from dshlab.cli.blame_answer import AnswerPrinter
from dshlab.cli.output import print_json, say_lines, warn
from dshlab.log.errors import LabError
from dshlab.studies.recording.entry import record, record_rows
from dshlab.text import shell_word


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="what starts DSH, after --")
    parser.add_argument(
        "--rows", action="store_true", help="print the lines that load the recorder into any DSH"
    )
    options.add_out(parser)


def run(args: argparse.Namespace) -> int:
    if args.rows:
        return _rows(args)

    def announce(folder: object) -> None:
        warn(f"For the answer at any time: dshlab blame {shell_word(str(folder))}", "recording")

    result = record(args.command, args.out, on_start=announce)
    with redirect_stdout(sys.stderr):  # Standard output is DSH's.
        if args.json:
            print_json(result)
        elif result.answer:
            AnswerPrinter().whole(result.answer)
    return result.status


def _rows(args: argparse.Namespace) -> int:
    if args.command:
        raise LabError("Give either a command or --rows, not both.")
    rows = record_rows(args.out)
    if args.json:
        print_json(rows)
        return 0
    then = f"Restart DSH and use it. For the answer, run: dshlab blame {shell_word(rows.recording)}"
    say_lines([rows.instruction, "", *rows.paste.splitlines(), "", then, rows.removal])
    return 0
