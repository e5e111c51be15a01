"""Each reason why some release refuses a log, and those reasons summed up as findings."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec

from dshlab.diagnosis import rules
from dshlab.diagnosis.findings import Finding, finding, quoted, with_releases
from dshlab.diagnosis.rules.order import RULES, Scope
from dshlab.diagnosis.shapes import FieldPath
from dshlab.log.formats import FORMATS

_MAX_FINDINGS_OF_A_CODE = 20
_FIELD_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,39}"  # Any other key may be the user's text.
_PROBLEMS = {
    "missing": "lacks the field `{}`",
    "unexpected": "has the field `{}`, which is not allowed there",
    "invalid": "has a value in `{}` that is not allowed",
}
_SENTENCES = {
    "missing-message-id": "A message has no id. A plugin that adds messages may leave it out.",
    "empty-call-id": "A tool call or its result has no id, which is a bug in the model's adapter.",
    "bare-content": "A message's content is a plain string, and must be a list of blocks.",
}
_UNFAMILIAR = (
    "a field or value that dshlab does not know. A newer DSH may have written it. "
    "If your DSH opens this session, nothing is wrong."
)
_OF_A_TYPE = {
    "plugin-type": "The event type {type} is not one of DSH's own. A plugin wrote it.",
    "unfamiliar-type": (
        "The event type {type} is unknown to dshlab. A plugin wrote it, or a newer DSH did. "
        "If your DSH opens this session, nothing is wrong."
    ),
    "ignorable-type": "A migration does not accept the plugin event {type}, even if ignorable.",
    "newer-type": "A newer DSH wrote the event type {type}. Nothing is wrong: keep using that DSH.",
    "retired-type": "The event type {type} is an old spelling.",
}


class Refusal(msgspec.Struct, frozen=True, gc=False):
    code: str
    seq: int | None  # None for the header.
    event_type: str
    releases: tuple[str, ...]
    path: FieldPath = ()  # From the row to the field at fault.
    problem: str = ""  # For a field `missing`, `unexpected` or `invalid`; else the rule's name.
    call_id: str | None = None
    is_unfamiliar: bool = False  # It comes of a field or value that a newer DSH may have added.

    @property
    def finding_code(self) -> str:
        return "unknown-field" if self.is_unfamiliar else self.code


@cache
def releases_in(scope: Scope, version: int) -> tuple[str, ...]:
    return tuple(
        name for name, reader in rules.readers_of(version).items() if scope(version, reader)
    )


class Refusals(list[Refusal]):
    def __init__(self, version: int) -> None:
        self._version = version

    def add(
        self, rule_name: str, row: Any, call_id: str | None = None, *, is_unfamiliar: bool = False
    ) -> None:
        """`is_unfamiliar` counts only in the newest format, whose release applies such rules."""
        self.add_at(rule_name, row.seq, row.type, call_id)
        if is_unfamiliar and self._version == max(FORMATS):
            self[-1] = msgspec.structs.replace(self[-1], is_unfamiliar=True)

    def add_at(
        self, rule_name: str, seq: int | None, row_type: str, call_id: str | None = None
    ) -> None:
        rule = RULES[rule_name]
        if releases := releases_in(rule.scope, self._version):
            self.append(Refusal(rule.code, seq, row_type, releases, (), rule_name, call_id))


def summed_up(refusals: Iterable[Refusal], version: int) -> list[Finding]:
    """A fault that recurs is one finding, at its first seq."""
    groups: dict[str, dict[str, list[Refusal]]] = {}
    for refusal in refusals:
        of_code = groups.setdefault(refusal.finding_code, {})
        sentence = _sentence(refusal)
        if sentence not in of_code and len(of_code) >= _MAX_FINDINGS_OF_A_CODE:
            sentence = "There are more faults of this kind."
        of_code.setdefault(sentence, []).append(refusal)
    return [
        _finding(sentence, group, version)
        for of_code in groups.values()
        for sentence, group in of_code.items()
    ]


def _finding(sentence: str, group: list[Refusal], version: int) -> Finding:
    events = len({refusal.seq for refusal in group})
    if events > 1:
        sentence += f" The log has {events:,} such events."
    call_ids = [refusal.call_id for refusal in group if refusal.call_id]
    found = finding(group[0].finding_code, group[0].seq, sentence, *call_ids)
    found.count = events
    found.event_type = group[0].event_type[:80] or None
    return with_releases(found, {name for each in group for name in each.releases}, version)


def _sentence(refusal: Refusal) -> str:
    name = quoted(refusal.event_type)
    if not refusal.path:
        if refusal.is_unfamiliar:
            return f"One {name} event cannot be judged, because of {_UNFAMILIAR}"
        template = _OF_A_TYPE.get(refusal.problem) or RULES[refusal.problem].sentence
        return template.replace("{type}", name)
    if refusal.finding_code in _SENTENCES:
        return _SENTENCES[refusal.code]
    field = "".join(
        "[]" if isinstance(key, int) else f".{key if re.fullmatch(_FIELD_NAME, key) else '?'}"
        for key in refusal.path
    )
    subject = "The header" if refusal.seq is None else f"One {name} event"
    if refusal.is_unfamiliar:
        return f"{subject} has, in `{field[1:]}`, {_UNFAMILIAR}"
    return f"{subject} {_PROBLEMS[refusal.problem].format(field[1:])}."
