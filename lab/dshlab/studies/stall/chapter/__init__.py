"""The chapter on the cold-start stall."""

from pathlib import Path

from dshlab.report.document import Chapter
from dshlab.studies.stall.analysis.controls import check_controls
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import compare_table
from dshlab.studies.stall.analysis.verdicts import judge_all
from dshlab.studies.stall.chapter import advice, answers, findings, method, published_table
from dshlab.studies.stall.chapter.words import judges_habits
from dshlab.studies.stall.records import STALL


def chapter(directory: Path) -> Chapter:
    records = STALL.require(directory)
    observed = Observed(records.settings, records.rows)
    controls = check_controls(observed)
    verdicts = judge_all(observed, controls)
    table_fit = compare_table(observed, published_table.read_rows())
    return Chapter(
        "The cold-start stall, in the real harness",
        records,
        list(answers.cards(observed, verdicts, table_fit)),
        [
            *findings.missing(observed),
            *findings.causes(observed, verdicts, table_fit),
            *findings.remedies(observed, verdicts),
            *(published_table.blocks(observed, table_fit) if judges_habits(verdicts) else ()),
        ],
        list(method.blocks(observed, controls)),
        list(advice.blocks(observed, verdicts)),
    )
