"""List every turn with its preStep: the wait from turn/start to the first step/start.

A turn is `cold` if the session was loaded again before it, else `warm`; `first` and `fork`
open a session. A turn that never stepped has a lower bound where the log proves one.

examples:
  dshlab trace
  dshlab trace session.jsonl.zstd --csv > turns.csv
"""

import argparse
import io
import sys

import msgspec

from dshlab.cli import options
from dshlab.cli.output import print_json, print_table
from dshlab.log.errors import LabError
from dshlab.parallel import usable_cores
from dshlab.report.trace import trace
from dshlab.scanning.tracing import COLUMNS, write_csv

_SHOWN = COLUMNS.index("surface_nodes") + 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    parser.add_argument("--csv", action="store_true", help="print CSV, which `calibrate` reads")


def run(args: argparse.Namespace) -> int:
    if args.csv and args.json:
        raise LabError("Choose one of --csv and --json.")
    traced = trace(args.paths, usable_cores())
    if args.json:
        print_json(traced)
    elif args.csv:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write_csv(traced.turns, sys.stdout)
    else:
        rows = (msgspec.structs.astuple(turn)[:_SHOWN] for turn in traced.turns)
        print_table(COLUMNS[:_SHOWN], rows)
    return 1 if traced.unreadable else 0
