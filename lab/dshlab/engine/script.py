"""What one process is to do, as data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from dshlab.harness import Reply
from dshlab.harness.fixed import DEFAULT_TIMEOUT_S


class Call(NamedTuple):
    """An operation that a plugin offers. Its answer is kept under its name."""

    operation: str
    is_compaction: bool = False  # Time it as a wait of that kind.


class KeepLog(NamedTuple):
    """Copy the session's log as it is now."""

    path: Path


class LongTurn(NamedTuple):
    """Many steps, each with a streamed reply and a call that a harmless stand-in answers.

    The defaults are a longer turn of the field logs. With fewer steps, a cost at each would hide.
    """

    steps: int = 24
    events_a_reply: int = 200


# The boot comes before all steps. "reopen" opens the session again, in a new process.
ScriptStep = Literal["open", "turn", "compact", "reopen"] | LongTurn | Call | KeepLog


@dataclass(frozen=True, slots=True)
class Instruments:
    """They say whose time is whose. They need stock Node, and follow only openings and turns."""

    without: tuple[str, ...] = ()  # The keys of plugins to disable.
    linger: bool = True  # Wait for the work that plugins leave behind.
    skips_ahead: bool = True  # Meanwhile, fire their timers early.
    provider: str | None = None  # The session's own, which the mock replaces.


@dataclass(frozen=True, slots=True, kw_only=True)
class Script:
    steps: Sequence[ScriptStep] = ("open", "turn", "turn")
    warm_up: Sequence[ScriptStep] = ()  # Played first, by an earlier process on the same home.
    timeout_s: float = DEFAULT_TIMEOUT_S  # Of each wait. A boot and an opening get a little more.
    patience_s: float = 0  # The least timeout of the waits that are no turns.
    instruments: Instruments | None = None
    summary: Reply | None = None  # What the mock model answers to a compaction.
