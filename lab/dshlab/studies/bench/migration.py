"""Format 1 had an outcome of its own for a harness that could not be installed."""

from dshlab.records.store import Stored


def from_format_1(settings: Stored, rows: list[Stored]) -> tuple[Stored, list[Stored]]:
    failed = {"outcome": "failed", "failure": "not-installed"}
    return settings, [row | failed if row["outcome"] == "no-harness" else row for row in rows]
