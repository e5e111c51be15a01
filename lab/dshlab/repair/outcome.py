"""What a repair returns."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from dshlab.display import Tabular
from dshlab.log.diagnosis.findings import Finding
from dshlab.repair.plan import Change


class Verification(msgspec.Struct, frozen=True):
    """One turn on a copy of the mended log, in the real harness and against a mock model."""

    release: str
    passed: bool
    outcome: str  # How the turn ended, or `refused` if the log did not load.
    detail: str | None  # The turn's error code, or the harness's reason for refusing.
    adaptations: list[str]  # What else had to change, in the copy only, for a stock harness.


class Repair(Tabular, msgspec.Struct):
    path: Path
    session_id: str
    changes: list[Change] = []
    refused: list[Finding] = []  # If there are any, nothing is changed or written.
    left: list[Finding] = []  # Findings that are not repair's to mend, and do not stand in its way.
    notes: list[str] = []
    written: Path | None = None
    backup: Path | None = None
    verification: Verification | None = None

    @property
    def failed(self) -> bool:
        return bool(self.refused) or not (self.verification is None or self.verification.passed)

    def table_rows(self) -> Sequence[object]:
        return self.changes

    def table_columns(self) -> Sequence[str]:
        return Change.__struct_fields__
