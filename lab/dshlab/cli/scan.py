"""Check every session for stalls and damage, and say which DSH releases refuse it.

Nothing is written. Each finding has an explanation and, where one helps, the command to run next.
Exit status 1 means damage or a warning. A note alone, such as an open turn, leaves it 0.

examples:
  dshlab scan
  dshlab scan --all --warn-seq 200000 --danger-seq 500000
  dshlab scan --stalled-only --json
  dshlab scan --verify --release 0.2.1rc2
"""

import argparse
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from dshlab.cli import options
from dshlab.cli.findings import by_kind, print_examples, print_paragraph, worst_first
from dshlab.cli.output import print_json, print_table, say, warn
from dshlab.diagnosis.findings import Finding
from dshlab.diagnosis.rules import NEWEST_RELEASE, RELEASES
from dshlab.diagnosis.scanning import Scan, SessionHealth
from dshlab.diagnosis.verification import NOT_CHECKED
from dshlab.diagnosis.zones import Zones, calibrated_zones, zones_from_sizes
from dshlab.log.discovery import Survey
from dshlab.log.errors import LabError
from dshlab.parallel import usable_cores
from dshlab.text import count, shell_word
from dshlab.verifying import scan

_SESSIONS_OF_A_KIND = 3
_NOT_READ_TO_THE_END = ("unreadable", "seq-break", "not-read")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser)
    parser.add_argument("--all", action="store_true", help="list sessions with no finding too")
    parser.add_argument(
        "--stalled-only", action="store_true", help="list only sessions with a stalled turn"
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="also open a copy of each log in the real DSH, and run one turn against a mock model",
    )
    build = parser.add_mutually_exclusive_group()
    build.add_argument(
        "--release",
        metavar="R",
        help=f"verify with {', '.join(RELEASES)} (default: the one that fits each log's format)",
    )
    build.add_argument(
        "--dsh", type=options.path, metavar="PATH", help="verify with this installed DSH"
    )
    parser.add_argument(
        "--calibration",
        type=options.path,
        metavar="DIR",
        help="show size zones, taken from this results folder of `dshlab calibrate`",
    )
    for level in ("warn", "danger"):
        parser.add_argument(
            f"--{level}-seq", type=int, metavar="N", help=f"show a {level} zone from this size on"
        )


def run(args: argparse.Namespace) -> int:
    options.say_homes(args.paths)
    scanned = scan(
        args.paths,
        _zones(args),
        usable_cores(),
        verify=args.verify,
        release=args.release,
        dsh=args.dsh,
    )
    sessions = scanned.sessions
    listed = [s for s in sessions if args.all or s.findings or _is_unverified(s)]
    cut_short = 0
    if args.stalled_only:
        listed = [session for session in sessions if session.has("stalled-turn")]
        if cut_short := sum(any(map(s.has, _NOT_READ_TO_THE_END)) for s in sessions):
            warn(f"{count(cut_short, 'log')} could not be read to the end; `dshlab scan` says why")
    if args.json:
        shown = {"sessions": listed, "scanned": len(sessions)}
        print_json(shown | {"zones": scanned.zones, "homes": scanned.homes})
    else:
        if args.stalled_only and not listed:
            say("No stalled turn was found.")
        _print_table(listed, scanned)
        _print_kinds(listed, args)
        _print_summary(scanned)
    if all(session.format is None for session in sessions):
        raise LabError(f"No session could be read. {sessions[0].findings[0].message}")
    if cut_short or not all(session.is_healthy for session in listed):
        return 1
    if unverified := sum(map(_is_unverified, sessions)):
        raise LabError(f"{count(unverified, 'session')} could not be verified.")
    return 0


def _zones(args: argparse.Namespace) -> Zones | None:
    given = zones_from_sizes(args.warn_seq, args.danger_seq)
    if args.calibration and given:
        raise LabError("Give either --calibration or --warn-seq and --danger-seq.")
    return calibrated_zones(args.calibration) if args.calibration else given


def _is_unverified(session: SessionHealth) -> bool:
    return session.verification is not None and session.verification.outcome == NOT_CHECKED


def _health(session: SessionHealth) -> str:
    if session.is_healthy:
        return "not verified" if _is_unverified(session) else "healthy"
    if session.has("not-read"):
        return "not read"
    if session.has("dangling-tool-call"):
        return "poisoned"
    if any(found.severity == "damage" for found in session.findings):
        return "damaged"
    if session.has("stalled-turn"):
        return "stalled"
    if session.has("failing-turns") or session.has("failing-compaction"):
        return "failing"
    return "refused" if session.has("unknown-event") else "warning"


