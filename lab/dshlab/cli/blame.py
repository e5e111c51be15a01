"""Resume a copy of a session in the real harness, and name the plugin that stalls its first turn.

The original is only read, the model is a local mock, and no tool call runs. The exit status is 1 if
a turn hangs, crashes or ends before its first step.

examples:
  dshlab blame SESSION --profile web       with the plugins that you really use
  dshlab blame SESSION --plugin mine.mjs   with one plugin file
  dshlab blame SESSION --timeout 20        give up on a hanging turn sooner
"""

import argparse

from dshlab.cli import options
from dshlab.cli.harness_options import add_setup, setup_from
from dshlab.cli.output import print_json, print_table, say
from dshlab.studies.blame.analysis.attribution import UNATTRIBUTED
from dshlab.studies.blame.analysis.result import Blame
from dshlab.studies.blame.entry import DEFAULT_TIMEOUT_S, blame

_MAX_ROWS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_log(parser)
    add_setup(parser)
    parser.add_argument(
        "--timeout",
        type=options.positive,
        default=DEFAULT_TIMEOUT_S,
        metavar="S",
        help="stop a turn after this many seconds (default: %(default)g)",
    )
    options.add_out(parser)


def run(args: argparse.Namespace) -> int:
    result = blame(args.log, args.out, setup=setup_from(args, args.log), timeout_s=args.timeout)
    if args.json:
        print_json(result)
    else:
        _print(result)
    return 0 if result.cold.got_through and result.warm.got_through else 1


def _print(result: Blame) -> None:
    say(f"{'Culprit' if result.slow else 'No cold stall. Largest cost'}: {result.summary}")
    say()
    for sentence in result.explanation:
        say(sentence)
    for turn in (result.cold, result.warm):
        for frame in turn.running.stack if turn.running else ():
            say(f"    at {frame}")
    if result.cold.plugins:
        say()
        _print_times(result)
    say()
    for sentence in result.advice:
        say(sentence)
    if result.patch:
        say()
        say("The patch that disables it:")
        for line in result.patch.splitlines():
            say(line)
    say()
    plugins = ", ".join(result.plugins_loaded) or "stock plugins only"
    say(f"Run on a copy in release {result.release}, with {plugins}:")
    for adaptation in result.adaptations:
        say(f"  {adaptation}")
    say(f"Report: {result.report}")
    if result.cpuprofile:
        say(f"CPU profile: {result.cpuprofile}")


def _print_times(result: Blame) -> None:
    cold, warm = result.cold, result.warm
    warm_ms = {row.key: row.charged_ms for row in warm.plugins}
    rows: list[tuple[object, ...]] = [
        (
            row.plugin + (" (stock)" if row.stock else ""),
            *(row.charged_ms, row.cpu_ms, row.wait_ms, warm_ms.get(row.key)),
        )
        for row in cold.plugins[:_MAX_ROWS]
    ]
    if rest := cold.plugins[_MAX_ROWS:]:
        rows.append((f"{len(rest)} more", sum(row.charged_ms for row in rest), None, None, None))
    warm_rest_ms = warm.unattributed_ms if warm.plugins else None
    rows.append((UNATTRIBUTED, cold.unattributed_ms, None, None, warm_rest_ms))
    print_table(("plugin", "cold ms", "CPU", "waiting", "warm ms"), rows)
