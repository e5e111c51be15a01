"""The report of a results folder, rebuilt from its records alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dshlab.display import Tabular
from dshlab.report.document import ANSWER_COLUMNS, Answer
from dshlab.report.render import render
from dshlab.studies.results import read_results


@dataclass(frozen=True)
class Report(Tabular):
    html: Path
    markdown: Path
    answers: Sequence[Answer]

    def table_rows(self) -> Sequence[object]:
        return self.answers

    def table_columns(self) -> Sequence[str]:
        return ANSWER_COLUMNS


def build_report(directory: Path | str) -> Report:
    """Write report.html, report.md and the latter's figures into a results folder."""
    folder = Path(directory).expanduser()
    results = read_results(folder)
    svg_of = {name: figure._repr_svg_() for name, figure in results.figures.items()}
    files = {f"figures/{name}.svg": svg for name, svg in svg_of.items()}
    for page in ("report.html", "report.md"):
        files[page] = render(page, results.chapters, svg_of)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return Report(
        folder / "report.html", folder / "report.md", results.headlines or results.answers
    )
