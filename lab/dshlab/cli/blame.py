"""Find out why DSH is slow: run a copy of a session, and name the plugin behind the wait.

It times starting DSH, opening the session, and a cold, a warm and a long turn. It watches memory
and network requests. Your files are only read, the model is a local mock, and no real tool runs.
The exit status is 1 if DSH hangs or fails.

examples:
  dshlab blame                             your slowest session, with your own plugins
  dshlab blame SESSION --profile web       this session, with the plugins of that profile
  dshlab blame SESSION --plugin mine.mjs   with one plugin file
  dshlab blame DIR                         judge a recording of `dshlab record`
  dshlab blame SESSION --timeout 20        give up on a hang sooner
"""

import argparse

from dshlab.cli import options
from dshlab.cli.choosing import chosen_log
from dshlab.cli.harness_options import add_setup
from dshlab.cli.output import print_json, print_table, say, say_lines
from dshlab.cli.session_setup import setup_for_session
from dshlab.studies.blame.analysis.result import Blame
from dshlab.studies.blame.analysis.wording import wait_rows
from dshlab.studies.blame.entry import DEFAULT_TIMEOUT_S, blame
from dshlab.studies.recording.folder import is_recording
from dshlab.text import duration, mebibytes

_OPENINGS = {
    "clear": "Clear",
    "slow": "Slow",
    "hangs": "Hangs",
    "fails": "Fails",
    "inconclusive": "Not sure",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_log(parser, optional=True)
    add_setup(parser)
    parser.add_argument(
        "--timeout",
        type=options.positive,
        default=DEFAULT_TIMEOUT_S,
        metavar="S",
        help="stop a wait after this many seconds (default: %(default)g)",
    )
    parser.add_argument(
        "--no-remedies",
        action="store_true",
        help="do not try /compact and the newest release against a culprit",
    )
    options.add_out(parser)


def run(args: argparse.Namespace) -> int:
    if args.log and is_recording(args.log):
        result = blame(args.log, args.out)
    else:
        log = chosen_log(args.log)
        setup = setup_for_session(args, log, was_found=not (args.log and args.log.exists()))
        remedies = not args.no_remedies
        result = blame(log, args.out, setup=setup, timeout_s=args.timeout, remedies=remedies)
    if args.json:
        print_json(result)
    else:
        print_answer(result)
    turns_ran = result.evidence == "observed" or (
        result.cold.got_through and result.warm.got_through
    )
    return 0 if turns_ran and result.verdict not in ("hangs", "fails") else 1


def print_answer(result: Blame) -> None:
    if result.preface:
        say_lines([result.preface, ""])
    say(f"{_OPENINGS[result.verdict]}: {result.summary}")
    if result.evidence == "observed":
        _print_observed(result)
    else:
        _print_of_a_copy(result)


def _print_observed(result: Blame) -> None:
    _paragraph([*result.explanation])
    say()
    rows = [
        (
            wait.wait,
            wait.count,
            duration(wait.median_ms or 0),
            duration(wait.ms or 0),
            result.package_of(wait.culprit),
        )
        for wait in result.waits
        if wait.count
    ]
    print_table(("wait", "times", "median", "longest", "culprit"), rows)
    if time := result.turn_time:
        say(
            f"Turns took {duration(time.total_ms)}: the model {duration(time.model_ms)}, "
            f"tools {duration(time.tools_ms)}, plugins {duration(time.plugins_ms)}."
        )
    _print_advice(result)
    _paragraph([f"Report: {result.report}"] if result.report else [])


def _print_advice(result: Blame) -> None:
    _paragraph([*result.advice])
    if result.patch_instruction:
        text = result.patch_edit.text if result.patch_edit else result.patch or ""
        _paragraph([f"To disable it: {result.patch_instruction}", *text.splitlines()])


def _print_of_a_copy(result: Blame) -> None:
    if result.cause:
        say(f"Cause: {result.cause}")
    if result.culprit and not result.culprit_is_stock and result.verdict != "inconclusive":
        say(f"Culprit: {result.culprit}")
    say()
    print_table(*wait_rows(result.waits, result.recorded))
    if result.memory.log_mib is not None:
        say(f"The session itself takes {mebibytes(result.memory.log_mib)} of memory.")
    stacks = (wait.running.stack for wait in result.waits if wait.running)
    _paragraph([*result.explanation, *(f"    at {frame}" for stack in stacks for frame in stack)])
    _print_advice(result)
    plugins = ", ".join(f"{p.name} {p.version or ''}".strip() for p in result.plugins)
    _paragraph(
        [
            f"Run on a copy in {result.build}, with {plugins or 'stock plugins only'}.",
            *(f"  {adaptation}" for adaptation in result.adaptations),
            f"Report: {result.report}",
        ]
    )
    _paragraph(["Not covered:", *(f"  {sentence}" for sentence in result.not_covered)])


def _paragraph(lines: list[str]) -> None:
    if lines:
        say_lines(["", *lines])
