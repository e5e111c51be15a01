"""The chapter on the lab's own speed."""

from collections import Counter
from pathlib import Path

from dshlab.report.document import Answer, Block, Chapter, Table, Text
from dshlab.studies.speed.analysis import Scored, score_targets
from dshlab.studies.speed.records import SPEED, HarnessMissing, SpeedReading
from dshlab.text import count, number


def chapter(directory: Path) -> Chapter:
    records = SPEED.require(directory)
    settings = records.settings
    scored = score_targets(records.of(SpeedReading))
    outcomes = Counter(each.outcome for each in scored)
    shortfalls = [
        f"{each.target.what}: {each.outcome}." for each in scored if each.outcome != "met"
    ]
    answer = Answer(
        "Does the lab meet its own speed targets?",
        f"{outcomes['met']} of {len(scored)} met",
        " ".join([f"Timed on a constructed log of {settings.events:,} seq.", *shortfalls]),
        "bad" if outcomes["missed"] else "neutral" if shortfalls else "good",
    )
    findings: list[Block] = [
        Table(
            ["what", "dshlab", "reference", "ratio", "target", "outcome"],
            [_row(each) for each in scored],
            f"A constructed v0 log of {settings.events:,} seq and "
            f"{settings.file_bytes / 1e6:.1f} MB. Below 1, the lab is the faster.",
            ["measured here"],
        )
    ]
    if records.of(HarnessMissing):
        findings.append(
            Text(f"Release {settings.release} could not be run, so its arm is missing.")
        )
    method = Text(
        f"{count(settings.blocks, 'block')} ran the library calls (on pyperf), the command and "
        f"release {settings.release} in random order, each in a fresh process. A ratio is the "
        "median over blocks, and a target is met if the whole 95% interval meets it. The "
        "harness's start-up is not counted against it."
    )
    return Chapter("The lab's own speed", records, [answer], findings, [method], aside=True)


def _row(scored: Scored) -> list[object]:
    target = scored.target
    unit = "ms" if target.against else "MiB"
    return [
        target.what,
        scored.ours and f"{number(scored.ours)} {unit}",
        scored.reference and f"{number(scored.reference)} {unit}",
        scored.score.text() if scored.score and target.against else None,
        f"≤ {target.at_most:g}" + ("" if target.against else " MiB"),
        scored.outcome,
    ]
