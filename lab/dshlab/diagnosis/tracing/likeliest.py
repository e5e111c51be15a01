"""The sessions that a user who names none most likely means."""

import warnings
from pathlib import Path
from typing import NamedTuple

from dshlab.log.discovery import Paths, find_logs
from dshlab.log.errors import LabError, LabWarning, LogError, UnsupportedError
from dshlab.log.reader import LogReader
from dshlab.log.turns import LONG_WAIT_MS, Turn, TurnTracer
from dshlab.parallel import map_logs
from dshlab.text import count, duration

_RECENT_TURNS = 10  # A wait before these may have had a cause that is long gone.
_SLOW_FROM_MS = 2_000  # A healthy cold turn can take a second.
_HOW_TO_CHOOSE = "Name a session by its id or path. `dshlab scan --all` lists them."


class LikelySession(NamedTuple):
    log: Path
    session_id: str
    is_slow: bool  # Else it is offered only for its size.
    reason: str  # Completes "Session X was chosen because ...".


def likeliest_sessions(paths: Paths = None) -> list[LikelySession]:
    """Those with a long recent wait, the longest first, and then the rest, the largest first.

    Subagents and unreadable logs are left out. If none is left, the error says how to choose.
    """
    try:
        logs = find_logs(paths)
    except LabError as error:
        raise LabError(f"No session was named, and none was found. {error}") from None
    results = map_logs(_ranked, logs)
    ranked = sorted((each for each in results if isinstance(each, tuple)), reverse=True)
    if unread := [each for each in results if isinstance(each, UnsupportedError)]:
        left_out = f"{count(len(unread), 'session')} could not be read. {unread[0]}"
        if not ranked:
            raise LabError(f"No session was named, and {left_out}")
        warnings.warn(left_out, LabWarning, stacklevel=2)
    if not ranked:
        raise LabError(f"No session was named, and none has a turn to try. {_HOW_TO_CHOOSE}")
    return [session for *_, session in ranked]


def _ranked(log: Path) -> tuple[float, int, LikelySession] | UnsupportedError | None:
    try:
        reader = LogReader(log)
        if reader.header.origin == "subagent":
            return None
        tracer = TurnTracer(reader.header)
        reader.fold(tracer.feed)
    except UnsupportedError as error:
        return error
    except LogError:
        return None
    if not (turns := tracer.turns()):
        return None
    worst = max(turns[-_RECENT_TURNS:], key=_wait_ms)
    is_slow = _wait_ms(worst) >= _SLOW_FROM_MS
    if not is_slow:
        reason = f"it has {count(len(tracer.surface), 'message')}, though no recent turn was slow"
    elif worst.prestep_ms is None:
        reason = f"turn {worst.turn} never reached its first step"
    else:
        reason = f"turn {worst.turn} waited {duration(worst.prestep_ms)} for its first step"
    session = LikelySession(log, reader.header.id, is_slow, reason)
    # The surface, unlike seq, means the same in every format.
    return _wait_ms(worst) if is_slow else 0, len(tracer.surface), session


def _wait_ms(turn: Turn) -> float:
    """Without compaction, which is slow for a known reason. A turn with no end counts as long."""
    waited_ms = (turn.prestep_ms or turn.lower_bound_ms or 0) - turn.compaction_ms
    is_unfinished = turn.outcome in ("stalled", "open") and not turn.compacting
    return max(waited_ms, LONG_WAIT_MS) if is_unfinished else waited_ms
