"""Records of a calibration: the turns of a history, or the runs of a measured sweep."""

from typing import Literal

import msgspec

from dshlab.log.errors import LabError
from dshlab.log.turns import Turn
from dshlab.records.store import RecordFile

Level = Literal["warn", "danger"]
# `before` and `after` are the two arms of the compaction trial.
Phase = Literal["ladder", "search", "confirm", "before", "after"]
HistorySource = Literal["from your logs", "from field logs", "published by others", "simulated"]

HISTORY_STUDY = "calibration-history"
OWN_SESSION = "this session"  # The subject of any sweep but a worked example.


class Budgets(msgspec.Struct, frozen=True):
    """The promise to keep: this quantile of cold preSteps stays under each budget."""

    warn_ms: float = 5_000
    danger_ms: float = 20_000
    quantile: float = 0.9

    def __post_init__(self) -> None:
        if not 0 < self.warn_ms <= self.danger_ms < float("inf"):
            raise LabError(
                f"The warn budget ({self.warn_ms:g} ms) must be positive and no more than the "
                f"danger budget ({self.danger_ms:g} ms). Set --warn-ms and --danger-ms together."
            )
        if not 0.5 <= self.quantile < 1:
            raise LabError(
                f"The quantile ({self.quantile:g}) must be at least 0.5 and below 1: "
                "0.9 keeps nine cold turns in ten within budget."
            )

    def of(self, level: Level) -> float:
        return self.warn_ms if level == "warn" else self.danger_ms


DEFAULT_BUDGETS = Budgets()


class HistorySettings(msgspec.Struct, frozen=True):
    budgets: Budgets
    subject: str  # What the turns are, as a report's title would say it.
    source: HistorySource
    format: int | None = None  # By default the newest format that has a cold turn.


class SessionTurns(msgspec.Struct, frozen=True):
    turns: list[Turn]


class SweepSettings(msgspec.Struct, frozen=True):
    budgets: Budgets
    subject: str
    session_id: str
    format: int
    session_seq: int  # Larger prefixes are made by repeating the session's own turns.
    turn_lengths_seq: list[int]
    release: str
    plugins: list[str]  # File names only.
    profile: str | None
    time_limit_s: float
    first_compaction_seq: int | None = None
    adaptations: tuple[str, ...] = ()  # How the copy differs from the log.


class SweepRun(msgspec.Struct, frozen=True, tag="run", tag_field="kind"):
    """The first turn of a fresh process on one prefix."""

    level: Level
    phase: Phase
    seq: int
    surface_nodes: int
    extended: bool
    returned: bool
    prestep_ms: float  # A lower bound, unless it returned.
    compaction_ms: float = 0
    load_ms: float = 0

    @property
    def net_ms(self) -> float:
        """The window less any compaction inside it, whose time here is the mock model's."""
        return self.prestep_ms - self.compaction_ms


class SweepNote(msgspec.Struct, frozen=True, tag="note", tag_field="kind"):
    """Why a part of the sweep was cut short."""

    text: str


SWEEP: RecordFile[SweepSettings, SweepRun | SweepNote] = RecordFile(
    "calibration-sweep", SweepSettings, SweepRun | SweepNote
)


def history_file(study: str = HISTORY_STUDY) -> RecordFile[HistorySettings, SessionTurns]:
    """A folder may hold several histories, in studies whose names start with `HISTORY_STUDY`."""
    return RecordFile(study, HistorySettings, SessionTurns)
