"""The health of every session in a DSH home. Nothing is written."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from dshlab.diagnosis import layout
from dshlab.diagnosis.advice import advise
from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.findings import Finding
from dshlab.diagnosis.full_context import FullContext
from dshlab.diagnosis.lost_events import lost_events
from dshlab.diagnosis.storage import error_finding
from dshlab.diagnosis.verification import Verification
from dshlab.diagnosis.waits import killed_stall
from dshlab.diagnosis.zones import Zone, Zones
from dshlab.display import Tabular
from dshlab.log.discovery import Paths, Survey
from dshlab.log.errors import LogError
from dshlab.log.processes import is_surely_idle
from dshlab.log.turns import State, Turn
from dshlab.parallel import map_logs

__all__ = ["Scan", "SessionHealth", "Zones", "scan"]


class SessionHealth(msgspec.Struct, frozen=True):
    """With no readable header, the id is the folder's name and the figures are None."""

    session_id: str
    path: str
    findings: list[Finding]
    format: int | None = None
    file_bytes: int | None = None
    events: int | None = None
    turns: int | None = None
    surface_nodes: int | None = None
    last_cold_prestep_ms: float | None = None  # Of the last such turn that reached a step.
    last_warm_prestep_ms: float | None = None
    zone: Zone | None = None
    tool_call_blocks: int | None = None
    tool_calls: int | None = None
    tool_results: int | None = None
    refused_by: list[str] = []  # Among the releases new enough to know its format.
    verification: Verification | None = None

    @property
    def is_healthy(self) -> bool:
        return all(found.severity == "note" for found in self.findings)

    def has(self, code: str) -> bool:
        return any(found.code == code for found in self.findings)


class Scan(Tabular, msgspec.Struct, frozen=True):
    sessions: list[SessionHealth]
    zones: Zones | None
    homes: list[str] = []  # Those read because no path was given.

    def table_rows(self) -> Sequence[object]:
        return [
            msgspec.structs.asdict(session)
            | {
                "findings": _codes(session.findings),
                "refused_by": ", ".join(session.refused_by),
                "verification": session.verification and session.verification.outcome,
            }
            for session in self.sessions
        ]

    def table_columns(self) -> Sequence[str]:
        return SessionHealth.__struct_fields__


def scan(paths: Paths = None, zones: Zones | None = None, workers: int | None = None) -> Scan:
    """Every session under the paths, the healthy ones included. A bad log is a finding."""
    survey = Survey(paths)
    sessions = map_logs(partial(_scan_log, zones), survey.logs, workers)
    sessions += [SessionHealth(e.path.name, str(e.path), [error_finding(e)]) for e in survey.unread]
    faults = layout.faults_of_homes(survey.logs)
    by_folder = {Path(s.path).absolute().parent: s for s in sessions} if faults else {}
    for found in faults:
        file = Path(found.file or "")
        holder = by_folder.get(file.parent)
        if holder and (found.code != "stray-log" or Path(holder.path).name == file.name):
            holder.findings.insert(0, found)
        else:
            sessions.append(SessionHealth(file.name, str(file), [found]))
    return Scan(sessions, zones, [str(home) for home in survey.homes])


def _scan_log(zones: Zones | None, log: Path) -> SessionHealth:
    try:
        diagnosis = Diagnosis(log)
    except LogError as error:
        return SessionHealth(log.absolute().parent.name, str(log), [error_finding(error)])
    reader, calls, header = diagnosis.reader, diagnosis.pairing, diagnosis.reader.header
    if diagnosis.is_whole and diagnosis.turns:
        _judge_open_turn(diagnosis, log)
    context = FullContext(diagnosis, log)
    diagnosis.findings += context.futile_compactions()
    advise(diagnosis, log, context)
    if diagnosis.is_whole:
        is_open = any(turn.end_time_ms is None for turn in diagnosis.turns[-1:])
        waiting = len(calls.waiting)
        diagnosis.findings += lost_events(reader, is_in_turn=is_open, waiting_calls=waiting)
    if misplaced := layout.misplacement(log, header):
        diagnosis.findings.insert(0, misplaced)
    return SessionHealth(
        session_id=header.id,
        path=str(log),
        findings=diagnosis.findings,
        format=header.version,
        file_bytes=reader.file_bytes,
        events=reader.event_count,
        turns=len(diagnosis.turns),
        surface_nodes=diagnosis.surface_nodes,
        last_cold_prestep_ms=_last_prestep_ms(diagnosis.turns, "cold"),
        last_warm_prestep_ms=_last_prestep_ms(diagnosis.turns, "warm"),
        zone=zones.zone(reader.event_count, header.version) if zones else None,
        tool_call_blocks=calls.blocks,
        tool_calls=calls.calls,
        tool_results=calls.results,
        refused_by=diagnosis.refused_by,
    )


def _judge_open_turn(diagnosis: Diagnosis, log: Path) -> None:
    """With nobody to run it, an open turn with no step is a stall that the user killed."""
    turn = diagnosis.turns[-1]
    if turn.outcome == "open" and is_surely_idle(log):
        others = [found for found in diagnosis.findings if found.code != "open-turn"]
        diagnosis.findings = [*others, killed_stall(turn)]


def _last_prestep_ms(turns: list[Turn], state: State) -> float | None:
    stepped = (t for t in reversed(turns) if t.state == state and t.outcome == "stepped")
    return next((turn.prestep_ms for turn in stepped), None)


def _codes(findings: list[Finding]) -> str:
    return ", ".join(dict.fromkeys(found.code for found in findings))
