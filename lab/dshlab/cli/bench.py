"""Run the whole lab and write one report: the replay hypothesis, the stall and poisoning in the
real harness, worked calibrations, and the lab's own speed.

A full run takes up to 15 minutes and --quick about one. The first run downloads the harness.

examples:
  dshlab bench --quick
  dshlab bench --logs ~/.dsh --out results/runs/mine
"""

import argparse

from dshlab.cli import options
from dshlab.cli.report import print_report
from dshlab.studies.bench import bench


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
    print_report(bench(args.logs, quick=args.quick, out=args.out), args.json)
    return 0
