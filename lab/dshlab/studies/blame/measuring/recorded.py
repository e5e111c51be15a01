"""What the user's own log says: how long they waited, and whether the session fails for them."""

from collections.abc import Iterator, Sequence

from dshlab.diagnosis.examination import Diagnosis
from dshlab.harness.builds.releases import Release
from dshlab.log.turns import Turn
from dshlab.studies.blame.records import FAILING, Recorded

_UNKNOWN_TYPES = ("unknown-event", "newer-event", "unknown-field")


def log_faults(diagnosis: Diagnosis, release: Release) -> Iterator[str]:
    """The codes of the findings that a repaired copy and a mock model would hide."""
    migrates = diagnosis.reader.header.version < release.log_format
    for found in diagnosis.findings:
        if release.version in found.refused_by:
            # The user's own build may know an event type, but a migration does not.
            is_fault = migrates or found.code not in _UNKNOWN_TYPES
        elif found.code in (*FAILING, "lone-surrogate"):
            is_fault = found.severity != "note"
        else:
            is_hidden = found.triage is not None and found.triage.compacted_away
            is_fault = found.severity == "damage" and not is_hidden
        if is_fault:
            yield found.code


def has_plugin_events(diagnosis: Diagnosis, release: Release) -> bool:
    """Whether the release refuses an event type, where that is no fault of the log."""
    return diagnosis.reader.header.version == release.log_format and any(
        found.code in _UNKNOWN_TYPES and release.version in found.refused_by
        for found in diagnosis.findings
    )


def recorded_waits(turns: Sequence[Turn]) -> Iterator[Recorded]:
    for state in ("cold", "warm"):
        waits = [_wait(turn) for turn in turns if (turn.state == "warm") == (state == "warm")]
        known = [wait for wait in waits if wait]
        # A stall of unknown length outranks any wait that was short.
        if known:
            yield max(known, key=lambda wait: wait.ms or (0 if wait.finished else 10_000))


def _wait(turn: Turn) -> Recorded | None:
    if turn.outcome not in ("stepped", "stalled") or (turn.compacting and turn.prestep_ms is None):
        return None
    ms = turn.lower_bound_ms if turn.prestep_ms is None else turn.prestep_ms
    return Recorded(
        state="warm" if turn.state == "warm" else "cold",
        ms=ms and ms - turn.compaction_ms,
        finished=turn.outcome == "stepped",
        turn=turn.turn,
    )
