"""Which stages a bench planned, and how each ended."""

from typing import Literal

import msgspec

from dshlab.recorder.trace import FailureKind
from dshlab.records.store import RecordFile
from dshlab.studies.bench.migration import from_format_1

SET_ASIDE = ".unreported"  # Added to the name of records that no chapter could be made of.


class BenchPlan(msgspec.Struct, frozen=True):
    quick: bool
    titles: dict[str, str]  # By study, in the order of running.


class StageEnd(msgspec.Struct, frozen=True):
    """An error's own words may name paths, so they go only to the terminal."""

    study: str
    outcome: Literal["done", "failed", "unreported"]
    elapsed_s: float = 0
    failure: FailureKind | None = None  # If it was the harness that could not be run.


BENCH: RecordFile[BenchPlan, StageEnd] = RecordFile("bench", BenchPlan, StageEnd, from_format_1)
