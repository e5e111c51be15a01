"""Run a controlled study in the real harness, and write its records and report.

The harness is downloaded on first use. It runs on generated logs, against a mock model.
Exit status 1 means that some runs are missing; the report names them.

examples:
  dshlab reproduce stall --quick
  dshlab reproduce stall --out results/runs/stall
  dshlab reproduce poison
"""

import argparse
from importlib import import_module

from dshlab.cli import options
from dshlab.cli.output import print_json, say, warn
from dshlab.cli.report import print_report
from dshlab.text import plain_verdict

# Each name is a study whose `entry` has `reproduce_NAME(out, *, quick) -> Reproduction`.
STUDIES = {
    "stall": "why the first turn after a restart hangs",
    "poison": "why a session fails every turn after a tool crash, and what cures it",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    studies = "; ".join(f"{name}: {question}" for name, question in STUDIES.items())
    parser.add_argument("study", choices=STUDIES, metavar="STUDY", help=studies)
    options.add_quick(parser)
    options.add_out(parser)


def run(args: argparse.Namespace) -> int:
    entry = import_module(f"dshlab.studies.{args.study}.entry")
    result = getattr(entry, f"reproduce_{args.study}")(args.out, quick=args.quick)
    for gap in result.missing:
        warn(gap)
    if args.json:
        print_json(
            {
                "report": result.report.html,
                "answers": result.report.answers,
                "verdicts": result.verdicts,
                "observations": result.observations,
                "missing": result.missing,
            }
        )
    else:
        print_report(result.report, as_json=False)
        say()
        say("Is each of these claims true?")
        for found in result.verdicts:
            if getattr(found, "planned", True):
                claim = getattr(found, "claim", found.hypothesis)
                say(f"  {plain_verdict(found.verdict):8}  {claim}.")
                say(f"  {'':8}  ({found.evidence})")
    return 1 if result.missing else 0
