"""What each release demands of a log, as data. Read from the releases, and tested against them.

`loading` and `migrating` give the shape of each event's data, and this module that of its envelope
and of the header. `order` lists the rules between events. A release goes by the format that it
writes: `reader` is that format, and `version` is the log's.
"""

import ntpath
from functools import cache
from typing import Any, Literal

from dshlab.diagnosis.rules import loading, migrating
from dshlab.diagnosis.shapes import (
    ANYTHING,
    COUNT,
    INTEGER,
    NAME,
    TRUE,
    ByTag,
    Check,
    Coded,
    Either,
    ListOf,
    Never,
    Optional,
    Record,
    Shape,
    Unchecked,
    exactly,
    having,
)
from dshlab.log.formats import FORMATS

RELEASES = {"0.1.2rc1": 0, "0.1.5rc1": 3, "0.2.1rc2": 4}
NEWEST_RELEASE = max(RELEASES, key=RELEASES.__getitem__)
RUN_MEMBERS = {"text-chunks": "texts", "reasoning-chunks": "texts", "tool-call-chunks": "args"}
SURFACE_TYPES = frozenset(
    {"user/message", "assistant/message", "tool/result", "system/message", "developer/message"}
)
# What every release writes, though it may open a log without it.
_BLOCKS = {
    **dict.fromkeys(("text", "reasoning"), having(text=str)),
    "tool-call": having(name=str, arguments=str),
}
_RESULT = having(content=ListOf(ByTag("type", _BLOCKS, having(type=str))))
_MESSAGE = having(
    content=ListOf(ByTag("type", _BLOCKS | {"tool-result": _RESULT}, having(type=str)))
)
EXPECTED = {
    **dict.fromkeys(SURFACE_TYPES, having(data=having(message=Optional(_MESSAGE)))),
    "user/message": having(data=_MESSAGE),
    "turn/end": having(data=having(reason=having(kind=NAME))),
}


def readers_of(version: int) -> dict[str, int]:
    """The releases that can read a format: those that write it, or migrate it."""
    return {release: reader for release, reader in RELEASES.items() if reader >= version}


def _is_absolute(cwd: str | None) -> bool:
    """On either kind of system, since a log may be scanned far from where it was written."""
    return cwd is None or cwd.startswith("/") or ntpath.isabs(cwd)


@cache
def header_shape(version: int, reader: int) -> Shape:
    fields = {
        **dict.fromkeys(("type", "version", "id"), ANYTHING),
        **dict.fromkeys(("createdAt", "delegationDepth"), COUNT),
        **dict.fromkeys(("cwd", "parentSession", "agentPreset"), Optional(str)),
        **dict.fromkeys(("sandboxMode", "approvalPolicy"), Never),
        "origin": Optional(Literal["subagent"]),
        **({"seedLength": Optional(COUNT)} if version < 2 else {"isSeeded": bool}),
    }
    absolute = Check("cwd", lambda header: _is_absolute(header.cwd))
    return Coded("bad-header", Record((absolute,), fields, exact=reader > 0))


@cache
def row_shape(row_type: str | None, version: int, reader: int) -> Record:
    """What one release demands of one row, its `type` aside. None is for an unknown type."""
    if row_type in RUN_MEMBERS:
        return exactly(seq0=COUNT, time0=INTEGER, data=_run_data(row_type, reader))
    rules = migrating if version < 3 and reader > version else loading
    data = rules.data_shapes(version, reader).get(row_type or "", ANYTHING)
    surface: dict[str, Shape] = {}
    if row_type in SURFACE_TYPES:
        # The migration from v1 writes a replacement anew from its two ends.
        surface = _surface_fields(row_type, version, is_exact=version >= 2 or reader == 0)
    elif reader > 0 and row_type in (None, "assistant/chunk"):  # These it never looks at.
        surface = dict.fromkeys(("surfaceOp", "sourceEventSeqs"), Optional(ANYTHING))
    time = Coded("unreadable", INTEGER)
    return exactly(seq=COUNT, time=time, data=data, ignorable=Optional(TRUE), **surface)


def strictest_row_shape(row_type: str | None, version: int) -> Record:
    """A row with this shape suits every release, as the newest asks most of an event's data."""
    shape = row_shape(row_type, version, RELEASES[NEWEST_RELEASE])
    if row_type in RUN_MEMBERS:
        return shape
    if row_type in SURFACE_TYPES:
        return exactly(**shape.fields | _surface_fields(row_type, version, is_exact=True))
    return exactly(**{key: shape.fields[key] for key in ("seq", "time", "data", "ignorable")})


def _surface_fields(row_type: str, version: int, *, is_exact: bool) -> dict[str, Shape]:
    """The seqs in `sourceEventSeqs` are for the rules of order to judge."""
    ends = dict.fromkeys(FORMATS[version].replace_keys, COUNT)
    replace = exactly(op=Literal["replace"], **ends) if is_exact else having(**ends)
    fields = {"surfaceOp": Either(replace, Literal["append"])}
    if row_type != "assistant/message":
        return {**fields, "sourceEventSeqs": Optional(Unchecked(list[int | list[int]]))}
    return {**fields, "sourceEventSeqs": Optional(ANYTHING)} if version < 2 else fields


def _run_data(row_type: str, reader: int) -> Record:
    number = COUNT if reader else float
    call = {}
    if row_type == "tool-call-chunks":
        text = NAME if reader else str
        call = {"id": Coded("empty-call-id", text), "name": Optional(text)}
    members = RUN_MEMBERS[row_type]
    return exactly(
        migrating.gaps_fit(members),
        **dict.fromkeys(("turn", "step", "index"), number),
        **{members: list[str]},
        dt=list[int],
        **call,
    )


def starts_dropped_tail(refusal: Any, version: int, last_turn_end_seq: int) -> bool:
    """Whether the fault is met while rows are first decoded, with no finished turn after it."""
    if refusal.seq < last_turn_end_seq:
        return False
    if refusal.problem == "malformed-citation":
        return True
    if version < 2:
        return refusal.event_type in RUN_MEMBERS and bool(refusal.path)
    field = refusal.path[0] if refusal.path else None
    if field == "surfaceOp" or (field == "sourceEventSeqs" and refusal.problem == "unexpected"):
        return version == 3 and refusal.seq > last_turn_end_seq
    if field == "data":
        return len(refusal.path) == 1 and refusal.problem == "missing"
    return field is not None or refusal.problem == "bad-citation"
