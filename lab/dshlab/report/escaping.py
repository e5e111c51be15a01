"""Report text into HTML and Markdown, so that whatever it holds stays text."""

import re

from markupsafe import Markup, escape

from dshlab.text import printable

_CODE_SPAN = re.compile(r"`([^`]+)`")
# A line breaks neither between a number and its unit, nor inside an option such as --profile.
_WHOLE = re.compile(r"\b\d[\d,.]* (?:[mµ]?s|MiB)\b|(?<!\S)--[a-z-]{1,24}")
# Markup characters, and the parts of a bare address that renderers turn into a link.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|#~$&!@]|(?<!\w)_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^(\d*)([-+=.)])(?=\s|$|[-=])")


def html_text(text: str) -> Markup:
    return Markup().join(
        Markup("<code>{}</code>").format(html_plain(part)) if index % 2 else html_plain(part)
        for index, part in enumerate(_CODE_SPAN.split(printable(text)))
    )


def html_plain(text: str) -> Markup:
    """Backticks stay as they are."""
    return Markup(_WHOLE.sub(r'<span class="whole">\g<0></span>', str(escape(text))))


def markdown_text(text: str, in_table: bool = False) -> str:
    parts = _CODE_SPAN.split(printable(text).strip())
    for index, part in enumerate(parts):
        # A pipe ends a cell even inside a code span, and two spans that touch read as one.
        is_code = index % 2 and not (in_table and "|" in part) and (index == 1 or parts[index - 1])
        parts[index] = f"`{part}`" if is_code else _MARKDOWN_SPECIAL.sub(r"\\\g<0>", part)
    joined = "".join(parts)
    return joined if in_table else _LIST_MARKER.sub(r"\1\\\2", joined)


def code_lines(text: str) -> str:
    return "\n".join(printable(line) for line in text.rstrip("\n").split("\n"))


def markdown_code(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{code_lines(text)}\n{fence}"
