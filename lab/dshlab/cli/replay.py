"""Time the token meter's replay of a log, and say whether it explains the log's slow cold turns.

This times dshlab's Python copy of the meter. `blame` times the harness's own.

examples:
  dshlab replay session.jsonl.zstd
  dshlab replay session.jsonl.zstd --expanded --out results/runs/replay
"""

import argparse

from dshlab.cli import options
from dshlab.cli.output import print_json, say
from dshlab.studies.replay.entry import time_replay
from dshlab.studies.replay.wording import evidence
from dshlab.text import count, duration, plain_verdict, rounded, shell_word


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_log(parser)
    parser.add_argument(
        "--expanded", action="store_true", help="replay event by event, as the harness does"
    )
    parser.add_argument("--out", type=options.path, metavar="DIR", help="keep records and a report")
    options.add_quick(parser)


def run(args: argparse.Namespace) -> int:
    replay = time_replay(args.log, expanded=args.expanded, quick=args.quick, out=args.out)
    if args.json:
        print_json(replay)
        return 0
    answer = plain_verdict(replay.verdict)
    say(f"Does the token meter's replay explain the wait in cold turns? {answer}.")
    say(evidence(replay.cold_turns, replay.cold_excess_ms, replay.share, replay.reason))
    if replay.verdict == "falsified":
        say(f"To find the cause, run: dshlab blame {shell_word(args.log)}")
    say()
    walk = "event by event" if replay.expanded else "over packed rows"
    say(f"Measured here in Python, for {count(replay.events, 'event')}:")
    for label, time_ms in (
        ("loading the log", replay.load_ms),
        (f"cold replay, {walk}", replay.cold_ms),
        ("warm call", replay.warm_ms),
    ):
        say(f"  {label:<31}{duration(rounded(time_ms or 0)):>11}")
    if replay.report:
        say(f"Report: {replay.report}")
    return 0
