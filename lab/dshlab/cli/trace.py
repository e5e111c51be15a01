"""List every turn with its preStep: the wait from turn/start to the first step/start.

A turn is `cold` if the session was loaded again before it, else `warm`; `first` and `fork`
open a session. A turn that never stepped has a lower bound where the log proves one.
Each compaction is listed too, with its outcome, its duration and the tokens that it removed.

examples:
  dshlab trace
  dshlab trace session.jsonl.zstd --csv > turns.csv
"""

import argparse
import io
import sys
from operator import attrgetter

import msgspec

from dshlab.cli import options
from dshlab.cli.output import print_json, print_table, say_lines
from dshlab.diagnosis.tracing.context import Compaction
from dshlab.diagnosis.tracing.table import COLUMNS, write_csv
from dshlab.log.errors import LabError
from dshlab.parallel import usable_cores
from dshlab.report.trace import trace

_SHOWN = (*COLUMNS[: COLUMNS.index("surface_nodes") + 1], "context_tokens")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    parser.add_argument("--csv", action="store_true", help="print CSV, which `calibrate` reads")


def run(args: argparse.Namespace) -> int:
    if args.csv and args.json:
        raise LabError("Choose one of --csv and --json.")
    options.say_homes(args.paths)
    traced = trace(args.paths, usable_cores())
    if args.json:
        print_json(traced)
    elif args.csv:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write_csv(traced.turns, sys.stdout)
    else:
        print_table(_SHOWN, map(attrgetter(*_SHOWN), traced.turns))
        if traced.compactions:
            say_lines(["", "Compactions:"])
            rows = map(msgspec.structs.astuple, traced.compactions)
            print_table(Compaction.__struct_fields__, rows)
    return 1 if traced.unreadable else 0
