"""The parts that the history and sweep chapters share."""

from dataclasses import dataclass
from typing import Literal

from dshlab.report.document import Answer, Block, Bullets, Chapter, Code, Source, Table, Text
from dshlab.studies.calibration.analysis.result import Calibration

_TONES: dict[str, Literal["good", "bad", "neutral"]] = {
    "do-nothing": "good",
    "set-threshold": "good",
    "untried-threshold": "neutral",
    "unknown": "neutral",
}
_EFFECTS = {
    "helps": "Compaction helps.",
    "does not help": "Compaction does not help.",
    "unknown": "It is not known whether compaction helps.",
}


@dataclass(frozen=True)
class CalibrationChapter(Chapter):
    calibrations: tuple[Calibration, ...] = ()  # With `SESSION` still in their commands.


def answer(calibration: Calibration, subject: str) -> Answer:
    decision = calibration.decision
    return Answer(
        f"What should you do about compaction in {subject}?",
        decision.verdict,
        decision.text,
        _TONES.get(decision.kind, "bad"),
        calibration.first_choice(),
        decision.action or None,
    )


def remarks(calibration: Calibration) -> list[Block]:
    found = _choice(calibration.second_choice())
    return [*found, Bullets(calibration.notes)] if calibration.notes else found


def _choice(choice: tuple[str, str] | None) -> list[Block]:
    return [Text(choice[0]), Code(choice[1], "yaml")] if choice else []


def threshold_blocks(calibration: Calibration, source: Source, ends: str) -> list[Block]:
    """`ends` says what `low` and `high` mean for a calibrated size."""
    thresholds = calibration.thresholds().items()
    rows = [
        [level, float(each.budget_ms), each.status, each.seq, each.low, each.high]
        for level, each in thresholds
    ]
    caption = (
        "The seq at which the cold wait reaches each budget, if the session is never compacted. "
        f"For a calibrated size, {ends} A bracket is not fitted: its low and high are the sizes "
        "seen on either side of the budget."
    )
    warn, danger = calibration.warn.reason, calibration.danger.reason
    effect = calibration.compaction
    reasons = [warn] if warn == danger else [f"Warn: {warn}", f"Danger: {danger}"]
    reasons.append(f"{_EFFECTS[effect.verdict]} {effect.reason}")
    return [
        Table(["Level", "Budget (ms)", "Status", "seq", "Low", "High"], rows, caption, [source]),
        Bullets(reasons),
        *_choice(calibration.guard_choice()),
    ]
