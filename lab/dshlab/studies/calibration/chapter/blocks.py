"""The parts that the history and sweep chapters share."""

from dataclasses import dataclass
from typing import Literal

from dshlab.report.document import Answer, Block, Bullets, Chapter, Code, Source, Table, Text
from dshlab.studies.calibration.analysis.result import Calibration

_TONES: dict[str, Literal["good", "bad", "neutral"]] = {
    "do-nothing": "good",
    "set-threshold": "good",
    "unknown": "neutral",
}


@dataclass(frozen=True)
class CalibrationChapter(Chapter):
    calibrations: tuple[Calibration, ...] = ()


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
    found: list[Block] = []
    for sentence, lines in calibration.other_choices():
        found += [Text(sentence), Code(lines, "yaml")]
    return [*found, Bullets(calibration.notes)] if calibration.notes else found


def threshold_blocks(calibration: Calibration, source: Source, ends: str) -> list[Block]:
    """`ends` says what `low` and `high` mean for a calibrated size."""
    thresholds = calibration.thresholds().items()
    rows = [
        [level, float(each.budget_ms), each.status, each.seq, each.low, each.high]
        for level, each in thresholds
    ]
    caption = (
        "The seq at which the cold wait reaches each budget, if the session is never compacted. "
        f"For a calibrated size, {ends} For a bracket, low and high are sizes seen on either side "
        "of the budget."
    )
    reasons = [f"{level.capitalize()}: {each.reason}" for level, each in thresholds]
    effect = calibration.compaction
    reasons.append(f"Whether compaction helps: {effect.verdict}. {effect.reason}")
    return [
        Table(["Level", "Budget (ms)", "Status", "seq", "Low", "High"], rows, caption, [source]),
        Bullets(reasons),
    ]
