"""Count a session's tokens exactly as DSH does.

example:
  dshlab meter session.jsonl.zstd --json
"""

import argparse

import msgspec

from dshlab.cli import options
from dshlab.cli.output import print_json, say
from dshlab.meter import measure_log
from dshlab.text import cell, count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_log(parser)


def run(args: argparse.Namespace) -> int:
    measurement = measure_log(args.log)
    if args.json:
        print_json(measurement)
    else:
        tokens, messages = measurement.total_tokens, measurement.node_count
        say(f"DSH counts {count(tokens, 'token')}. The model sees {count(messages, 'message')}.")
        say()
        for name, value in msgspec.structs.asdict(measurement).items():
            say(f"{name.replace('_', ' '):<22}{cell(value):>12}")
    return 0
