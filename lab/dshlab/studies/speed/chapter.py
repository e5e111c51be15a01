"""The chapter on the lab's own speed."""

from collections import Counter
from pathlib import Path

from dshlab.report.document import Answer, Block, Chapter, Table, Text
from dshlab.stats.bootstrap import spread_name
from dshlab.studies.speed.analysis import Scored, score_targets
from dshlab.studies.speed.records import SPEED, HarnessMissing, SpeedReading
from dshlab.text import count, number


def chapter(directory: Path) -> Chapter:
    records = SPEED.require(directory)
    settings = records.settings
    scored = score_targets(records.of(SpeedReading), settings.reading_at_most)
    outcomes = Counter(each.outcome for each in scored)
    unmet = [f"{each.target.what}: {each.outcome}." for each in scored if each.outcome != "met"]
    answer = Answer(
        "Does the lab meet its own speed targets?",
        "No" if outcomes["missed"] else "Not sure" if unmet else "Yes",
        f"It meets {outcomes['met']} of {len(scored)}, on a generated log of {settings.events:,} "
        "seq." + "".join(f" {sentence}" for sentence in unmet),
        "bad" if outcomes["missed"] else "neutral" if unmet else "good",
    )
    spread = spread_name(settings.blocks)
    findings: list[Block] = [
        Table(
            ["what", "dshlab", "compared with", f"ratio ({spread})", "target", "result"],
            [_row(each) for each in scored],
            f"A generated v0 log of {settings.events:,} seq and "
            f"{settings.file_bytes / 1e6:.1f} MB. A ratio below 1 means that the lab is faster.",
            ["measured here"],
        )
    ]
    if records.of(HarnessMissing):
        findings.append(
            Text(f"Release {settings.release} could not always be run, so some times are missing.")
        )
    method = Text(
        f"Each of {count(settings.blocks, 'block')} ran the library calls, the command and release "
        f"{settings.release} in random order, each in a fresh process. A ratio is the median over "
        f"the blocks. A target is met if the whole {spread} meets it. The time that DSH needs to "
        "start is not counted against it."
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
