"""Check that what a plugin adds to each wait does not grow with the session. Made for CI.

The plugin runs in the real harness on generated sessions, against a mock model. A constant cost
passes, however large. The exit status is 0 for pass, 1 for fail and 2 for inconclusive.
With --against it is 0 for no worse, 1 for worse and 125 for not judged, as `git bisect run` needs.

examples:
  dshlab growth --plugin .                                a package folder
  dshlab growth --plugin mine.mjs --budget-ms 50
  dshlab growth --plugin mine.mjs --config config.yml --release 0.1.5rc1
  dshlab growth --plugin . --against ../old               compare two versions
"""

import argparse
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from dshlab.cli import options
from dshlab.cli.harness_options import add_build, add_consent, build_from, with_consent
from dshlab.cli.output import print_json, say_answer, warn
from dshlab.harness import Plugin
from dshlab.harness.home.config_files import read_config
from dshlab.log.errors import LabError
from dshlab.studies.growth import entry
from dshlab.studies.growth.analysis.result import GrowthCheck

_EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 2}
_SKIP_THIS_COMMIT = 125


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        required=True,
        type=options.path,
        metavar="PATH",
        help="the plugin's module, or its package folder",
    )
    parser.add_argument(
        "--against", type=options.path, metavar="PATH", help="an older version to compare it with"
    )
    parser.add_argument(
        "--config", metavar="JSON|FILE", help="its config: a JSON object, or a JSON or YAML file"
    )
    add_build(parser, default="the newest")
    parser.add_argument("--web", action="store_true", help="run in the web app, with its services")
    parser.add_argument(
        "--budget-ms",
        type=options.positive,
        default=entry.DEFAULT_BUDGET_MS,
        metavar="MS",
        help="how much a wait may grow over the sweep (default: %(default)g)",
    )
    parser.add_argument(
        "--max-seq",
        type=int,
        default=entry.DEFAULT_MAX_SEQ,
        metavar="N",
        help="the largest session (default: %(default)d)",
    )
    parser.add_argument(
        "--time-limit",
        type=options.positive,
        default=entry.DEFAULT_TIME_LIMIT_S,
        metavar="S",
        help="end within this many seconds, downloads aside (default: %(default)g)",
    )
    add_consent(parser)
    options.add_out(parser)


def run(args: argparse.Namespace) -> int:
    if args.against is None:
        return _EXIT_STATUS[_checked(args).verdict]
    try:
        verdict = _checked(args).verdict
    except (LabError, OSError) as error:  # Such as a build that left no file.
        warn(str(error), label="error")
        return _SKIP_THIS_COMMIT
    return _SKIP_THIS_COMMIT if verdict == "inconclusive" else _EXIT_STATUS[verdict]


def _checked(args: argparse.Namespace) -> GrowthCheck:
    plugin = Plugin(args.plugin, _config(args.config))
    setup = with_consent(replace(build_from(args), web=args.web, plugins=(plugin,)), args)
    check = entry.growth(
        plugin,
        args.out,
        against=args.against,
        setup=replace(setup, plugins=()),
        budget_ms=args.budget_ms,
        max_seq=args.max_seq,
        time_limit_s=args.time_limit,
    )
    if args.json:
        print_json(check)
    else:
        _print(check)
    return check


def _config(given: str | None) -> Mapping[str, object]:
    if given is None:
        return {}
    try:
        if given.lstrip().startswith("{"):
            config = msgspec.json.decode(given)
        elif (file := options.path(given)).suffix.lower() == ".json":  # Not all JSON is YAML.
            config = msgspec.json.decode(file.read_text(encoding="utf-8-sig"))
        else:
            config = read_config(file)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise LabError(f"--config is not valid JSON in UTF-8: {error}.") from None
    if not isinstance(config, dict):
        raise LabError('--config must hold an object, such as {"limit": 5}.')
    return config


def _print(check: GrowthCheck) -> None:
    verdict = f"{check.verdict.capitalize()}: {check.package}, on {check.build}."
    files = {"Report": check.report, "Profile": check.cpuprofile}
    say_answer(
        [[verdict, check.summary], [check.advice or ""]],
        [[note] for note in check.notes],
        [f"{name}: {path}" for name, path in files.items() if path],
    )
