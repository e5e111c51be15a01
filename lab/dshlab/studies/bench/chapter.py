"""The chapter that names the stages of a bench that did not finish. A whole run has none."""

from pathlib import Path

from dshlab.recorder.trace import FAILURE_WORDS
from dshlab.report.document import Answer, Chapter, Table
from dshlab.studies.bench.records import BENCH, SET_ASIDE, StageEnd

_WHAT_HAPPENED = {
    "done": "finished",
    "failed": "failed, so its results are missing or incomplete",
    "unreported": f"could not be shown. Its records are in the files that end in `{SET_ASIDE}`",
}


def chapter(directory: Path) -> Chapter | None:
    records = BENCH.require(directory)
    ends = {row.study: row for row in records.rows}
    rows = [[title, _words(ends.get(study))] for study, title in records.settings.titles.items()]
    gaps = [f"{title} {words}." for title, words in rows if words != _WHAT_HAPPENED["done"]]
    if not gaps:
        return None
    answer = Answer(
        "Is this report complete?",
        "No",
        " ".join(gaps),
        "bad",
        action="Fix the cause that the terminal showed, and run `dshlab bench` again.",
    )
    table = Table(["part", "what happened"], rows, "The parts of this run.", [])
    return Chapter("What is missing from this run", records, [answer], [table], [])


def _words(end: StageEnd | None) -> str:
    if end is None:
        return "did not finish, because the run was interrupted"
    if end.failure:
        return f"was left out, because {FAILURE_WORDS[end.failure]}"
    return _WHAT_HAPPENED[end.outcome]
