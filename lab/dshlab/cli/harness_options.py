"""The arguments that say which harness to run: a release, plugin files and a profile."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from dshlab.cli import options
from dshlab.harness import RELEASES, Plugin, Setup, can_isolate_network, find_profile

_QUESTION = (
    "The network cannot be cut off on this machine. Your plugins would get no credentials, but "
    "would see the conversation and could upload it. Run them? [y/N] "
)


def add_setup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--release",
        metavar="R",
        help=f"{', '.join(RELEASES)} (default: the one that fits the log's format)",
    )
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        type=options.path,
        metavar="FILE",
        help="load this plugin module too; may be repeated",
    )
    parser.add_argument(
        "--profile", metavar="NAME", help="load the plugins of your DSH profile, such as web"
    )
    parser.add_argument(
        "--allow-network",
        action="store_true",
        help="where the network cannot be cut off, run your plugins without asking",
    )


def setup_from(args: argparse.Namespace, log: Path | None = None) -> Setup:
    """Asks on the terminal before plugins run with a network. Without one, the harness refuses."""
    setup = Setup(
        release=args.release,
        plugins=tuple(Plugin(path) for path in args.plugin),
        profile=None if args.profile is None else find_profile(args.profile, log),
        allow_network=args.allow_network,
    )
    must_ask = setup.runs_foreign_code and not setup.allow_network and not can_isolate_network()
    if must_ask and sys.stdin.isatty():
        print(_QUESTION, end="", file=sys.stderr, flush=True)
        return replace(setup, allow_network=sys.stdin.readline().strip().lower() in ("y", "yes"))
    return setup
