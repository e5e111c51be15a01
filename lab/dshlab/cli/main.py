"""The entry point: picks a command, imports only that one, and turns errors into messages."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from dshlab import __version__
from dshlab.cli.output import warn
from dshlab.log.errors import LabError

# Each name is a module of this package with `add_arguments(parser)` and `run(args) -> int`.
# Its docstring, examples included, is the command's help.
COMMANDS = {
    "scan": "find sessions that are slow, damaged or will not open",
    "blame": "find out why DSH is slow, and name the plugin",
    "record": "watch your own running DSH, and name the plugin that keeps you waiting",
    "repair": "repair a session that fails, or get it through an upgrade",
    "calibrate": "find the context size at which to compact",
    "share": "make a zip of a session without its text, to post in a bug report",
    "growth": "check that a plugin's cost does not grow with the session",
    "trace": "list every turn with its preStep, cold or warm",
    "meter": "count a log's tokens as the harness does",
    "replay": "time the token meter's replay of a log",
    "generate": "write a synthetic log of any size, with faults on request",
    "reproduce": "run a controlled study in the real harness",
    "bench": "run the whole lab and write a report",
    "report": "rebuild a report from the records in a folder",
    "compare": "show what changed between two runs",
}

EXAMPLES = """\
examples:
  dshlab scan                  check every session in your DSH home
  dshlab blame                 find out why your slowest session is slow
  dshlab repair SESSION        show how a session would be repaired
  dshlab bench --quick         run the lab and write a report

exit status: 0 done, 1 findings or a failed check, 2 bad usage or nothing readable
"""


def build_parser(chosen: str | None, width: int | None = None) -> argparse.ArgumentParser:
    verbatim = partial(argparse.RawDescriptionHelpFormatter, width=width)
    parser = argparse.ArgumentParser(
        prog="dshlab",
        description="Find out why a DeepSeek Harness session stalls or fails, and what to do.",
        epilog=EXAMPLES,
        formatter_class=verbatim,
    )
    parser.add_argument("--version", action="version", version=f"dshlab {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in [chosen] if chosen in COMMANDS else COMMANDS:  # Each parser takes time to build.
        command = commands.add_parser(name, help=COMMANDS[name], formatter_class=verbatim)
        if name == chosen:
            module = import_module(f"dshlab.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print one JSON object")
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack an id's letters.
    words = words or ["--help"]
    # To ask the terminal for its width, argparse would import three compression libraries.
    args = build_parser(words[0], None if {"-h", "--help"} & {*words} else 78).parse_args(words)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            status: int = args.run(args)
    except (LabError, OSError) as error:
        warn(str(error), label="error")
        return 2
    except MemoryError:
        warn("this input needs more memory than the process may use", label="error")
        return 2
    except KeyboardInterrupt:
        warn("interrupted", label="error")
        return 130
    return status
