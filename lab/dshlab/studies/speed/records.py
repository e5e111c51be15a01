"""Records of the lab's own speed, beside decompression and the real harness."""

import msgspec

from dshlab.records.store import RecordFile


class SpeedSettings(msgspec.Struct, frozen=True):
    blocks: int
    seed: int
    release: str
    events: int
    file_bytes: int
    sha256: str
    reading_at_most: float = 3  # The target for reading a log, in times its decompression.


class SpeedReading(msgspec.Struct, frozen=True, tag="reading"):
    quantity: str  # Its name ends in its unit.
    block: int
    value: float


class HarnessMissing(msgspec.Struct, frozen=True, tag="harness-missing"):
    pass


SpeedRow = SpeedReading | HarnessMissing
SPEED: RecordFile[SpeedSettings, SpeedRow] = RecordFile("speed", SpeedSettings, SpeedRow)
