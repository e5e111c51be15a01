"""Chapters into one self-contained HTML page, or the same in Markdown."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from dshlab.report import escaping
from dshlab.report.document import Block, Chapter, Table
from dshlab.report.words import WORDS
from dshlab.text import cell, plain_verdict, printable


def _numeric_columns(table: Table) -> list[bool]:
    return [
        not any(isinstance(row[column], str | bool) for row in table.rows)
        for column in range(len(table.columns))
    ]


_TEMPLATES = Environment(
    loader=PackageLoader("dshlab.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    cell=cell,
    code_lines=escaping.code_lines,
    html=escaping.html_text,
    html_plain=escaping.html_plain,
    kind=lambda block: type(block).__name__,
    md=escaping.markdown_text,
    md_code=escaping.markdown_code,
    numeric_columns=_numeric_columns,
    plain_verdict=plain_verdict,
    printable=printable,
    svg_url=lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode(),
)


def render(
    template: str, title: str, chapters: Sequence[Chapter], svg_of: Mapping[str, str]
) -> str:
    told: list[Block] = []  # Chapters of one kind share their method, which is given once.
    shown = []
    for chapter in chapters:
        shown.append(replace(chapter, method=[b for b in chapter.method if b not in told]))
        told += chapter.method
    opening = next((chapter for chapter in shown if chapter.lead and not chapter.aside), None)
    page = _TEMPLATES.get_template(template)
    text = page.render(title=title, chapters=shown, opening=opening, svg_of=svg_of, words=WORDS)
    return text + "\n"
