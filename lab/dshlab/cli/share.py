"""Make a zip that you can post in a bug report, with none of the session's text, ids or paths.

It holds a copy of the log with the same events, times and message lengths, and with the text
replaced. It also holds the release, the names and versions of your plugins, and the result of
`dshlab blame` if there is one. Nothing is run, downloaded or sent, and no file is overwritten.

examples:
  dshlab share SESSION -o report.zip
  dshlab share SESSION -o report.zip --profile web --blame results/runs/mine
"""

import argparse

from dshlab.cli import harness_options, options
from dshlab.cli.output import print_json, say
from dshlab.log.discovery import resolve_log
from dshlab.sharing import Bundle, share
from dshlab.text import count, file_size, shell_word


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
    harness_options.add_build_and_plugins(parser, verb="list")


def run(args: argparse.Namespace) -> int:
    log = resolve_log(args.log)
    setup = harness_options.build_and_plugins_from(args, log)
    bundle = share(log, args.output, setup=setup, blame=args.blame)
    if args.json:
        print_json(bundle)
    else:
        _print(bundle, " ".join(["dshlab blame", shell_word(args.log), *setup.as_options()]))
    return 0


def _print(bundle: Bundle, blame_command: str) -> None:
    subagents = f" and of {count(bundle.subagents, 'subagent')}" if bundle.subagents else ""
    assumed = " (assumed from the log's format)" if bundle.release_is_assumed else ""
    plugins = [f"{plugin.name} {plugin.version or ''}".strip() for plugin in bundle.plugins]
    say(f"Wrote {bundle.path} ({file_size(bundle.size_bytes)}). It holds:")
    say(f"  a copy of the session{subagents}: sizes and times, but no text, ids or paths")
    say(f"  the release: {bundle.release}{assumed}")
    say(f"  the names of your plugins: {', '.join(plugins) or 'none found; use --profile'}")
    if bundle.blame:
        say(f"  the blame result from {bundle.blame_folder}")
    else:
        say(f"  no blame result. To add one, first run: {blame_command}")
    say(f"  the command that reproduces it: {bundle.command}")
    for note in bundle.notes:
        say(note)
