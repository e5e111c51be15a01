"""Records of the replay timer, with the turns that it is set against."""

from typing import Literal

import msgspec

from dshlab.log.turns import Turn
from dshlab.records.store import RecordFile

Origin = Literal["published", "field", "user"]


class ReplaySettings(msgspec.Struct, frozen=True):
    blocks: int
    values: int  # From each process.
    seed: int
    quick: bool
    rule: str
    unreadable_logs: int = 0
    file_cache: str = "warm"


class TimedLog(msgspec.Struct, frozen=True, tag="log"):
    name: str
    session_id: str
    role: Literal["ladder", "control", "user"]  # The control repeats one rung, for A/A.
    format: int
    events: int
    sha256: str


class ReplayTiming(msgspec.Struct, frozen=True, tag="timing"):
    name: str
    block: int
    operation: str  # load, cold, warm, cold-expanded or warm-expanded.
    values_ms: list[float]


class SeenTurn(msgspec.Struct, frozen=True, tag="turn"):
    origin: Origin
    turn: Turn


ReplayRow = TimedLog | ReplayTiming | SeenTurn
REPLAY: RecordFile[ReplaySettings, ReplayRow] = RecordFile("replay", ReplaySettings, ReplayRow)
