"""The turns of one log format as columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from dshlab.log.turns import Turn
from dshlab.stats.censored_fit import Flags, Floats, Ints
from dshlab.studies.calibration.analysis.threshold import Durations


@dataclass(frozen=True, slots=True)
class History:
    """One entry a turn, each session's together and in order. NaN stands for unknown."""

    durations: Durations  # Its unit is the family: a session and its forks.
    session: Ints
    session_ids: list[str]  # Of each number in `session`.
    surface_nodes: Floats
    cold: Flags
    warm: Flags
    fork: Flags
    compacting: Flags  # Inside the turn's own window.
    compaction_ms: Floats  # The same.
    compacted_earlier: Flags
    start_ms: Floats
    end_ms: Floats

    def __len__(self) -> int:
        return len(self.session)

    @property
    def opens_session(self) -> Flags:
        return np.asarray(np.diff(self.session, prepend=-1) != 0)

    @property
    def timed_cold(self) -> Flags:
        """The cold turns whose wait holds no compaction."""
        return self.cold & ~self.compacting

    def cold_turns(self, *, compacted_earlier: bool) -> Durations:
        """Sizes in seq rest on those of sessions that were never yet compacted."""
        return self.durations.select(
            self.timed_cold & (self.compacted_earlier == compacted_earlier)
        )

    def slow_cold(self, budget_ms: float) -> Flags:
        """One that never returned and left no duration counts too."""
        return self.timed_cold & (self.durations.over(budget_ms) | ~self.durations.known)

    def session_to_examine(self, budget_ms: float) -> str | None:
        """That of the slowest cold turn over the budget, else of any such turn, or the largest."""
        net_ms = np.nan_to_num(self.durations.ms - self.compaction_ms)
        keys = self.durations.size, net_ms * (net_ms > budget_ms), self.slow_cold(budget_ms)
        return self.session_ids[self.session[np.lexsort(keys)[-1]]] if len(self) else None


def choose_format(turns: Sequence[Turn], wanted: int | None) -> tuple[int | None, dict[int, int]]:
    """Pick the one format to calibrate, and count the turns of each other.

    By default it is the newest with a cold turn, since that is what the harness now writes.
    """
    counts = Counter(turn.format for turn in turns)
    if wanted is None:
        with_cold = {turn.format for turn in turns if turn.state == "cold"}
        wanted = max(with_cold or counts, default=None)
    return wanted, {version: n for version, n in sorted(counts.items()) if version != wanted}


def is_of_the_web_app(turns: Sequence[Turn]) -> bool:
    """Or of the desktop app. Only their sessions have a preset."""
    return 2 * sum(turn.agent_preset is not None for turn in turns) > len(turns)


def distinct_turns(turns: Sequence[Turn]) -> list[Turn]:
    """Each session's turns in order. One given twice, as by a log and its CSV, counts once."""
    # An older copy may show as open a turn whose outcome a newer one knows.
    open_first = sorted(turns, key=lambda turn: turn.outcome != "open")
    distinct = {(turn.session_id, turn.seq, turn.turn): turn for turn in open_first}
    return [distinct[key] for key in sorted(distinct)]


def build_history(turns: Sequence[Turn]) -> History:
    """Arrange turns of one format."""
    ordered = distinct_turns(turns)

    def column(name: str) -> Floats:
        return np.array(list(map(attrgetter(name), ordered)), dtype=np.float64)

    def matches(name: str, value: str) -> Flags:
        return np.array([found == value for found in map(attrgetter(name), ordered)], dtype=bool)

    ids = [turn.session_id for turn in ordered]
    number_of = {session_id: number for number, session_id in enumerate(dict.fromkeys(ids))}
    session = np.array([number_of[session_id] for session_id in ids], dtype=np.int64)
    finished, bound_ms = matches("outcome", "stepped"), column("lower_bound_ms")
    # With no bound, a turn that ended did so at once; any other may have hung for any length.
    unbounded_ms = np.where(matches("outcome", "ended"), 0, np.nan)
    ms = np.where(finished, column("prestep_ms"), np.where(bound_ms > 0, bound_ms, unbounded_ms))
    seq, surface, compaction_ms = column("seq"), column("surface_nodes"), column("compaction_ms")
    compacting = (compaction_ms > 0) | (column("compacting") > 0)
    return History(
        durations=Durations(seq, ms, finished, _families(ordered, list(number_of))[session]),
        session=session,
        session_ids=list(number_of),
        surface_nodes=surface,
        cold=matches("state", "cold"),
        warm=matches("state", "warm"),
        fork=matches("state", "fork"),
        compacting=compacting,
        compaction_ms=compaction_ms,
        compacted_earlier=column("compactions_before") > 0,
        start_ms=column("start_time_ms"),
        end_ms=column("end_time_ms"),
    )


def _families(turns: Sequence[Turn], session_ids: list[str]) -> Ints:
    """Number each session's family. Forks of a parent that is absent are still siblings."""
    parent_of = {turn.session_id: turn.parent_session for turn in turns if turn.parent_session}
    root_of: dict[str, str] = {}
    for session_id in session_ids:
        line: dict[str, None] = {}
        while session_id not in root_of and session_id not in line:
            line[session_id] = None
            session_id = parent_of.get(session_id, session_id)
        root_of.update(dict.fromkeys(line, root_of.get(session_id, session_id)))
    number_of: dict[str, int] = {}
    numbers = [number_of.setdefault(root_of[each], len(number_of)) for each in session_ids]
    return np.array(numbers, dtype=np.int64)
