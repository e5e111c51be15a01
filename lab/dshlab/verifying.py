"""Joins `scanning`, which knows nothing of the harness, to the harness's own word on each log."""

from pathlib import Path

from msgspec.structs import replace

from dshlab.diagnosis import scanning
from dshlab.diagnosis.findings import Finding, finding, safe_error_code
from dshlab.diagnosis.rules import RELEASES
from dshlab.diagnosis.scanning import Scan, SessionHealth, Zones
from dshlab.diagnosis.verification import NOT_CHECKED, Verification
from dshlab.log.discovery import Paths
from dshlab.log.errors import LabError

_NEEDS_NEWER_BUILD = "A newer DSH wrote this log. Verify it with that one: --dsh PATH."


def scan(
    paths: Paths = None,
    zones: Zones | None = None,
    workers: int | None = None,
    *,
    verify: bool = False,
    release: str | None = None,
    dsh: Path | str | None = None,
) -> Scan:
    """Every session under the paths, the healthy ones included. A bad log is a finding.

    With `verify`, a copy of each log must also open and complete a turn in the real harness: in
    `release`, in the installed `dsh`, or else in the release that fits the log's format.
    """
    if not verify:
        if release or dsh:
            raise LabError("--release and --dsh choose the DSH for --verify. Add --verify.")
        return scanning.scan(paths, zones, workers)
    from dshlab.harness.verification import Verifier  # Slow to import.

    verifier = Verifier(release, dsh)
    scanned = scanning.scan(paths, zones, workers)
    logs = [Path(session.path) for session in scanned.sessions if session.format is not None]
    checks = dict(zip(logs, verifier.verify_all(logs), strict=True))
    sessions = [
        _with_answer(session, checks[log]) if (log := Path(session.path)) in checks else session
        for session in scanned.sessions
    ]
    return replace(scanned, sessions=sessions)


def _with_answer(session: SessionHealth, check: Verification) -> SessionHealth:
    findings, refused_by = session.findings, session.refused_by
    is_refused = check.outcome == "refused"
    if is_refused and session.is_healthy and check.release in refused_by:
        check = Verification(check.release, False, NOT_CHECKED, _NEEDS_NEWER_BUILD)
    elif check.passed:
        findings = [_as_known_to(found, check.release) for found in findings]
    elif check.outcome != NOT_CHECKED:
        findings = [*findings, _failure(session, check)]
        if is_refused and check.release in RELEASES.keys() - refused_by:
            refused_by = sorted([*refused_by, check.release])
    return replace(session, findings=findings, refused_by=refused_by, verification=check)


def _as_known_to(found: Finding, build: str) -> Finding:
    if found.code != "unknown-event" or build in RELEASES:
        return found
    message = f"dshlab does not know the event type {found.event_type!r}, but DSH {build} does."
    return replace(found, code="newer-event", severity="note", message=message, next_command=None)


def _failure(session: SessionHealth, check: Verification) -> Finding:
    if check.outcome == "refused":
        found = finding("harness-refused", None, str(check.detail))
        found.refused_by = [check.release]
        # Where the rules foresaw it, they also know how bad it is. Another release may open it.
        is_own = RELEASES.get(check.release) == session.format
        if check.release in session.refused_by or not is_own:
            found.severity = "warning"
        return found
    code = safe_error_code(check.detail)
    message = (
        f"DSH {check.release} opens a copy of the log, but a turn against a mock model does not "
        f"complete: {code or check.outcome}."
    )
    found = finding("turn-failed", None, message)
    found.error_code = code
    return found
