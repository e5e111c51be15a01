"""Findings as `scan` and `repair` print them: by kind, with a few examples of each."""

import textwrap
from collections.abc import Iterable, Sequence

from dshlab.cli.output import say, say_lines
from dshlab.diagnosis.findings import Finding
from dshlab.text import printable

_MAX_WIDTH = 100
_LAYERS = ("crash:", "calls:", "later:")
_SEVERITIES = ("damage", "warning", "note")
_EXAMPLES = 3


def by_kind(findings: Iterable[Finding]) -> dict[tuple[str, str], list[Finding]]:
    """By code and severity, the worst first."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for found in findings:
        groups.setdefault((found.code, found.severity), []).append(found)
    return dict(sorted(groups.items(), key=worst_first))


def worst_first(group: tuple[tuple[str, str], object]) -> int:
    return _SEVERITIES.index(group[0][1])


def print_findings(findings: Iterable[Finding]) -> None:
    for (code, severity), group in by_kind(findings).items():
        say(f"  {code} ({severity})")
        print_examples(group)


def print_examples(findings: Sequence[Finding], most: int = _EXAMPLES) -> None:
    """Findings of one kind in one log."""
    for found in findings[:most]:
        place = "" if found.seq is None else f"seq {found.seq}: "
        print_paragraph(place + found.message, "    ")
        if found.file:
            say(f"    move:  {found.file}")  # On one line, so that it can be copied.
        if found.triage:
            for layer, text in zip(_LAYERS, found.triage.explanation, strict=True):
                print_paragraph(text, f"      {layer} ")
    if len(findings) > most:
        say(f"    And {len(findings) - most:,} more; --json lists them.")
    if commands := {found.next_command for found in findings if found.next_command}:
        say(f"    next:  {max(commands, key=len)}")  # The longest has --release, and covers all.


def print_paragraph(text: str, label: str = "") -> None:
    import shutil  # Slow to import, and --json has no paragraphs.

    columns = shutil.get_terminal_size((_MAX_WIDTH + 1, 0)).columns
    width = max(40, min(_MAX_WIDTH, columns - 1))  # Some consoles break a line that is just full.
    wrapper = textwrap.TextWrapper(
        width, label, " " * len(label), break_long_words=False, break_on_hyphens=False
    )
    say_lines(wrapper.wrap(printable(text)))
