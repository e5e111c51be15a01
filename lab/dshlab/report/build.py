"""The report of a results folder, rebuilt from its records alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from dshlab.display import Tabular
from dshlab.log.errors import LabError
from dshlab.records.store import SUFFIX
from dshlab.report.document import Answer, Chapter, Drawing, Figure
from dshlab.report.render import render

# In page order: the start of a record file's name, and the module of this package whose
# `chapter(directory)` reads it and returns a Chapter, a list of them, or None.
CHAPTERS = {
    "blame": "blame",
    "stall": "stall",
    "replay": "replay",
    "speed": "speed",
    "calibration": "calibration",
    "poison": "poison",
}


@dataclass(frozen=True)
class Report(Tabular):
    html: Path
    markdown: Path
    answers: Sequence[Answer]

    def table_rows(self) -> Sequence[object]:
        return self.answers

    def table_columns(self) -> Sequence[str]:
        return ("question", "verdict", "text")


def read_chapters(directory: Path | str) -> list[Chapter]:
    """Analyse the records in a results folder, writing nothing."""
    folder = Path(directory).expanduser()
    chapters: list[Chapter] = []
    for study, module in CHAPTERS.items():
        if any(folder.glob(f"{study}*{SUFFIX}")):
            found = import_module(f"dshlab.report.{module}").chapter(folder)
            chapters += [found] if isinstance(found, Chapter) else found or []
    if not chapters:
        raise LabError(
            f"{folder} holds no records (*{SUFFIX}). "
            "Give a folder written by bench, reproduce, blame or calibrate."
        )
    return chapters


def figures_of(chapters: Sequence[Chapter]) -> dict[str, Figure | Drawing]:
    return {
        block.name: block
        for chapter in chapters
        for block in (*chapter.findings, *chapter.method, *chapter.advice)
        if isinstance(block, Figure | Drawing)
    }


def build_report(directory: Path | str) -> Report:
    """Write report.html, report.md and the latter's figures into a results folder."""
    folder = Path(directory).expanduser()
    chapters = read_chapters(folder)
    svg_of = {name: figure._repr_svg_() for name, figure in figures_of(chapters).items()}
    files = {f"figures/{name}.svg": svg for name, svg in svg_of.items()}
    files |= {page: render(page, chapters, svg_of) for page in ("report.html", "report.md")}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    answers = [answer for chapter in chapters for answer in chapter.answers]
    return Report(folder / "report.html", folder / "report.md", answers)
