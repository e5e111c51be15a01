"""The fewest edits of the user's files that disable several plugins."""

import math
import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace as amend

from dshlab.studies.blame.records import Switch


class DisablingEdit(msgspec.Struct, frozen=True):
    packages: tuple[str, ...]
    instruction: str  # It ends where the switch's text is to be shown.
    switch: Switch


def edits_for(switches: Iterable[tuple[str, Switch]]) -> tuple[DisablingEdit, ...]:
    """From each package's switch. The lowest line comes first, so no edit moves a later one's."""
    by_place: dict[tuple[str, int, int], dict[Switch, str]] = {}
    for package, switch in switches:
        by_place.setdefault((switch.file, switch.line, switch.column), {})[switch] = package
    edits = []
    for own in by_place.values():
        switch = _joined(list(own))
        packages = tuple(dict.fromkeys(own.values()))
        edits.append(DisablingEdit(packages, switch.instruction_for(None), switch))
    return tuple(sorted(edits, key=lambda e: (-(e.switch.line or math.inf), -e.switch.column)))


def switch_of(package: str | None, edits: Iterable[DisablingEdit]) -> Switch | None:
    return next((edit.switch for edit in edits if package in edit.packages), None)


def _joined(switches: list[Switch]) -> Switch:
    first, *others = switches
    if not others:
        return first
    if first.action == "insert":  # Into a list that is written as JSON.
        text = ", ".join([first.text, *(other.text.removeprefix(", ") for other in others)])
    else:
        text = _each_row_once(switch.text for switch in switches)
    return amend(first, text=text, patch=_each_row_once(one.patch or "" for one in switches))


def _each_row_once(patches: Iterable[str]) -> str:
    """A plugin that needs two culprits is in the patch of each."""
    return "".join(dict.fromkeys(re.split(r"(?m)^(?= *- id:)", "".join(patches))))
