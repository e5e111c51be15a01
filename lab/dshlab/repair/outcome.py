"""What a repair returns."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from dshlab.diagnosis.findings import Finding
from dshlab.diagnosis.verification import Verification
from dshlab.display import Tabular


class Change(msgspec.Struct, frozen=True):
    kind: str
    seq: int | None  # In the log as it was.
    description: str
    call_id: str | None = None
    sets_aside: bool = False  # What it removes is then only in the backup.


class Branch(msgspec.Struct):
    """One of the histories in a log that two processes wrote."""

    session_id: str
    from_seq: int  # Where it parts from the others.
    own_turns: int  # Those that start after that.
    last_time_ms: int | None
    written: Path | None = None


class Compacted(msgspec.Struct, frozen=True):
    """What `keep_turns` does. The tokens are the meter's totals."""

    kept_turns: int
    hidden_messages: int
    tokens_before: int
    tokens_after: int


class Repair(Tabular, msgspec.Struct):
    path: Path
    session_id: str
    changes: list[Change] = []
    refused: list[Finding] = []  # If there are any, nothing is changed or written.
    left: list[Finding] = []  # Findings that are not repair's to cure, and do not stand in its way.
    notes: list[str] = []
    written: Path | None = None
    backup: Path | None = None  # After an undo: the repaired log, if it had gained events.
    verification: Verification | None = None
    branches: list[Branch] = []  # If several hold real work. The first keeps the session's id.
    restored: Path | None = None  # The backup that an undo has made the log again.
    error: str | None = None  # In a batch: why this log could not be read or written.
    compacted: Compacted | None = None

    @property
    def failed(self) -> bool:
        passed = self.verification is None or self.verification.passed
        return bool(self.refused or self.error) or not passed

    def table_rows(self) -> Sequence[object]:
        return self.changes

    def table_columns(self) -> Sequence[str]:
        return Change.__struct_fields__


class Repairs(Tabular, msgspec.Struct):
    """The outcome for each session of a batch."""

    sessions: list[Repair]
    left: list[Finding] = []  # Files in the wrong place in a home, which repair does not move.

    @property
    def failed(self) -> bool:
        return any(repair.failed for repair in self.sessions)

    def table_rows(self) -> Sequence[object]:
        return [
            {
                "session_id": repair.session_id,
                "changes": len(repair.changes),
                "failed": repair.failed,
                "written": repair.written,
            }
            for repair in self.sessions
        ]
