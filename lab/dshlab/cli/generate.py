"""Write a synthetic session log, shaped like real ones. The same options give the same log.

examples:
  dshlab generate --seq 100k -o big.jsonl.zstd
  dshlab generate --seq 5000 --format v4 --fault dangling-call -o poisoned.jsonl.zstd
"""

import argparse

from dshlab.cli import options
from dshlab.cli.output import print_json, say
from dshlab.synth import FAULTS, Recipe, generate
from dshlab.synth.recipe import WRITTEN_FORMATS
from dshlab.text import count, file_size

_KNOBS = {
    "seed": (int, "(default: 0)"),
    "surface_nodes": (int, "surface size at the end of the log, whatever its seq"),
    "tool_calls": (int, "calls in each step but the last of a turn"),
    "restarts": (int, "each makes the next turn cold"),
    "compactions": (int, "(default: enough to stay within the model's context)"),
    "step_deltas": (int, "streamed deltas in an average reply"),
    "result_tokens": (int, "size of every tool result (default: as in real logs)"),
    "forks": (int, "so many of the restarts are forks, which inherit all that came before"),
    "warm_prestep_ms": (float, "planted preStep of warm turns"),
    "cold_prestep_ms": (float, "planted preStep of cold turns"),
    "cold_us_per_seq": (float, "planted growth of the cold preStep"),
}


def size(text: str) -> int:
    """A whole number, or one such as 10k or 1.5M."""
    multiplier = {"k": 1_000, "m": 1_000_000}.get(text[-1:].lower())
    try:
        return round(float(text[:-1]) * multiplier) if multiplier else int(text)
    except OverflowError:
        raise ValueError(text) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seq", type=size, required=True, metavar="N", help="events, such as 1M")
    parser.add_argument(
        "-o",
        "--output",
        type=options.path,
        required=True,
        metavar="FILE",
        help="plain if the name ends in .jsonl, else zstd",
    )
    formats = [f"v{version}" for version in WRITTEN_FORMATS]
    parser.add_argument("--format", type=str.lower, choices=formats, default="v0")
    parser.add_argument("--fault", choices=FAULTS, help="planted at the end of the log")
    for name, (parse, meaning) in _KNOBS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=parse, metavar="N", help=meaning)


def run(args: argparse.Namespace) -> int:
    knobs = {name: value for name in _KNOBS if (value := getattr(args, name)) is not None}
    recipe = Recipe(args.seq, int(args.format[1:]), fault=args.fault, **knobs)
    made = generate(recipe, args.output)
    if args.json:
        print_json(made)
    else:
        say(
            f"Wrote {made.path}: {made.events:,} events, {count(made.turns, 'turn')}, "
            f"{made.surface_nodes:,} surface nodes, {file_size(made.file_bytes)}."
        )
    return 0
