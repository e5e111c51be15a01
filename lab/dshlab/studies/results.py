"""The analysed contents of a results folder, for the report and for notebooks."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from dshlab.display import Tabular
from dshlab.log.errors import LabError
from dshlab.log.homes import expanded
from dshlab.records.store import SUFFIX
from dshlab.report.document import (
    ANSWER_COLUMNS,
    Answer,
    Block,
    Chapter,
    Drawing,
    Figure,
    Table,
    answers_html,
)
from dshlab.studies.registry import STUDIES
from dshlab.text import listed


@dataclass(frozen=True)
class Results(Tabular):
    """Shown in a notebook as its answers."""

    chapters: Sequence[Chapter]

    @property
    def title(self) -> str:
        studies = [chapter.records.study for chapter in self.chapters]
        subjects = [
            subject
            for name, subject in STUDIES.items()
            if subject and any(study.startswith(name) for study in studies)
        ]
        return f"DSH: {listed(subjects)}" if len(subjects) > 1 else self.chapters[0].title

    @property
    def answers(self) -> list[Answer]:
        return [answer for chapter in self.chapters for answer in chapter.answers]

    @property
    def headlines(self) -> list[Answer]:
        """The answers that open the report."""
        return [answer for c in self.chapters if not c.aside for answer in c.answers]

    @property
    def figures(self) -> dict[str, Figure | Drawing]:
        return {b.name: b for b in self._blocks() if isinstance(b, Figure | Drawing)}

    @property
    def tables(self) -> list[Table]:
        return [block for block in self._blocks() if isinstance(block, Table)]

    def table_rows(self) -> Sequence[object]:
        return self.answers

    def table_columns(self) -> Sequence[str]:
        return ANSWER_COLUMNS

    def _repr_html_(self) -> str:
        return answers_html(self.answers)

    def _blocks(self) -> list[Block]:
        return [b for c in self.chapters for b in (c.lead, *c.findings, *c.method, *c.advice) if b]


def read_results(directory: Path | str, study: str | None = None) -> Results:
    """Analyse the records in a results folder, or those of one study. Nothing is written."""
    folder = expanded(directory)
    chapters: list[Chapter] = []
    for name in STUDIES:
        if study in (None, name) and any(folder.glob(f"{name}*{SUFFIX}")):
            found = import_module(f"dshlab.studies.{name}.chapter").chapter(folder)
            chapters += [found] if isinstance(found, Chapter) else found or []
    if not chapters:
        raise LabError(
            f"{folder} holds no records ({study or ''}*{SUFFIX}). "
            "Give the folder that holds a run's report.html."
        )
    return Results(chapters)
