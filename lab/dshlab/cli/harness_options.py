"""The arguments that say which harness to run: a build, plugins, a profile and a project."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from dshlab.cli import options
from dshlab.harness import RELEASES, Setup, can_confine_programs, find_profile

_QUESTION = (
    "This system cannot confine your plugins. They run on a copy of your DSH home, and the lab "
    "stops the usual ways out of it. But a plugin could still change your files or reach the "
    "network, as it can in your own DSH. Run your plugins? [y/N] "
)


def add_build(
    parser: argparse.ArgumentParser, default: str = "the one that fits the log's format"
) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--release",
        metavar="R",
        help=f"{', '.join(RELEASES)} (default: {default})",
    )
    group.add_argument(
        "--dsh",
        metavar="PATH",
        help="your own DSH: its command, or the folder that it is installed in",
    )


def build_from(args: argparse.Namespace) -> Setup:
    return Setup(release=args.release, dsh=args.dsh)


def add_consent(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-plugins",
        action="store_true",
        help="run your plugins even where the system cannot keep them from your files and the "
        "network",
    )


def with_consent(setup: Setup, args: argparse.Namespace) -> Setup:
    """Asks on the terminal where a wall cannot be had. Without one, the answer is no."""
    if args.trust_plugins:
        return replace(setup, trust_plugins=True)
    if not (setup.runs_foreign_code and sys.stdin.isatty()) or can_confine_programs():
        return setup
    print(_QUESTION, end="", file=sys.stderr, flush=True)
    return replace(setup, trust_plugins=sys.stdin.readline().strip().lower() in ("y", "yes"))


def add_build_and_plugins(parser: argparse.ArgumentParser, verb: str = "load") -> None:
    add_build(parser)
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        type=options.path,
        metavar="PATH",
        help=f"{verb} this plugin too, a module or a package folder; may be repeated",
    )
    parser.add_argument(
        "--profile",
        nargs="?",
        const="",
        metavar="NAME",
        help=f"{verb} the plugins of your DSH profile, such as web, with your own DSH if it is "
        "found; the name may be left out if you have only one",
    )


def build_and_plugins_from(args: argparse.Namespace, log: Path | None) -> Setup:
    profile = None if args.profile is None else find_profile(args.profile, log)
    return replace(build_from(args), plugins=args.plugin, profile=profile)


def add_setup(parser: argparse.ArgumentParser) -> None:
    add_build_and_plugins(parser)
    parser.add_argument(
        "--workspace", type=options.path, metavar="DIR", help="work in a copy of this project"
    )
    parser.add_argument(
        "--run-programs", action="store_true", help="start your profile's MCP servers and hooks too"
    )
    add_consent(parser)


def setup_from(args: argparse.Namespace, log: Path | None = None) -> Setup:
    setup = replace(
        build_and_plugins_from(args, log),
        workspace=args.workspace,
        run_programs=args.run_programs,
    )
    return with_consent(setup, args)
