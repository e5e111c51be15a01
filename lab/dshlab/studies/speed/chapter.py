"""The chapter that shows stored readings of the lab's own speed."""

from collections import defaultdict
from pathlib import Path

from dshlab.report.document import Answer, Chapter, Table
from dshlab.stats.bootstrap import median
from dshlab.studies.speed.records import SPEED, SpeedReading


def chapter(directory: Path) -> Chapter:
    records = SPEED.require(directory)
    values = defaultdict(list)
    for reading in records.of(SpeedReading):
        values[reading.quantity].append(reading.value)
    answer = Answer(
        "How fast was the lab itself?",
        "See the table" if values else "Not measured",
        f"It was timed on a generated log of {records.settings.events:,} seq, beside bare "
        f"decompression and release {records.settings.release}.",
    )
    medians = {quantity: median(each) for quantity, each in values.items()}
    table = Table(
        ["quantity", "median", "in brackets"],
        [[quantity, found.text(), found.spread] for quantity, found in medians.items()],
        "Each name ends in its unit.",
        ["measured here"],
    )
    return Chapter("The lab's own speed", records, [answer], [table], [], aside=True)
