"""Records of the poisoning study."""

from typing import Literal, NamedTuple

import msgspec

from dshlab.recorder.trace import FailureKind
from dshlab.records.store import RecordFile
from dshlab.studies.poison.migration import from_format_1

# tools: a turn whose reply calls tools. next, again: the two turns after it, in the same process.
# loaded: the first turn on a stored log. withdrawn: the same, once the fix is taken away again.
Phase = Literal["tools", "next", "again", "loaded", "withdrawn"]


class PublishedCrash(NamedTuple):
    calls: int
    results: int
    dangling: int


# From the public poisoning report, by the tool that was being called.
PUBLISHED_ROWS = {
    "row-grep": PublishedCrash(389, 388, 2),
    "row-pwsh": PublishedCrash(1, 0, 2),
    "row-subagent": PublishedCrash(1, 0, 1),
}
FIXES = {
    "fix-close": "Answering the calls at the crash",
    "fix-sanitise": "Cleaning each request",
    "fix-repair": "Repairing the log",
}


class PoisonSettings(msgspec.Struct, frozen=True):
    arms: dict[str, list[str]]  # Those planned, by the release that writes the log.


class PoisonTurn(msgspec.Struct, frozen=True, tag="turn", tag_field="kind"):
    """One turn, or a load that was refused. The counts are of the log afterwards."""

    arm: str
    release: str
    phase: Phase
    written_by: str  # The release that wrote the log; `release` is the one that ran it.
    outcome: str  # How the turn ended, or `refused`.
    seq: int
    calls: int
    results: int
    dangling: int
    error_code: str | None = None
    scheduler_crash: bool = False
    protocol: str | None = None
    rejected_by: Literal["endpoint", "harness"] | None = None
    tools_copies: int | None = None  # Loaded in the process, where that was controlled.
    shared_symbols: int | None = None  # How many of them used Symbol.for.
    closing_withheld: bool = False
    compaction: str | None = None  # The outcome of a /compact before the turn.


class MissingArm(msgspec.Struct, frozen=True, tag="missing", tag_field="kind"):
    arm: str
    release: str
    failure: FailureKind


POISON: RecordFile[PoisonSettings, PoisonTurn | MissingArm] = RecordFile(
    "poison", PoisonSettings, PoisonTurn | MissingArm, from_format_1
)
