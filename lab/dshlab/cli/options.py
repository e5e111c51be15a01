"""Arguments that several commands share."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dshlab.cli.output import warn
from dshlab.log.homes import expanded, find_homes

LOG_HELP = "a session id or its start, a log file, a session's folder, or an exported zip"


path = expanded  # The `type` of every argument that is a path.


def positive(text: str) -> float:
    number = float(text)
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def add_log(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    nargs = "?" if optional else None
    parser.add_argument("log", nargs=nargs, type=path, metavar="LOG", help=LOG_HELP)


class _NoneIfEmpty(argparse.Action):
    def __call__(self, _: object, namespace: object, values: Any, __: object = None) -> None:
        setattr(namespace, self.dest, values or None)


def add_paths(parser: argparse.ArgumentParser, also: str = "") -> None:
    """`args.paths` is None if there are none, which the library takes for the user's homes."""
    parser.add_argument(
        "paths",
        nargs="*",
        type=path,
        action=_NoneIfEmpty,
        metavar="PATH",
        help=f"a session id or its start, a log, an exported zip, {also}or any folder of them "
        "(default: $DSH_HOME, else ~/.dsh, and the desktop app's home)",
    )


def say_homes(paths: Sequence[Path] | None) -> None:
    """Tell a user who gave no path which homes are read."""
    if paths is None:
        for home in find_homes():
            warn(str(home), label="reading")


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=path,
        metavar="DIR",
        help="folder for the records and the report (default: a new one under results/runs)",
    )


def add_quick(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="fewer repeats and sizes")
