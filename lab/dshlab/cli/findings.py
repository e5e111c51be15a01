"""Findings as `scan` and `repair` print them."""

import textwrap
from collections.abc import Iterable

from dshlab.cli.output import say
from dshlab.log.diagnosis.findings import Finding
from dshlab.text import printable

_WIDTH = 100
_LAYERS = ("crash:", "calls:", "later:")


def print_findings(findings: Iterable[Finding]) -> None:
    suggested = set()
    for found in findings:
        place = "" if found.seq is None else f" at seq {found.seq}"
        say(f"  {found.code}{place} ({found.severity})")
        print_paragraph(found.message, "    ")
        if found.triage:
            for layer, text in zip(_LAYERS, found.triage.explanation, strict=True):
                print_paragraph(text, f"    {layer} ")
        if found.next_command and found.next_command not in suggested:
            suggested.add(found.next_command)
            say(f"    next:  {found.next_command}")


def print_paragraph(text: str, label: str = "") -> None:
    wrapper = textwrap.TextWrapper(
        _WIDTH, label, " " * len(label), break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(printable(text)))
