"""The chapter of a recording."""

from pathlib import Path

from dshlab.report.document import Answer, Chapter
from dshlab.studies.recording.answer import answer
from dshlab.studies.recording.records import RECORDING


def chapter(directory: Path) -> Chapter | None:
    records = RECORDING.load(directory)
    if records is None or not records.rows:
        return None
    blame = answer(records.rows)
    card = Answer("Did DSH keep you waiting?", blame.verdict, blame.summary)
    return Chapter("Your running DSH", records, [card], [], [])
