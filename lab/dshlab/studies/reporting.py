"""The report of a results folder, rebuilt from its records alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dshlab.display import Tabular
from dshlab.records.folder import refuse_to_overwrite, results_folder
from dshlab.report.document import ANSWER_COLUMNS, Answer, answers_html
from dshlab.report.render import render
from dshlab.studies.results import Results, read_results


@dataclass(frozen=True)
class Report(Tabular):
    html: Path
    markdown: Path
    answers: Sequence[Answer]

    def table_rows(self) -> Sequence[object]:
        return self.answers

    def table_columns(self) -> Sequence[str]:
        return ANSWER_COLUMNS

    def _repr_html_(self) -> str:
        return answers_html(self.answers)


def build_report(directory: Path | str, *, results: Results | None = None) -> Report:
    """Write report.html, report.md and the files that go with them into a results folder.

    A caller that has just read the folder passes its `results`, so that they are analysed once.
    """
    with results_folder(directory, "report") as folder:
        results = results or read_results(folder)
        svg_of = {name: figure._repr_svg_() for name, figure in results.figures.items()}
        earlier = _figures_of_earlier_report(folder)
        files: dict[str, str | None] = dict.fromkeys(earlier)
        for name, svg in svg_of.items():
            figure = f"figures/{name}.svg"
            if figure not in earlier and _holds_other_text(folder / figure, svg):
                raise refuse_to_overwrite(folder / figure)
            files[figure] = svg
        for chapter in reversed(results.chapters):  # The first chapter has the last word.
            files |= chapter.files
        for page in ("report.html", "report.md"):
            files[page] = render(page, results.title, results.chapters, svg_of)
        for name, text in files.items():
            (folder / name).unlink(missing_ok=True)  # Never write through a link.
            if text is not None:
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return Report(
        folder / "report.html", folder / "report.md", results.headlines or results.answers
    )


def _figures_of_earlier_report(folder: Path) -> list[str]:
    page = folder / "report.md"
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    return re.findall(r"^!\[[^]]*\]\((figures/[\w.-]+\.svg)\)$", text, re.MULTILINE)


def _holds_other_text(path: Path, text: str) -> bool:
    return path.exists() and path.read_text(encoding="utf-8", errors="replace") != text
