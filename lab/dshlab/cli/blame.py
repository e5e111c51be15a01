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
from dshlab.cli.blame_answer import AnswerPrinter
from dshlab.cli.choosing import chosen_log
from dshlab.cli.harness_options import add_setup
from dshlab.cli.output import print_json
from dshlab.cli.session_setup import setup_for_session
from dshlab.studies.blame.entry import DEFAULT_TIMEOUT_S, blame
from dshlab.studies.recording.folder import is_recording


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
    printer = AnswerPrinter()
    if args.log and is_recording(args.log):
        result = blame(args.log, args.out)
    else:
        log = chosen_log(args.log)
        setup = setup_for_session(args, log, was_found=not (args.log and args.log.exists()))
        result = blame(
            log,
            args.out,
            setup=setup,
            timeout_s=args.timeout,
            remedies=not args.no_remedies,
            on_verdict=None if args.json else printer.verdict,
            on_findings=None if args.json else printer.findings,
        )
    if args.json:
        print_json(result)
    else:
        printer.whole(result)
    turns_ran = result.evidence == "observed" or (
        result.cold.got_through and result.warm.got_through
    )
    return 0 if turns_ran and result.verdict not in ("hangs", "fails") else 1
