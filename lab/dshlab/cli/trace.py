"""Show where the time went: DSH and plugins, the model, tools or compaction.

Then come the slowest tools, and each model's first token, speed and cache misses. For one session,
every turn and compaction follows. A turn is `cold` if the session was loaded again before it, else
`warm`; `first` and `fork` open a session. Only the logs are read, and nothing is run.

examples:
  dshlab trace
  dshlab trace session.jsonl.zstd --out results/runs/trace
  dshlab trace --csv > turns.csv
"""

import argparse
import io
import sys

import msgspec

from dshlab.cli import options
from dshlab.cli.output import print_json, print_table, say, say_lines
from dshlab.diagnosis.tracing.context import Compaction
from dshlab.diagnosis.tracing.table import write_csv
from dshlab.log.errors import LabError
from dshlab.log.turns import Turn
from dshlab.parallel import usable_cores
from dshlab.report.time_use import parts_of
from dshlab.report.trace import Trace, trace
from dshlab.studies.time_use import wording
from dshlab.text import printable

_MOST_ROWS = 5
_NAME_COLUMNS = 44  # A session's id fits.
_TURN_COLUMNS = (
    *("turn", "seq", "state", "outcome", "time", "preStep"),
    *("DSH", "model", "tools", "compaction", "context"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    parser.add_argument("--csv", action="store_true", help="print every turn as CSV")
    parser.add_argument(
        "--out",
        type=options.path,
        metavar="DIR",
        help="write records, a report and a timeline for Perfetto",
    )


def run(args: argparse.Namespace) -> int:
    if args.csv and args.json:
        raise LabError("Choose one of --csv and --json.")
    options.say_homes(args.paths)
    traced = trace(args.paths, usable_cores())
    report = None
    if args.out:
        from dshlab.studies.time_use.entry import report_trace  # Slow to import.

        report = report_trace(traced, args.out).html
    if args.json:
        print_json({"summary": traced.summary, **msgspec.structs.asdict(traced), "report": report})
    elif args.csv:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write_csv(traced.turns, sys.stdout)
    else:
        _print(traced)
        if report:
            say_lines(
                [
                    "",
                    f"Report: {report}",
                    f"For Perfetto: {report.with_name(wording.TIMELINE_FILE)}",
                ]
            )
    return 1 if traced.unreadable else 0


def _print(traced: Trace) -> None:
    use = traced.summary
    say(wording.headline(use))
    if use.wait_ms:
        say()
        print_table(*wording.parts(use))
    for notes in filter(None, (wording.not_counted(use), wording.growth_notes(use))):
        say_lines(["", *notes])
    _print_first(wording.tools(use))
    _print_first(wording.models(use))
    if len(use.sessions) > 1:
        _print_first(wording.sessions(use))
        say("For the turns of one session, give its id. --csv lists every turn.")
    elif traced.turns:
        say()
        print_table(_TURN_COLUMNS, map(_turn_row, traced.turns))
        if traced.compactions:
            say_lines(["", "Compactions:"])
            rows = (msgspec.structs.astuple(each)[1:] for each in traced.compactions)
            print_table(Compaction.__struct_fields__[1:], rows)


def _print_first(listing: wording.Listing) -> None:
    (title, *columns), rows = listing
    if len(rows) > _MOST_ROWS:
        title += f" ({_MOST_ROWS} of {len(rows):,})"
    if rows:
        say()
        shown = [[_clipped(str(name)), *rest] for name, *rest in rows[:_MOST_ROWS]]
        print_table([title, *columns], shown)


def _clipped(name: str) -> str:
    text = printable(name)
    most = _NAME_COLUMNS if text.isascii() else _NAME_COLUMNS // 2  # Chinese is twice as wide.
    return text if len(text) <= most else text[: most - 3] + "..."


def _turn_row(turn: Turn) -> list[object]:
    parts_ms = parts_of([turn])
    wait_ms = sum(parts_ms.values())
    time = wording.span(wait_ms)
    if turn.is_cut:
        time = f"{time}+" if wait_ms else None
    times = [time, *map(wording.span, (turn.prestep_ms, *(ms or None for ms in parts_ms.values())))]
    return [turn.turn, turn.seq, turn.state, turn.outcome, *times, turn.context_tokens]
