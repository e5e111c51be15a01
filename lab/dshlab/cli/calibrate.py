"""Decide whether to compact earlier, and at how many tokens.

From history, it finds what context costs in waiting on each model, and the threshold that waits
least. --measure runs copies of one session in the real harness with your plugins, and finds the
threshold that keeps the first turn after a restart within budget. It tests that on a copy.

examples:
  dshlab calibrate
  dshlab calibrate turns.csv --warn-ms 3000
  dshlab calibrate --measure --profile web
  dshlab calibrate --measure session.jsonl.zstd --profile web
"""

import argparse
from pathlib import Path

from dshlab.cli import options
from dshlab.cli.choosing import chosen_log
from dshlab.cli.harness_options import add_setup
from dshlab.cli.output import is_brief, print_json, say_answer, warn
from dshlab.cli.session_setup import setup_for_session
from dshlab.diagnosis.tracing.likeliest import likeliest_sessions
from dshlab.diagnosis.tracing.turn_csv import TABLE_SUFFIXES
from dshlab.log.errors import LabError
from dshlab.log.formats import FORMATS
from dshlab.parallel import usable_cores
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.entry import calibrate_by_measuring, calibrate_from_history
from dshlab.studies.calibration.records import DEFAULT_BUDGETS, DEFAULT_GROWTH, Budgets
from dshlab.text import plain_verdict

_LONG_ROWS = "(They are long, so copy them from the report.)"
_ONLY_WHEN_MEASURING = (
    *("release", "dsh", "plugin", "profile", "workspace", "run_programs", "trust_plugins"),
    *("time_limit", "growth"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser, also="a CSV from `trace`, ")
    parser.add_argument(
        "--warn-ms",
        type=options.positive,
        metavar="MS",
        help=f"the wait to stay under (default: {DEFAULT_BUDGETS.warn_ms:g})",
    )
    parser.add_argument(
        "--danger-ms",
        type=options.positive,
        metavar="MS",
        help=f"the wait that counts as a hang (default: {DEFAULT_BUDGETS.danger_ms:g})",
    )
    parser.add_argument(
        "--quantile",
        type=float,
        default=DEFAULT_BUDGETS.quantile,
        metavar="Q",
        help="the share of cold turns to keep within each budget (default: %(default)s)",
    )
    parser.add_argument(
        "--format",
        choices=[f"v{version}" for version in FORMATS],
        help="the log format whose history to use (default: the newest with a cold turn)",
    )
    options.add_out(parser)
    parser.add_argument(
        "--measure",
        nargs="?",
        const=True,
        type=options.path,
        metavar="LOG",
        help=f"measure this session: {options.LOG_HELP} (default: the likeliest to be slow)",
    )
    add_setup(parser)
    parser.add_argument(
        "--growth",
        type=options.positive,
        metavar="TIMES",
        help=f"plan for the session to reach this many times its seq (default: {DEFAULT_GROWTH:g})",
    )
    parser.add_argument(
        "--time-limit",
        type=options.positive,
        metavar="S",
        help="seconds that --measure may take (default: it aims at 25 times the warn budget)",
    )


def run(args: argparse.Namespace) -> int:
    calibration = _calibrate(args, _budgets(args))
    if args.json:
        verdict, advice = calibration.recommendation()
        fields = {name: getattr(calibration, name) for name in Calibration.__dataclass_fields__}
        print_json({"recommendation": verdict, "advice": advice, **fields})
    else:
        _print(calibration)
    return 0


def _budgets(args: argparse.Namespace) -> Budgets:
    """A budget left at its default gives way, so that danger is never below warn."""
    warn_ms = args.warn_ms or min(DEFAULT_BUDGETS.warn_ms, args.danger_ms or float("inf"))
    return Budgets(
        warn_ms, args.danger_ms or max(DEFAULT_BUDGETS.danger_ms, warn_ms), args.quantile
    )


def _calibrate(args: argparse.Namespace, budgets: Budgets) -> Calibration:
    log_format = None if args.format is None else int(args.format[1:])
    if args.measure is None:
        if given := [name for name in _ONLY_WHEN_MEASURING if getattr(args, name, None)]:
            raise LabError(f"Options such as --{given[0].replace('_', '-')} need --measure.")
        options.say_homes(args.paths)
        return calibrate_from_history(
            args.paths, args.out, budgets=budgets, log_format=log_format, workers=usable_cores()
        )
    if args.format and not args.paths:
        raise LabError(
            "--format selects among histories. To measure another format, use --release."
        )
    log, was_found = _log_to_measure(args)
    return calibrate_by_measuring(
        log,
        args.out,
        setup=setup_for_session(args, log, was_found=was_found),
        budgets=budgets,
        time_limit_s=args.time_limit,
        growth=args.growth or DEFAULT_GROWTH,
        history=args.paths,
        log_format=log_format,
    )


def _log_to_measure(args: argparse.Namespace) -> tuple[Path, bool]:
    """The log, and whether it was looked up in the user's homes.

    `calibrate PATH --measure` takes a session under that path, and not one of the homes.
    """
    if args.measure is not True:
        return chosen_log(args.measure), not args.measure.exists()
    logs = [path for path in args.paths or () if path.suffix.lower() not in TABLE_SUFFIXES]
    if not logs:
        return chosen_log(None), True
    chosen = likeliest_sessions(logs)[0]
    warn(chosen.session_id, label="session")
    return chosen.log, False


def _print(calibration: Calibration) -> None:
    decision, files = calibration.decision, [f"Report: {calibration.report}"]
    answer = [[f"{plain_verdict(decision.verdict)}. {decision.text}"], [decision.action]]
    if rows := calibration.first_choice():
        fits = is_brief([*answer, rows.splitlines(), files, [_LONG_ROWS]])
        answer.append(rows.splitlines() if fits else [_LONG_ROWS])
    has_guard = calibration.config and calibration.config.is_installed
    choices = [calibration.second_choice(), calibration.guard_choice() if has_guard else None]
    notes = [[f"Note: {note}"] for note in calibration.notes]
    notes += [[sentence, "", *lines.splitlines()] for sentence, lines in filter(None, choices)]
    say_answer(answer, notes, files)
