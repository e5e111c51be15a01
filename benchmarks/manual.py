"""Lets a benchmark write its own table into the manual."""

import re
from collections.abc import Iterable
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def put_table(page: str, name: str, lines: Iterable[str]) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->` in a page such as speed.md."""
    marked = re.compile(rf"(?<=<!-- {name} -->).*?(?=<!-- end -->)", re.DOTALL)
    table = "\n".join(["", *lines, ""])
    text, found = marked.subn(lambda _: table, (DOCS / page).read_text(encoding="utf-8"))
    if found != 1:
        raise LookupError(f"{page} has {found} tables named {name}")
    (DOCS / page).write_text(text, encoding="utf-8")
