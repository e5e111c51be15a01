"""What a report is made of. Every string is plain text, in which `backticks` mark code.

The renderers escape all of it, so ids and plugin names can go in as they are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from markupsafe import Markup

from dshlab.display import Tabular
from dshlab.records.store import Records
from dshlab.report.plotting import draw_svg
from dshlab.text import plain_verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Source = Literal[
    "measured here", "from field logs", "from your logs", "published by others", "simulated"
]


@dataclass(frozen=True)
class Answer:
    """One card at the top of the report: a question, a word or two, and the evidence in brief."""

    question: str
    verdict: str
    text: str
    tone: Literal["good", "bad", "neutral"] = "neutral"
    code: str | None = None  # Something to paste, such as a config block.
    action: str | None = None  # What the reader should do. It is shown above `code`.


ANSWER_COLUMNS = ("question", "verdict", "text")


def answers_html(answers: Sequence[Answer]) -> str:
    """For a notebook, in the report's words."""
    rows = [(each.question, plain_verdict(each.verdict), each.text) for each in answers]
    return Table(ANSWER_COLUMNS, rows, "", [])._repr_html_()


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = ""


@dataclass(frozen=True)
class Table(Tabular):
    """Cells are formatted by `dshlab.text.cell`, so pass numbers as numbers."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str
    sources: Sequence[Source]

    def table_rows(self) -> Sequence[object]:
        return self.rows

    def table_columns(self) -> Sequence[str]:
        return self.columns


@dataclass(frozen=True)
class Figure:
    """A plot. `name` is its file name; `draw` gets fresh axes in the report's style."""

    name: str
    draw: Callable[["Axes"], None] = field(repr=False)
    caption: str
    sources: Sequence[Source]
    height_inches: float = 3.2  # Without its legend.

    def _repr_svg_(self) -> str:
        return draw_svg(self.draw, self.height_inches)


@dataclass(frozen=True)
class Drawing:
    """A whole `<svg>` element, shown inline so that its tooltips work. Its maker escapes it."""

    name: str
    svg: Markup = field(repr=False)
    caption: str
    sources: Sequence[Source]

    def _repr_svg_(self) -> str:
        return self.svg


Block = Heading | Text | Bullets | Code | Table | Figure | Drawing


@dataclass(frozen=True)
class Chapter:
    """One study. The page opens with its answers and its lead figure.

    `advice` and `findings` follow. `method` is folded away: fits, residuals and controls go there.
    """

    title: str
    records: Records[Any, Any]  # For the machine and the date.
    answers: Sequence[Answer]
    findings: Sequence[Block]
    method: Sequence[Block]
    advice: Sequence[Block] = ()
    # A worked example's answers stay in its chapter, where nobody takes them for their own.
    aside: bool = False
    lead: Figure | Drawing | None = None
    # Written beside the report, from the same records. None removes an earlier run's file.
    files: Mapping[str, str | None] = field(default_factory=dict)
