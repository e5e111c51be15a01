"""Show what changed between two results folders, and exit 1 if a timing has regressed.

Either may instead be a folder of repeated runs, which narrows the intervals.

example:
  dshlab compare results/reference results/runs/mine --margin 50%
"""

import argparse

from dshlab.cli import options
from dshlab.cli.output import print_json, print_table, say
from dshlab.studies.comparison.analysis import TimingChange
from dshlab.studies.comparison.entry import FLOOR_MS, MARGIN, compare
from dshlab.text import count, number


def fraction(text: str) -> float:
    if text.endswith("%"):
        return float(text[:-1]) / 100
    if float(text) > 1:  # Taken as a fraction, `25` would let every regression pass.
        raise argparse.ArgumentTypeError(f"write {text}% for a percentage, or a fraction up to 1")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=options.path, metavar="A", help="the baseline")
    parser.add_argument("after", type=options.path, metavar="B", help="the run under test")
    parser.add_argument(
        "--margin",
        type=fraction,
        default=MARGIN,
        help=f"the slowdown allowed (default: {MARGIN:.0%}%)",
    )
    parser.add_argument(
        "--floor-ms",
        type=float,
        default=FLOOR_MS,
        metavar="MS",
        help="smaller differences never count (default: %(default)g)",
    )


def run(args: argparse.Namespace) -> int:
    result = compare(args.before, args.after, margin=args.margin, floor_ms=args.floor_ms)
    if args.json:
        print_json(result)
    else:
        columns = ("timing", "A (ms)", "B (ms)", "B/A (95% interval)", "processes", "verdict")
        print_table(columns, map(_row, result.changes))
        say()
        for condition, (before, after) in result.conditions.items():
            say(f"{condition}: {', '.join(before) or 'none'} -> {', '.join(after) or 'none'}")
        if result.only_before or result.only_after:
            say(
                f"Not compared: {len(result.only_before)} only in A, {len(result.only_after)} in B."
            )
        say(
            f"{count(result.regressions, 'regression')} past the margin of {result.margin:.0%} "
            f"and {result.floor_ms:g} ms, in {count(len(result.changes), 'timing')}."
        )
    return 1 if result.regressions else 0


def _row(change: TimingChange) -> tuple[object, ...]:
    interval = f"{number(change.ratio)} ({number(change.low)} to {number(change.high)})"
    return (
        change.name,
        ("" if change.before_finished else "over ") + number(change.before_ms),
        ("" if change.after_finished else "over ") + number(change.after_ms),
        interval if change.before_finished and change.after_finished else None,
        f"{change.before_processes}, {change.after_processes}",
        change.verdict,
    )
