"""Rebuild report.html and report.md from the records in a folder. Nothing is measured.

example:
  dshlab report results/reference
"""

import argparse

from dshlab.cli import options
from dshlab.cli.output import print_json, say, say_lines
from dshlab.studies.reporting import Report, build_report
from dshlab.text import plain_verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=options.path, metavar="DIR", help="a results folder")


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json({"report": report.html, "markdown": report.markdown, "answers": report.answers})
        return
    for answer in report.answers:
        say(f"{answer.question} {plain_verdict(answer.verdict)}")
        say(f"  {answer.text}")
        if answer.action:
            say(f"  What to do: {answer.action}")
        if answer.code:
            say_lines(f"    {line}" for line in answer.code.splitlines())
    say(f"Report: {report.html}")


def run(args: argparse.Namespace) -> int:
    print_report(build_report(args.directory), args.json)
    return 0
