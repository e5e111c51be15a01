"""Show what changed between two results folders, and exit 1 if a timing or memory has regressed.

A timing has regressed if it is clearly slower, or if most of its runs now time out or fail.
A or B may also be a folder of repeated runs. More runs show smaller changes.

example:
  dshlab compare results/reference results/runs/mine --margin 50%
"""

import argparse
from collections.abc import Callable, Iterator

from dshlab.cli import options
from dshlab.cli.output import print_json, print_table, say, say_lines
from dshlab.stats.bootstrap import Estimate
from dshlab.studies.comparison.analysis import Comparison, TimingChange
from dshlab.studies.comparison.entry import FLOOR_MS, MARGIN, compare
from dshlab.text import count, duration, mebibytes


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
        say_lines(_summary(result))
        say()
        columns = ("timing", "A", "B", "B/A (95% interval)", "runs", "verdict", "moved most")
        print_table(columns, map(_row, result.changes))
    return 1 if result.regressions else 0


def _summary(result: Comparison) -> Iterator[str]:
    timings = count(len(result.changes), "timing")
    unclear = sum(change.verdict == "unclear" for change in result.changes)
    if result.regressions:
        yield f"B is worse than A in {result.regressions} of {timings}."
    else:
        yield f"B is not clearly worse than A in any of {timings}."
    yield (
        f"Worse means slower by more than {result.margin:.0%} and {result.floor_ms:g} ms, "
        "needing that share more memory, or timing out or failing more often."
    )
    if unclear:
        yield f"There are too few runs to judge {unclear} of them. Repeat both runs to find out."
    for condition, (before, after) in result.conditions.items():
        first, second = (", ".join(side) or "none" for side in (before, after))
        yield f"{condition.capitalize()}: {first} in A, and {second} in B."
    if result.only_before or result.only_after:
        yield (
            f"Not compared: {count(len(result.only_before), 'timing')} only in A, "
            f"and {len(result.only_after)} only in B."
        )


def _row(change: TimingChange) -> tuple[object, ...]:
    interval = None
    if change.before_finished and change.after_finished:
        ratio, low, high = change.ratio or 0, change.low or 0, change.high or 0
        interval = Estimate(ratio, low, high).text()
    amount = duration if change.before_mib is None else mebibytes
    before = change.before_mib or change.before_ms, change.before_background_ms
    after = change.after_mib or change.after_ms, change.after_background_ms
    return (
        change.name,
        _side(amount, *before, change.before_timed_out, change.before_failed),
        _side(amount, *after, change.after_timed_out, change.after_failed),
        interval,
        f"{change.before_processes}, {change.after_processes}",
        change.verdict,
        change.plugin_moved and f"{change.plugin}, by {amount(abs(change.plugin_moved))}",
    )


def _side(
    amount: Callable[[float], str], size: float | None, later_ms: float, timed_out: int, failed: int
) -> str:
    parts = [] if size is None else ["over " * bool(timed_out) + amount(size)]
    if size and later_ms > size / 2:
        parts.append("mostly background")
    parts += [f"{n} {what}" for n, what in ((timed_out, "timed out"), (failed, "failed")) if n]
    return ", ".join(parts)
