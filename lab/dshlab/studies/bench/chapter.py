"""The chapter that names the stages of a bench that did not finish. A whole run has none."""

from pathlib import Path

from dshlab.report.document import Answer, Chapter, Table
from dshlab.studies.bench.records import BENCH, SET_ASIDE

_WHAT_HAPPENED = {
    "done": "finished",
    "no-harness": "was left out, because the harness could not be installed",
    "failed": "failed, so its results are missing or incomplete",
    "unreported": f"could not be shown. Its records are in the files that end in `{SET_ASIDE}`",
    None: "did not finish, because the run was interrupted",
}


def chapter(directory: Path) -> Chapter | None:
    records = BENCH.require(directory)
    outcomes = {row.study: row.outcome for row in records.rows}
    stages = {title: outcomes.get(study) for study, title in records.settings.titles.items()}
    gaps = [f"{title} {_WHAT_HAPPENED[end]}." for title, end in stages.items() if end != "done"]
    if not gaps:
        return None
    answer = Answer(
        "Is this report complete?",
        "No",
        " ".join(gaps),
        "bad",
        action="Fix the cause that the terminal showed, and run `dshlab bench` again.",
    )
    rows = [[title, _WHAT_HAPPENED[end]] for title, end in stages.items()]
    table = Table(["part", "what happened"], rows, "The parts of this run.", [])
    return Chapter("What is missing from this run", records, [answer], [table], [])
