"""Format 1 gave a sentence for why an arm is missing."""

from dshlab.recorder.trace import FAILURE_WORDS
from dshlab.records.store import Stored


def from_format_1(settings: Stored, rows: list[Stored]) -> tuple[Stored, list[Stored]]:
    return settings, [
        row | {"failure": _kind(row["reason"])} if row["kind"] == "missing" else row for row in rows
    ]


def _kind(reason: str) -> str:
    if reason.endswith("could not be installed"):  # It may name the release.
        return "not-installed"
    return next((kind for kind, words in FAILURE_WORDS.items() if words == reason), "failed")
