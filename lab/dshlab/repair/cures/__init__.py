"""Each module here turns one kind of fault into an edit for the rewriter."""

from collections.abc import Callable
from dataclasses import dataclass

from dshlab.log.rewriter import BlockEdit, Event, decode_row, header_line
from dshlab.log.text import LogText
from dshlab.repair.outcome import Change


@dataclass(frozen=True, slots=True)
class Cure:
    """One pass over a log. Its edit raises EventError where there is no single right result."""

    edit: BlockEdit
    changes: list[Change]  # Complete once the edit has run.
    header: Event | None = None
    first_seq: int = 0  # The edit need not see the rows before this one.
    old_seq: Callable[[int], int] | None = None  # From new seqs to old, if it renumbers.
    # False if no fault can be left, so that a mere copy need not be scanned again.
    needs_check: bool = True


def header_with(log: LogText, **changed: object) -> Event:
    return (decode_row(header_line(log)) or {}) | changed


def blank_event(event: Event) -> None:
    """Keep an event's place, as a change to the inbox that adds and removes nothing.

    That is valid anywhere in every format, and no seq has to move.
    """
    place = {"seq": event["seq"], "time": event["time"]}
    event.clear()
    nothing = {"target": "next-step", "start": 0, "inserted": []}
    event.update(type="agent/inbox/spliced", **place, data=nothing)


def plugin_source(name: str, version: int) -> Event:
    """The source of a message that a plugin added."""
    return {"kind": f"plugin:{name}"} if version >= 4 else {"kind": "plugin", "plugin": name}
