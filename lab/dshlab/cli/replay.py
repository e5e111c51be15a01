"""Time the token meter's replay of a log, and set it against the log's own preSteps.

This is dshlab's Python fold, timed on pyperf. It is not the harness's own, which `blame` times.

examples:
  dshlab replay session.jsonl.zstd
  dshlab replay session.jsonl.zstd --expanded --out results/runs/replay
"""

import argparse

from dshlab.cli import options
from dshlab.cli.output import print_json, say
from dshlab.studies.replay.entry import time_replay
from dshlab.text import cell, count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_log(parser)
    parser.add_argument(
        "--expanded", action="store_true", help="walk every event, not packed runs (to 3M events)"
    )
    parser.add_argument("--out", type=options.path, metavar="DIR", help="keep records and a report")
    options.add_quick(parser)


def run(args: argparse.Namespace) -> int:
    replay = time_replay(args.log, expanded=args.expanded, quick=args.quick, out=args.out)
    if args.json:
        print_json(replay)
        return 0
    walk = "event by event" if replay.expanded else "over packed rows"
    say(f"{count(replay.events, 'event')}, loaded in {cell(replay.load_ms)} ms")
    say(f"Python replay {walk}: cold {cell(replay.cold_ms)} ms, warm {cell(replay.warm_ms)} ms")
    say(f"Cold turns with a warm one to compare: {replay.cold_turns}")
    if replay.share is not None:
        say(f"They take {cell(replay.cold_excess_ms)} ms longer; the replay is {replay.share:.2%}")
    say(f"Does the replay explain them? {replay.verdict}: {replay.reason}")
    if replay.report:
        say(f"Report: {replay.report}")
    return 0
