"""How compaction has gone in a user's logs, and whether the window or threshold is too high."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from dshlab.log.turns import FUTILE_IN_A_ROW, Turn, is_futile
from dshlab.text import count, duration

# Used when the user's logs hold no compaction to time. It is kind to compaction: the one that
# finished in the field logs took 46 s.
ASSUMED_COMPACTION_MS = 10_000.0
# An overflow below this share of the window is early. Logs do not record where DSH compacts.
EARLY_SHARE = 0.8
_FAILURES_THAT_ARE_NO_ACCIDENT = 3


@dataclass(frozen=True, slots=True)
class CompactionHistory:
    is_recorded: bool  # Tables from 0.1.0 have no columns for it.
    done: int
    failed: int
    unfinished: int
    longest_run_of_failures: int
    mean_ms: float | None
    tokens_removed: int
    overflows: int  # Turns in which the model refused the context as too long.
    early_overflows: int  # Those that came well below the configured window.
    # Of the smallest early overflow.
    overflow_tokens: int | None
    context_window: int | None
    # The smallest context in a run of failures, and the largest below it at which one succeeded.
    failing_from_tokens: int | None
    succeeded_at_tokens: int | None
    futile: int = 0  # The longest run of successes that freed almost nothing, if it is no accident.
    stuck_session_id: str | None = None  # Of the longest such run of failures, else of futile ones.

    @property
    def keeps_failing(self) -> bool:
        return self.longest_run_of_failures >= _FAILURES_THAT_ARE_NO_ACCIDENT

    def describe(self) -> str:
        """One sentence."""
        tried = self.done + self.failed + self.unfinished
        parts = [f"Compaction succeeded {self.done:,} of {count(tried, 'time')}"]
        if not tried:
            parts = [
                "No compaction was tried"
                if self.is_recorded
                else "These records do not say how compaction went"
            ]
        elif self.mean_ms is not None:
            parts[0] += f" and took {duration(self.mean_ms)} on average"
        if self.futile:
            parts.append(f"{self.futile:,} in a row freed almost nothing")
        if self.longest_run_of_failures > 1:
            parts.append(f"it failed up to {self.longest_run_of_failures:,} times in a row")
        if self.overflows:
            parts.append(f"the context overflowed in {count(self.overflows, 'turn')}")
        return "; ".join(parts) + "."


def summarise_compactions(turns: Sequence[Turn]) -> CompactionHistory:
    """`turns` holds each session's together and in order. Tokens mean the same in every format."""
    compacting = [turn for turn in turns if turn.compaction_outcomes]
    outcomes = [word for turn in compacting for word in turn.compaction_outcomes.split()]
    failures = _runs_of_failures(compacting)
    lasting = [run for run in failures if len(run) >= _FAILURES_THAT_ARE_NO_ACCIDENT]
    failing_from = min(filter(None, (run[0].context_tokens for run in lasting)), default=None)
    futile = _longest_futile_run(compacting)
    stuck = max(lasting, key=len, default=futile)
    succeeded_at = [
        turn.context_tokens
        for turn in compacting
        if turn.compaction_outcomes.startswith("done")
        and 0 < (turn.context_tokens or 0) < (failing_from or 0)
    ]
    overflows = [turn for turn in turns if turn.overflow_tokens is not None]
    early = [
        turn
        for turn in overflows
        if (turn.overflow_tokens or 0) < EARLY_SHARE * (turn.context_window or 0)
    ]
    smallest = min(early, key=lambda turn: turn.overflow_tokens or 0, default=None)
    return CompactionHistory(
        is_recorded=not turns or any(turn.context_tokens is not None for turn in turns),
        done=outcomes.count("done"),
        failed=outcomes.count("failed"),
        unfinished=outcomes.count("unfinished"),
        longest_run_of_failures=max(map(len, failures), default=0),
        mean_ms=_mean_ms(turns),
        tokens_removed=sum(turn.tokens_removed for turn in compacting),
        overflows=len(overflows),
        early_overflows=len(early),
        overflow_tokens=smallest.overflow_tokens if smallest else None,
        context_window=smallest.context_window if smallest else None,
        failing_from_tokens=failing_from,
        succeeded_at_tokens=max(filter(None, succeeded_at), default=None),
        futile=len(futile),
        stuck_session_id=stuck[0].session_id if stuck else None,
    )


def _runs_of_failures(turns: Sequence[Turn]) -> list[list[Turn]]:
    """For each run of failures in one session, the turn of each failure."""
    runs = []
    for _, of_session in groupby(turns, attrgetter("session_id")):
        tries = [(word, turn) for turn in of_session for word in turn.compaction_outcomes.split()]
        for failed, run in groupby(tries, lambda each: each[0] != "done"):
            if failed:
                runs.append([turn for _, turn in run])
    return runs


def _longest_futile_run(turns: Sequence[Turn]) -> list[Turn]:
    """The turn of each compaction in it."""

    def kind(turn: Turn) -> tuple[str, bool]:
        each_removed = turn.tokens_removed / turn.compaction_outcomes.count("done")
        return turn.session_id, is_futile(each_removed, turn.context_tokens)

    done = (turn for turn in turns for _ in range(turn.compaction_outcomes.count("done")))
    runs = [list(run) for (_, futile), run in groupby(done, kind) if futile]
    return max((run for run in runs if len(run) >= FUTILE_IN_A_ROW), key=len, default=[])


def _mean_ms(turns: Sequence[Turn]) -> float | None:
    """Over those that ended. An older table knows only the compactions inside a preStep."""
    ended = sum(word != "unfinished" for turn in turns for word in turn.compaction_outcomes.split())
    if ended:
        return sum(turn.compaction_total_ms for turn in turns) / ended
    timed = [turn.compaction_ms for turn in turns if turn.compaction_ms > 0]
    return sum(timed) / len(timed) if timed else None
