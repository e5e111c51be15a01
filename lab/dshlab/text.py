"""Values as text for people, the same in the terminal and in reports."""

import os
import re
import shlex


def printable(text: str) -> str:
    """Spell out control characters, direction overrides and lone surrogates as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: float) -> str:
    """Three significant digits, and whole numbers from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def duration(ms: float) -> str:
    return f"{number(ms / 1000)} s" if ms >= 999.5 else f"{number(ms)} ms"


def cell(value: object) -> str:
    """One table cell."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return number(value)
    return printable(str(value))


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def shell_word(path: str | os.PathLike[str]) -> str:
    """A path as one argument of a command that the user may paste."""
    word = os.fspath(path)
    if word.startswith(("-", "~")):
        word = os.curdir + os.sep + word
    if os.name != "nt":
        return shlex.quote(word)
    if not re.search(r'[$`%!"\u201c-\u201e]', word):
        return f'"{word}"'  # Means the same to cmd.exe and PowerShell.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
