"""Does the meter's replay account for what a cold turn costs above a warm one?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median as middle

from dshlab.log.turns import Turn
from dshlab.stats.bootstrap import Estimate, median, median_ratio
from dshlab.stats.growth import Growth, fit_growth
from dshlab.stats.verdict import MIN_BLOCKS, ShareVerdict, judge_blocks
from dshlab.studies.replay.records import Origin, ReplayRow, ReplayTiming, SeenTurn, TimedLog

_MIN_GROWTH_SIZES = 6
_MAX_BLOCKS = 100  # More are pooled, since a bootstrap takes 300 kB for each.


@dataclass(frozen=True)
class ReplayShare:
    """The replay set against the cold turns of one origin and format."""

    origin: Origin
    format: int
    cold_turns: int
    sessions: int
    censored: int
    replay_ms: float | None  # The median over those turns, each at its own size.
    judged: ShareVerdict


class ReplayAnalysis:
    def __init__(self, rows: Sequence[ReplayRow]) -> None:
        self._block_ms: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._turns: dict[tuple[Origin, int], list[Turn]] = defaultdict(list)
        for row in rows:
            if isinstance(row, ReplayTiming):
                self._block_ms[row.name, row.operation].append(middle(row.values_ms))
            elif isinstance(row, SeenTurn):
                self._turns[row.origin, row.turn.format].append(row.turn)
        timed = [row for row in rows if isinstance(row, TimedLog) and self.block_ms(row, "cold")]
        self.logs = sorted(timed, key=lambda log: log.events)
        self.ladder = [log for log in self.logs if log.role == "ladder"]

    def block_ms(self, log: TimedLog, operation: str) -> list[float]:
        """One value for each process."""
        return self._block_ms.get((log.name, operation), [])

    def median_ms(self, log: TimedLog, operation: str) -> float | None:
        return middle(values) if (values := self.block_ms(log, operation)) else None

    def turns(self) -> dict[tuple[Origin, int], list[Turn]]:
        return dict(self._turns)

    def growth(self, operation: str) -> Growth | None:
        times_ms = [self.block_ms(log, operation) for log in self.ladder]
        blocks = min(map(len, times_ms), default=0)
        if len(times_ms) < _MIN_GROWTH_SIZES or blocks < MIN_BLOCKS:
            return None
        return fit_growth([log.events for log in self.ladder], [t[:blocks] for t in times_ms])

    def control_ratio(self) -> Estimate | None:
        """One rung timed twice in each block: a ratio away from 1 marks a noisy run."""
        twins = [
            (self._walk_ms(control), self._walk_ms(rung))
            for control in self.logs
            for rung in self.ladder
            if control.role == "control" and control.sha256 == rung.sha256
        ]
        blocks = min(map(len, twins[0])) if twins else 0
        return median_ratio(*(t[:blocks] for t in twins[0])) if blocks >= MIN_BLOCKS else None

    def published_stall(self) -> tuple[Turn, list[float], ShareVerdict] | None:
        """The one published cold turn that finished uncompacted, against the replay at its size."""
        turns = [t for t in self._turns.get(("published", 0), []) if not t.compactions_before]
        cold = [t for t in turns if t.state == "cold" and t.prestep_ms is not None]
        warm_ms = _warm_ms(turns)
        if not cold or warm_ms is None or not (replay_ms := self._replay_ms(cold[0])):
            return None
        excess_ms = [(cold[0].prestep_ms or 0) - warm_ms] * len(replay_ms)
        return cold[0], replay_ms, judge_blocks(replay_ms, excess_ms)

    def comparisons(self) -> list[ReplayShare]:
        return [
            self._compare(origin, version, turns)
            for (origin, version), turns in self._turns.items()
            if origin != "published"
        ]

    def replay_line(self, turns: Sequence[Turn]) -> list[tuple[int, float]]:
        """Size and replay time: of the generated logs, or else scaled from the turns' own log."""
        if ladder := [log for log in self.ladder if log.format == turns[0].format]:
            return [(log.events, middle(self._walk_ms(log))) for log in ladder]
        ends = (choose(turns, key=lambda turn: turn.seq) for choose in (min, max))
        return [(turn.seq, middle(ms)) for turn in ends if (ms := self._replay_ms(turn))]

    def _compare(self, origin: Origin, version: int, turns: list[Turn]) -> ReplayShare:
        by_session: dict[str, list[Turn]] = defaultdict(list)
        for turn in turns:
            if not turn.compacting:  # Such a window times the compaction too.
                by_session[turn.parent_session or turn.session_id].append(turn)
        pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)  # Replay and excess.
        censored = 0
        for session, own in by_session.items():
            warm_ms = _warm_ms(own)
            for turn in own:
                waited_ms = turn.lower_bound_ms if turn.outcome == "stalled" else turn.prestep_ms
                if turn.state != "cold" or waited_ms is None or warm_ms is None:
                    continue
                if replay_ms := self._replay_ms(turn):
                    pairs[session].append((middle(replay_ms), waited_ms - warm_ms))
                    censored += turn.prestep_ms is None
        each_turn = [pair for session in pairs.values() for pair in session]
        # Sessions are the blocks. With too few, each reload is still a trial of its own.
        blocks = list(pairs.values()) if len(pairs) >= MIN_BLOCKS else [[p] for p in each_turn]
        if len(blocks) > _MAX_BLOCKS:
            blocks = [list(chain(*blocks[first::_MAX_BLOCKS])) for first in range(_MAX_BLOCKS)]
        replays_ms = [middle(replay for replay, _ in block) for block in blocks]
        excesses_ms = [middle(excess for _, excess in block) for block in blocks]
        judged = judge_blocks(replays_ms, excesses_ms)
        if censored and judged.verdict == "supported":  # A bound on the wait overstates the share.
            judged = replace(
                judged, verdict="inconclusive", reason="some cold turns never returned"
            )
        typical_ms = median(replays_ms).value if blocks else None
        return ReplayShare(
            origin, version, len(each_turn), len(pairs), censored, typical_ms, judged
        )

    def _replay_ms(self, turn: Turn) -> list[float]:
        """The replay at a turn's size: from its own log, or else the nearest of its format."""
        logs = [
            log
            for log in self.logs
            if log.format == turn.format and log.events and log.role != "control"
        ]
        if not logs:
            return []
        log = min(logs, key=lambda x: (x.session_id != turn.session_id, abs(x.events - turn.seq)))
        return [time_ms * turn.seq / log.events for time_ms in self._walk_ms(log)]

    def _walk_ms(self, log: TimedLog) -> list[float]:
        """The event-by-event walk where it was timed: it is the slower, so the fairer suspect."""
        return self.block_ms(log, "cold-expanded") or self.block_ms(log, "cold")


def _warm_ms(turns: Sequence[Turn]) -> float | None:
    warm = [t.prestep_ms for t in turns if t.state == "warm" and t.prestep_ms is not None]
    return middle(warm) if warm else None
