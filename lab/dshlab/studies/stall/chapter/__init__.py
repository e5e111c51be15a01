"""The chapter on the cold-start stall."""

from pathlib import Path

from dshlab.report.document import Chapter
from dshlab.studies.stall.analysis.controls import check_controls
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import compare_table
from dshlab.studies.stall.analysis.verdicts import judge_all
from dshlab.studies.stall.chapter import advice, answer, findings, method, published_table
from dshlab.studies.stall.chapter.queries import judged_plugins
from dshlab.studies.stall.records import STALL


def chapter(directory: Path) -> Chapter:
    records = STALL.require(directory)
    observed = Observed(records.settings, records.rows)
    controls = check_controls(observed)
    verdicts = judge_all(observed, controls)
    table_fit = compare_table(observed, published_table.read_rows())
    has_plugins = bool(judged_plugins(verdicts))
    return Chapter(
        "The stall after a restart",
        records,
        [answer.headline(observed, verdicts)],
        [
            *findings.missing(observed),
            *findings.telling_apart(observed),
            *findings.remedies(observed, verdicts),
            *(published_table.suspects(table_fit) if has_plugins else ()),
            *findings.where_it_goes(observed),
        ],
        [
            *method.design(observed),
            *method.claims(observed, verdicts),
            *method.growth(observed),
            *(published_table.rows_beside_ours(observed, table_fit) if has_plugins else ()),
            *method.control_errors(observed, controls),
        ],
        list(advice.blocks(observed, verdicts)),
        lead=findings.cold_and_warm(observed, table_fit),
    )
