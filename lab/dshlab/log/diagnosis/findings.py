"""What can be wrong with a log. No message here quotes text from one."""

from typing import Literal

import msgspec

# damage: the harness refuses the log, or its turns fail. warning: the log is whole and can
# run, but needs attention. note: nothing is wrong.
Severity = Literal["damage", "warning", "note"]

SEVERITY: dict[str, Severity] = {
    "dangling-tool-call": "damage",
    "orphan-result": "damage",
    "duplicate-call-id": "damage",
    "empty-call-id": "damage",
    "bare-content": "damage",
    "stale-reference": "damage",
    "seq-break": "damage",
    "header-frame": "damage",
    "zero-tail": "damage",
    "byte-order-mark": "damage",
    "empty-row": "damage",
    "unreadable": "damage",
    "stalled-turn": "warning",
    "torn-tail": "warning",
    "unknown-event": "warning",
    "no-final-newline": "warning",
    "bad-nesting": "warning",
    "lone-surrogate": "warning",
    "open-turn": "note",
    "slow-turn": "note",
    "migration-refused": "note",
}
_MAX_NAME_CHARACTERS = 80
_MAX_KINDS_OF_REPEAT = 20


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


def finding(code: str, seq: int | None, message: str, *call_ids: str) -> Finding:
    return Finding(code, SEVERITY[code], seq, message, list(call_ids))


def quoted(name: str) -> str:
    """An id or a type name, cut to a length that a sentence can carry."""
    return repr(name[:_MAX_NAME_CHARACTERS])


class Repeats:
    """Collects faults that tend to recur: each is reported once, at its first seq, with a count."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], Finding] = {}
        self._times: dict[tuple[str, str], int] = {}
        self._kinds: dict[str, int] = {}

    def add(self, code: str, seq: int, message: str, *call_ids: str) -> None:
        key = code, message
        if key in self._first:
            self._times[key] += 1
            self._first[key].call_ids += call_ids
        elif self._kinds.get(code, 0) < _MAX_KINDS_OF_REPEAT:
            self._kinds[code] = self._kinds.get(code, 0) + 1
            self._first[key], self._times[key] = finding(code, seq, message, *call_ids), 1

    def findings(self) -> list[Finding]:
        return [
            msgspec.structs.replace(first, message=f"{first.message} It occurs {times:,} times.")
            if (times := self._times[key]) > 1
            else first
            for key, first in self._first.items()
        ]
