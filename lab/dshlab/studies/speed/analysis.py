"""The lab's speed targets, judged from readings taken side by side."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dshlab.stats.bootstrap import Estimate, median, median_ratio
from dshlab.studies.speed.records import SpeedReading

_FLOOR = "decompress_ms"


class Target(NamedTuple):
    what: str
    quantity: str
    against: str | None  # The quantity to divide by; None for an absolute limit.
    at_most: float


def _targets(reading_at_most: float) -> list[Target]:
    return [
        Target("`measure_log`, against decompression", "meter_ms", _FLOOR, reading_at_most),
        Target("`trace`, against decompression", "trace_ms", _FLOOR, reading_at_most),
        Target("`scan`, against decompression", "scan_ms", _FLOOR, reading_at_most),
        Target("`generate`, against decompression", "generate_ms", _FLOOR, 12),
        Target(
            "The `dshlab meter` command, against DSH opening and metering the log",
            "meter_command_ms",
            "harness_resume_and_meter_ms",
            1 / 4,
        ),
        Target(
            "Our replay, against DSH's own without its proxy", "cold_ms", "harness_sync_ms", 0.5
        ),
        Target("Peak memory of `dshlab meter`", "meter_command_mib", None, 150),
    ]


@dataclass(frozen=True)
class Scored:
    target: Target
    outcome: Literal["met", "missed", "too close to call", "not measured"]
    ours: float | None = None
    reference: float | None = None
    score: Estimate | None = None


def score_targets(readings: Sequence[SpeedReading], reading_at_most: float) -> list[Scored]:
    by_block: dict[str, dict[int, float]] = defaultdict(dict)
    for reading in readings:
        by_block[reading.quantity][reading.block] = reading.value
    return [_score(target, by_block) for target in _targets(reading_at_most)]


def _score(target: Target, by_block: dict[str, dict[int, float]]) -> Scored:
    measured = by_block[target.quantity]
    divisors = by_block[target.against] if target.against else dict.fromkeys(measured, 1.0)
    blocks = [block for block in measured if block in divisors]
    if not blocks:
        return Scored(target, "not measured")
    ours, theirs = [measured[b] for b in blocks], [divisors[b] for b in blocks]
    score = median_ratio(ours, theirs)
    return Scored(
        target,
        "met"
        if score.high <= target.at_most
        else "missed"
        if score.low > target.at_most
        else "too close to call",
        median(ours).value,
        median(theirs).value if target.against else None,
        score,
    )
