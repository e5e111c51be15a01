"""Check every session for stalls, poisoning and damage. Nothing is written.

Each finding has a seq, an explanation and, where one helps, the command to run next.
Exit status 1 means damage or a warning. A note alone, such as an open turn, leaves it 0.

examples:
  dshlab scan
  dshlab scan --all --warn-seq 200000 --danger-seq 500000
  dshlab scan --stalled-only --json
"""

import argparse
from collections import Counter

from dshlab.cli import options
from dshlab.cli.findings import print_findings
from dshlab.cli.output import print_json, print_table, say, warn
from dshlab.log.errors import LabError
from dshlab.parallel import usable_cores
from dshlab.scanning import Scan, SessionHealth, scan
from dshlab.scanning.zones import DEFAULT_ZONES, Zones, calibrated_zones
from dshlab.text import count

_COLUMNS = ("session", "format", "seq", "MB", "last cold ms", "last warm ms", "zone", "health")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    parser.add_argument("--all", action="store_true", help="list sessions with no finding too")
    parser.add_argument(
        "--stalled-only", action="store_true", help="list only sessions with a stalled turn"
    )
    parser.add_argument(
        "--calibration",
        type=options.path,
        metavar="DIR",
        help="take the zones from this results folder of `dshlab calibrate`",
    )
    for level, default in (("warn", DEFAULT_ZONES.warn_seq), ("danger", DEFAULT_ZONES.danger_seq)):
        parser.add_argument(
            f"--{level}-seq",
            type=int,
            metavar="N",
            help=f"size at which the {level} zone starts (default: {default})",
        )


def run(args: argparse.Namespace) -> int:
    scanned = scan(args.paths, _zones(args), usable_cores())
    sessions = scanned.sessions
    listed = [session for session in sessions if args.all or session.findings]
    if args.stalled_only:
        listed = [session for session in sessions if session.has("stalled-turn")]
        if cut_short := sum(s.has("unreadable") or s.has("seq-break") for s in sessions):
            warn(f"{count(cut_short, 'log')} could not be read to the end; `dshlab scan` says why")
    if args.json:
        print_json({"sessions": listed, "scanned": len(sessions), "zones": scanned.zones})
    else:
        _print_sessions(listed)
        _print_summary(scanned)
    if all(session.format is None for session in sessions):
        raise LabError(f"No session could be read. {sessions[0].findings[0].message}")
    return 0 if all(session.is_healthy for session in listed) else 1


def _zones(args: argparse.Namespace) -> Zones:
    sizes = {name: getattr(args, name) for name in ("warn_seq", "danger_seq")}
    given = {name: size for name, size in sizes.items() if size is not None}
    if args.calibration and given:
        raise LabError("Give either --calibration or --warn-seq and --danger-seq.")
    return calibrated_zones(args.calibration) if args.calibration else Zones(**given)


def _health(session: SessionHealth) -> str:
    if session.is_healthy:
        return "healthy"
    if session.has("dangling-tool-call"):
        return "poisoned"
    if any(found.severity == "damage" for found in session.findings):
        return "damaged"
    if session.has("stalled-turn"):
        return "stalled"
    return "unsupported" if session.has("unknown-event") else "warning"


def _print_sessions(sessions: list[SessionHealth]) -> None:
    if not sessions:
        return
    print_table(_COLUMNS, map(_row, sessions))
    for session in sessions:
        if session.findings:
            say()
            say(f"{session.session_id}  {session.path}")
            if session.has("dangling-tool-call"):
                say(
                    f"  tool-call blocks {session.tool_call_blocks:,}, "
                    f"tool/call {session.tool_calls:,}, tool/result {session.tool_results:,}"
                )
            print_findings(session.findings)
    say()


def _row(session: SessionHealth) -> tuple[object, ...]:
    return (
        session.session_id,
        None if session.format is None else f"v{session.format}",
        session.events,
        None if session.file_bytes is None else round(session.file_bytes / 1e6, 3),
        session.last_cold_prestep_ms,
        session.last_warm_prestep_ms,
        session.zone,
        _health(session),
    )


def _print_summary(scanned: Scan) -> None:
    sessions, zones = scanned.sessions, scanned.zones
    healths = Counter(map(_health, sessions))
    tally = ", ".join(f"{amount:,} {health}" for health, amount in healths.most_common())
    say(f"{count(len(sessions), 'session')}: {tally}.")
    if still_open := sum(session.has("open-turn") for session in sessions):
        say(f"Open turns, running or killed: {still_open:,}.")
    sizes = Counter(session.zone for session in sessions)
    if sizes["warn"] or sizes["danger"]:
        scope = "" if zones.format is None else f" for v{zones.format}; defaults for other formats"
        say(
            f"Guard zones: {sizes['warn']:,} warn, {sizes['danger']:,} danger "
            f"(from {zones.warn_seq:,} and {zones.danger_seq:,} seq{scope}). "
            "Size alone is no fault: `dshlab calibrate` finds the sizes that matter for you."
        )
