"""What can be wrong with a log. No message here quotes text from one."""

import re
from collections.abc import Collection
from typing import Literal

import msgspec

from dshlab.diagnosis.rules import readers_of
from dshlab.text import listed

# damage: the release that writes this format refuses the log, or its turns fail. warning: the log
# can run, but needs attention. note: nothing is wrong.
Severity = Literal["damage", "warning", "note"]

_CODES: dict[Severity, str] = {
    "damage": """
        dangling-tool-call orphan-result duplicate-call-id empty-call-id bare-content
        stale-reference seq-break header-frame zero-tail byte-order-mark empty-row unreadable
        wrong-encoding mixed-encoding stray-log misplaced-session harness-refused turn-failed
        missing-attachment rejected-message
    """,
    "warning": """
        stalled-turn failing-turns failing-compaction torn-tail no-final-newline lone-surrogate
        unknown-event migration-refused missing-message-id bad-source bad-field bad-header
        bad-nesting turn-order event-order rewind-marker call-mismatch reply-mismatch
        silent-model slow-tool empty-replies futile-compaction lost-events not-read
    """,
    "note": "open-turn slow-turn newer-event unknown-field",
}
SEVERITY: dict[str, Severity] = {
    code: severity for severity, codes in _CODES.items() for code in codes.split()
}
# Such a log is whole, and opens in a build that knows the event type or the field.
_NEVER_DAMAGE = ("unknown-event", "unknown-field", "newer-event")
_MAX_NAME_CHARACTERS = 80


class DanglingCall(msgspec.Struct, frozen=True):
    call_id: str
    tool: str
    state: Literal["never-started", "outcome-unknown"]
    call_seq: int | None  # Of its `tool/call`.
    late_result_seq: int | None  # Of a result stored after the step had ended.


class Triage(msgspec.Struct, frozen=True):
    """One poisoned step in three layers: the crash, the calls it left, the turns that failed."""

    turn: int
    step: int
    crash: Literal["scheduler-symbol", "error", "none"]
    crash_seq: int | None  # Of the turn's `turn/end`.
    crash_code: str | None
    calls: list[DanglingCall]
    compacted_away: bool  # The model no longer sees the calls, but a validator still does.
    rejected_turns: list[int]  # Later turns that ended in INVALID_REQUEST.
    explanation: list[str]  # A paragraph for each layer.


class Finding(msgspec.Struct):
    code: str
    severity: Severity
    seq: int | None  # None if it concerns the file and no event.
    message: str
    call_ids: list[str] = []
    next_command: str | None = None
    triage: Triage | None = None
    count: int = 1  # Of the events that it stands for.
    refused_by: list[str] = []  # The releases that refuse the log for this, oldest first.
    event_type: str | None = None
    error_code: str | None = None  # With which turns fail.
    file: str | None = None  # To move, for a fault in the layout of a home.


def finding(code: str, seq: int | None, message: str, *call_ids: str) -> Finding:
    return Finding(code, SEVERITY[code], seq, message, list(call_ids))


def with_releases(found: Finding, releases: Collection[str], version: int) -> Finding:
    """Say which releases refuse the log. It is damage if the one that fits its format does."""
    readers = list(readers_of(version))
    found.refused_by = [release for release in readers if release in releases]
    if readers[0] in releases and found.code not in _NEVER_DAMAGE:
        found.severity = "damage"
    if found.refused_by:
        verb = "refuses" if len(found.refused_by) == 1 else "refuse"
        found.message += f" DSH {listed(found.refused_by)} {verb} the log."
    return found


def safe_error_code(code: object) -> str | None:
    """A plugin may put anything there, even text from the conversation."""
    return code if isinstance(code, str) and re.fullmatch("[A-Z][A-Z0-9_]{0,39}", code) else None


def quoted(name: str) -> str:
    """An id or a type name, cut to a length that a sentence can carry."""
    return repr(name[:_MAX_NAME_CHARACTERS])
