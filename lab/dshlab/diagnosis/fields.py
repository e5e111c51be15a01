"""The faults of one row by itself, and the releases that refuse each."""

import codecs
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from dshlab.diagnosis import rules
from dshlab.diagnosis.reading import known_rows, parse_loosely
from dshlab.diagnosis.refusals import Refusal
from dshlab.diagnosis.shapes import Loose, Shape, Violation, loosened, violations
from dshlab.log.decoding import BadRowError, without_lone_surrogates
from dshlab.log.formats import FORMATS
from dshlab.log.legacy import LEGACY_TYPES

_LEGACY_ID = "legacy"


def field_refusals(event: Mapping[str, Any], version: int) -> list[Refusal]:
    row = event if isinstance(event, Loose) else loosened(event)
    row = in_current_spelling(row) if version == 0 else row
    seq = row.get("seq", row.get("seq0"))
    if not row.type:
        releases = tuple(rules.readers_of(version))
        return [Refusal("unreadable", seq, "", releases, ("type",), "invalid")]
    known_type = row.type if row.type in known_rows(version) else None
    rest = Loose({key: value for key, value in row.items() if key != "type"})
    return _refusals(partial(rules.row_shape, known_type), rest, version, seq, row.type)


def tolerated_faults(row: Loose, version: int) -> list[Refusal]:
    """Those for which no release refuses the row, though the lab must do without the field."""
    if field_refusals(row, version):
        return []
    return [
        Refusal(each.code, row.seq, row.type, (), each.path, each.problem)
        for each in violations(rules.EXPECTED[row.type], row)
    ]


def header_refusals(line: bytes, version: int) -> list[Refusal]:
    try:
        header = parse_loosely(without_lone_surrogates(line.removeprefix(codecs.BOM_UTF8)))
    except BadRowError:  # Python's JSON allows NaN, and JavaScript's does not.
        releases = tuple(rules.readers_of(version))
        return [Refusal("bad-header", None, "session", releases, (), "header-not-json")]
    return _refusals(rules.header_shape, header, version, None, "session")


def _refusals(
    shape_for: Callable[[int, int], Shape], value: Loose, version: int, seq: Any, row_type: str
) -> list[Refusal]:
    releases: dict[Violation, list[str]] = {}
    for release, reader in rules.readers_of(version).items():
        for violation in dict.fromkeys(violations(shape_for(version, reader), value)):
            releases.setdefault(violation, []).append(release)
    is_newest = version == max(FORMATS)  # Only that format still gains fields and values.
    return [
        Refusal(code, seq, row_type, _shared(*names), path, problem, None, is_newest and is_new)
        for (path, problem, code, is_new), names in releases.items()
    ]


@cache
def _shared(*releases: str) -> tuple[str, ...]:
    return releases


def in_current_spelling(row: Loose) -> Loose:
    """A v0 row as every release reads it, where a build before the first release wrote it."""
    data = row.data
    if type(data) is not Loose:
        return row
    row_type = LEGACY_TYPES.get(row.type, row.type)
    if row.type == "steering/message":
        data = data.get("message") or Loose(content=data.content, source=data.source)
    if type(data) is Loose and "content" in data and "message" not in data:
        data = _with_message(row_type, data)
    if data is row.data and row_type == row.type:
        return row
    return Loose(row, type=row_type, data=data)


def _with_message(row_type: str, data: Loose) -> Loose:
    def rest(*used: str, **message: object) -> Loose:
        kept = {key: value for key, value in data.items() if key not in ("content", *used)}
        return Loose(kept, message=Loose(id=_LEGACY_ID, **message))

    if row_type == "user/message" and not data.keys() & {"id", "role"}:
        return Loose(data, id=_LEGACY_ID, role="user")
    if row_type == "assistant/message" and type(data.provenance) is Loose:
        source = Loose(data.provenance, kind="model")
        return rest("provenance", role="assistant", content=data.content, source=source)
    if row_type == "tool/result" and data.keys() >= {"callId", "isError"}:
        result = {"toolCallId": data.call_id, "content": data.content, "isError": data.is_error}
        content = [Loose(result, type="tool-result")]
        source = Loose(kind="tool", callId=data.call_id)
        return rest("callId", "isError", role="user", content=content, source=source)
    return data
