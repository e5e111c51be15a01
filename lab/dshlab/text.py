"""Values as text for people, the same in the terminal and in reports."""

import os
import re
import shlex
from collections.abc import Iterable
from decimal import ROUND_DOWN, Context
from functools import cache


def printable(text: str) -> str:
    """Spell out control characters, direction overrides and lone surrogates as escapes."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == "\u3000" else c.encode("unicode_escape").decode()
        for c in text  # U+3000 is the space that Chinese input methods type.
    )


def number(value: float) -> str:
    """Three significant digits, and whole numbers from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def duration(ms: float) -> str:
    return f"{number(ms / 1000)} s" if ms >= 999.5 else f"{number(ms)} ms"


def mebibytes(mib: float) -> str:
    return f"{number(mib / 1024)} GiB" if mib >= 1024 else f"{mib:,.0f} MiB"


def file_size(size_bytes: int) -> str:
    kb = size_bytes / 1000
    return f"{number(kb / 1000)} MB" if kb >= 999.5 else f"{number(kb)} kB"


def percent(share: float) -> str:
    return f"{number(rounded(100 * share))}%"


def rounded(value: float, digits: int = 2) -> float:
    """To the digits that noisy timings support."""
    return float(f"{value:.{digits}g}")


def rounded_down(value: float, digits: int = 2) -> float:
    """For a limit, which rounding must never raise."""
    without_float_error = f"{value:.12g}"
    return float(Context(digits, ROUND_DOWN).create_decimal(without_float_error))


def rough_duration(seconds: float) -> str:
    if seconds >= 120:
        return count(round(rounded(seconds / 60)), "minute")
    return count(max(1, round(rounded(seconds))), "second")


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


def plain_verdict(verdict: str) -> str:
    """A verdict as people read it. JSON keeps the method's own words."""
    plain = {"supported": "Yes", "falsified": "No", "inconclusive": "Not sure"}
    return plain.get(verdict) or verdict[:1].upper() + verdict[1:]


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(words: Iterable[str], last: str = "and") -> str:
    """Such as "a, b and c". No words give no text."""
    *rest, final = list(words) or [""]
    return f"{', '.join(rest)} {last} {final}" if rest else final


def first_few(words: Iterable[str], most: int) -> str:
    """Such as "a, b and 7 more"."""
    every = list(words)
    return ", ".join(every[:most]) + f" and {len(every) - most:,} more" * (len(every) > most)


def shell_word(path: str | os.PathLike[str], shell: str | None = None) -> str:
    """A path as one argument of a command to paste into `shell`, by default the user's own."""
    word = os.fspath(path)
    if word.startswith(("-", "~")):
        word = os.curdir + os.sep + word
    if re.fullmatch(r"[\w./-]+", word, re.ASCII):
        return word
    match shell or _users_shell():
        case "cmd":  # It expands %NAME% inside quotes too, and `\"` is no closing quote.
            parts = (re.sub(r"\\+$", r"\g<0>\g<0>", part) for part in word.split("%"))
            return "^%".join(f'"{part}"' if part else "" for part in parts)
        case "powershell" | "pwsh":  # It takes curly quotes for straight ones.
            return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return shlex.quote(word)


@cache
def _users_shell() -> str:
    import shellingham

    try:
        return str(shellingham.detect_shell()[0])
    except shellingham.ShellDetectionFailure:  # As in a notebook.
        return "powershell" if os.name == "nt" else "sh"
