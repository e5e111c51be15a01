"""The chapter on the cold-start stall."""

from pathlib import Path

from dshlab.analysis.stall.controls import check_controls
from dshlab.analysis.stall.observed import Observed
from dshlab.analysis.stall.published import compare_table
from dshlab.analysis.stall.verdicts import judge_all
from dshlab.records.stall import STALL
from dshlab.report.document import Chapter
from dshlab.report.stall import advice, answers, findings, method, published_table
from dshlab.report.stall.words import judges_habits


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