def _print_table(sessions: list[SessionHealth], scanned: Scan) -> None:
    if not sessions:
        return
    rows = [_row(session, scanned.zones) for session in sessions]
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    say()


def _row(session: SessionHealth, zones: Zones | None) -> dict[str, object]:
    return {
        "session": session.session_id,
        "format": None if session.format is None else f"v{session.format}",
        "seq": session.events,
        "kB": None if session.file_bytes is None else round(session.file_bytes / 1e3),
        "last cold ms": session.last_cold_prestep_ms,
        "last warm ms": session.last_warm_prestep_ms,
        **({"zone": session.zone} if zones else {}),
        "health": _health(session),
        "refused by": " ".join(session.refused_by) or "-",
    }


def _print_kinds(sessions: list[SessionHealth], args: argparse.Namespace) -> None:
    kinds: dict[tuple[str, str], list[tuple[SessionHealth, list[Finding]]]] = {}
    for session in sessions:
        for kind, findings in by_kind(session.findings).items():
            kinds.setdefault(kind, []).append((session, findings))
    for (code, severity), cases in sorted(kinds.items(), key=worst_first):
        say(f"{code} ({severity}), in {count(len(cases), 'session')}")
        shown = cases if args.all else cases[:_SESSIONS_OF_A_KIND]
        for session, findings in shown:
            say(f"  {session.session_id}  {session.path}")
            if code == "dangling-tool-call":
                say(
                    f"    tool-call blocks {session.tool_call_blocks:,}, "
                    f"tool/call {session.tool_calls:,}, tool/result {session.tool_results:,}"
                )
            if args.paths is None:
                findings = _with_id_for_path(findings, session)
            print_examples(findings, 1 if len(cases) > 1 else 3)
        if len(shown) < len(cases):
            say(f"  And {count(len(cases) - len(shown), 'more session')}; --all shows them.")
        say()
    _print_batch_command(sessions, args.paths)


def _with_id_for_path(findings: list[Finding], session: SessionHealth) -> list[Finding]:
    """A path in a home is long, and an old console garbles its Chinese letters."""
    word, path = session.session_id, shell_word(session.path)
    with suppress(LabError):
        if re.fullmatch(r"\w[\w-]*", word, re.ASCII) and Survey(word).logs == [Path(session.path)]:
            return [
                replace(f, next_command=f.next_command and f.next_command.replace(path, word))
                for f in findings
            ]
    return findings


def _print_batch_command(sessions: list[SessionHealth], paths: list[Path] | None) -> None:
    repairs = [
        (session.path, command)
        for session in sessions
        for found in session.findings
        if (command := found.next_command or "").startswith("dshlab repair ")
        and " --keep-turns " not in command  # It is never part of a plain repair.
    ]
    if len({path for path, _ in repairs}) > 1:
        option = f"--release {NEWEST_RELEASE}"
        words = [*map(shell_word, paths or ())]
        words += [option] if any(command.endswith(option) for _, command in repairs) else []
        say(" ".join(["To plan all these repairs at once:  dshlab repair", *words]))
        say()


def _print_summary(scanned: Scan) -> None:
    sessions, zones = scanned.sessions, scanned.zones
    healths = Counter(map(_health, sessions))
    tally = ", ".join(f"{amount:,} {health}" for health, amount in healths.most_common())
    say(f"{count(len(sessions), 'session')}: {tally}.")
    if refused := Counter(release for session in sessions for release in session.refused_by):
        say(f"Refused: {', '.join(f'{n:,} by DSH {r}' for r, n in sorted(refused.items()))}.")
    if still_open := sum(session.has("open-turn") for session in sessions):
        say(f"Open turns, running or killed: {still_open:,}.")
    _print_verifications(sessions)
    sizes = Counter(session.zone for session in sessions)
    if zones and (sizes["warn"] or sizes["danger"]):
        scope = "" if zones.format is None else f", for format v{zones.format} only"
        say(f"Size zones{scope}: {sizes['warn']:,} warn, {sizes['danger']:,} danger.")


def _print_verifications(sessions: list[SessionHealth]) -> None:
    checks = [session.verification for session in sessions if session.verification]
    ran = Counter(check.release for check in checks if check.outcome != NOT_CHECKED)
    passed = Counter(check.release for check in checks if check.passed)
    for release, amount in ran.items():
        say(f"Verified in DSH {release}: {passed[release]:,} of {amount:,} completed a turn.")
    reasons = Counter(check.detail for check in checks if check.outcome == NOT_CHECKED)
    for reason, amount in reasons.most_common(_SESSIONS_OF_A_KIND):
        print_paragraph(f"Not verified, {count(amount, 'session')}: {reason}")
