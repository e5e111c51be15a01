"""Find the sizes at which to compact, for the guard of dsh-session-rescue.

From history, it fits the cold turns of your logs, or of a CSV from `dshlab trace`. Most people
have too few, and get a bracket or a refusal with the reason. --measure then resumes prefixes of
a copy of one session in the real harness, with your plugins, in under five minutes.

examples:
  dshlab calibrate
  dshlab calibrate turns.csv --warn-ms 3000
  dshlab calibrate --measure session.jsonl.zstd --profile web
"""

import argparse
from pathlib import Path

from dshlab.cli import options
from dshlab.cli.harness_options import add_setup, setup_from
from dshlab.cli.output import print_json, print_table, say
from dshlab.log.errors import LabError
from dshlab.log.formats import FORMATS
from dshlab.log.text import LogText
from dshlab.parallel import usable_cores
from dshlab.records.folder import results_folder
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.entry import calibrate_by_measuring, calibrate_from_history
from dshlab.studies.calibration.measuring.search import DEFAULT_TIME_LIMIT_S
from dshlab.studies.calibration.records import DEFAULT_BUDGETS, Budgets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=options.path,
        metavar="PATH|CSV",
        help="logs, folders of them, or CSV files from `trace` (default: $DSH_HOME, else ~/.dsh)",
    )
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
        type=options.path,
        metavar="LOG",
        help="calibrate by experiment on this session",
    )
    add_setup(parser)
    parser.add_argument(
        "--time-limit",
        type=options.positive,
        metavar="S",
        help=f"seconds that --measure may take (default: {DEFAULT_TIME_LIMIT_S:g})",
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

    def from_history(out: Path | None) -> Calibration:
        return calibrate_from_history(
            args.paths or None, out, budgets=budgets, log_format=log_format, workers=usable_cores()
        )

    if args.measure is None:
        if args.release or args.plugin or args.profile or args.time_limit or args.allow_network:
            raise LabError(
                "--release, --plugin, --profile, --allow-network and --time-limit need --measure."
            )
        return from_history(args.out)
    if args.format and not args.paths:
        raise LabError(
            "--format selects among histories. To measure another format, use --release."
        )
    log = LogText(args.measure).path  # Refuses what is no log, before any folder is made.
    setup = setup_from(args, log)
    with results_folder(args.out, "calibrate") as folder:
        if args.paths:  # The report then holds both, the measurement first.
            from_history(folder)
        limit_s = args.time_limit or DEFAULT_TIME_LIMIT_S
        return calibrate_by_measuring(
            log, folder, setup=setup, budgets=budgets, time_limit_s=limit_s
        )


def _print(calibration: Calibration) -> None:
    verdict, advice = calibration.recommendation()
    say(f"{verdict[0].upper()}{verdict[1:]}. {advice}")
    say()
    thresholds = calibration.thresholds().items()
    print_table(
        ["level", "budget_ms", "status", "seq", "low", "high"],
        [[level, t.budget_ms, t.status, t.seq, t.low, t.high] for level, t in thresholds],
    )
    say()
    for level, threshold in thresholds:
        if threshold.reason not in advice:
            say(f"{level}: {threshold.reason}")
    say(f"compaction: {calibration.compaction.verdict}. {calibration.compaction.reason}")
    for note in calibration.notes:
        say(f"note: {note}")
    if calibration.config:
        for line in ["", *calibration.config.yaml.splitlines()]:
            say(line)
    say()
    say(f"Report: {calibration.report}")
