"""Arguments that several commands share."""

import argparse
import math
from pathlib import Path


def path(text: str) -> Path:
    """A path with `~` expanded, which neither cmd.exe nor `make LOGS=~/x` does."""
    try:
        return Path(text).expanduser()
    except RuntimeError:  # `~name` is no user, so it is a file name.
        return Path(text)


def positive(text: str) -> float:
    number = float(text)
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def add_log(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=path, metavar="LOG", help="a log file or one session's folder")


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=path,
        metavar="PATH",
        help="a log, a session folder, a sessions folder or a DSH home "
        "(default: $DSH_HOME, else ~/.dsh)",
    )


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=path,
        metavar="DIR",
        help="folder for the records and the report (default: a new one under results/runs)",
    )


def add_quick(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="fewer repeats and sizes")
