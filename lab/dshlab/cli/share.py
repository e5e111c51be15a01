"""Make a zip that you can post in a bug report, with none of the session's text, ids or paths.

It holds a twin of the log with the same events, sizes and times. It also holds the release, the
names and versions of your plugins, and the result of `dshlab blame` if there is one. Nothing is run
or sent, and no file is overwritten.

examples:
  dshlab share SESSION -o report.zip
  dshlab share SESSION -o report.zip --profile web --blame results/runs/mine
"""

import argparse

from dshlab.cli import options
from dshlab.cli.output import print_json, say
from dshlab.harness import Setup, find_profile
from dshlab.log.discovery import resolve_log
from dshlab.sharing import Bundle, share
from dshlab.text import count, number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_log(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=options.path,
        default="dshlab-bundle.zip",
        metavar="FILE",
        help="the zip to make (default: %(default)s)",
    )
    parser.add_argument(
        "--blame",
        type=options.path,
        metavar="DIR",
        help="the folder of a blame result (default: this session's newest under results/runs)",
    )
    parser.add_argument(
        "--profile",
        metavar="NAME",
        help="list the plugins of this DSH profile (default: the only one in the session's home)",
    )
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        type=options.path,
        metavar="PATH",
        help="list this plugin file or package folder; may be repeated",
    )
    build = parser.add_mutually_exclusive_group()
    build.add_argument("--release", metavar="R", help="the release that you run")
    build.add_argument("--dsh", metavar="PATH", help="your DSH, to read its version")


def run(args: argparse.Namespace) -> int:
    log = resolve_log(args.log)
    profile = None if args.profile is None else find_profile(args.profile, log)
    setup = Setup(release=args.release, dsh=args.dsh, plugins=args.plugin, profile=profile)
    bundle = share(log, args.output, setup=setup, blame=args.blame)
    if args.json:
        print_json(bundle)
    else:
        _print(bundle)
    return 0


def _print(bundle: Bundle) -> None:
    subagents = f" and of {count(bundle.subagents, 'subagent')}" if bundle.subagents else ""
    assumed = " (assumed from the log's format)" if bundle.release_is_assumed else ""
    plugins = [f"{plugin.name} {plugin.version or ''}".strip() for plugin in bundle.plugins]
    say(f"Wrote {bundle.path} ({number(bundle.size_bytes / 1000)} kB). It holds:")
    say(f"  a twin of the session{subagents}: sizes and times, but no text, ids or paths")
    say(f"  the release: {bundle.release}{assumed}")
    say(f"  the names of your plugins: {', '.join(plugins) or 'none found; use --profile'}")
    if bundle.blame:
        say(f"  the blame result from {bundle.blame_folder}")
    else:
        say("  no blame result. To add one, run `dshlab blame` on the session first")
    say(f"  the command that reproduces it: {bundle.command}")
    for note in bundle.notes:
        say(note)
