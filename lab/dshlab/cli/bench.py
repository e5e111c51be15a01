"""Run every study and write one report: what makes a turn hang, when to compact, and why a
session fails every turn.

A full run takes about 8 minutes, and --quick about 30 s. The first run downloads the harness.
If one study fails, the others still run, the report says so, and the exit status is 1.

examples:
  dshlab bench --quick
  dshlab bench --logs ~/.dsh --out results/runs/mine
"""

import argparse

from dshlab.cli import options
from dshlab.cli.report import print_report
from dshlab.studies.bench.entry import bench, failed_studies


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--logs",
        type=options.path,
        action="append",
        metavar="PATH",
        help="add your own sessions: a log, a folder of them or a DSH home",
    )
    options.add_quick(parser)
    options.add_out(parser)


def run(args: argparse.Namespace) -> int:
    report = bench(args.logs, quick=args.quick, out=args.out)
    print_report(report, args.json)
    return 1 if failed_studies(report.html.parent) else 0
