"""What a calibration says about one budget: a fitted size, a bracket, or a refusal."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dshlab.stats.censored_fit import Flags, Floats, Ints, Sample

# Logs count whole milliseconds, so 0 ms means "under one".
_SHORTEST_MS = 0.5


@dataclass(frozen=True, slots=True)
class Durations:
    """Cold preSteps against size. `ms` is a lower bound where unfinished, and NaN if unknown."""

    size: Floats
    ms: Floats
    finished: Flags
    unit: Ints

    def __len__(self) -> int:
        return len(self.size)

    @property
    def known(self) -> Flags:
        return ~np.isnan(self.ms)

    def within(self, budget_ms: float) -> Flags:
        return self.finished & (self.ms <= budget_ms)

    def over(self, budget_ms: float) -> Flags:
        """An unfinished turn proves nothing until its bound reaches the budget."""
        return np.where(self.finished, self.ms > budget_ms, self.ms >= budget_ms)

    def select(self, rows: Flags | Ints) -> "Durations":
        return Durations(self.size[rows], self.ms[rows], self.finished[rows], self.unit[rows])

    def sample(self, *predictors: Floats) -> Sample:
        """Prepare known durations for a fit on the given columns."""
        columns = np.reshape(predictors, (len(predictors), len(self))).T
        return Sample(columns, np.log(np.maximum(self.ms, _SHORTEST_MS)), self.finished, self.unit)


@dataclass(frozen=True, slots=True)
class Bracket:
    """The sizes seen on each side of a budget. It has no confidence level."""

    largest_within: int | None
    smallest_over: int | None
    within_count: int
    over_count: int

    @property
    def overlaps(self) -> bool:
        if self.largest_within is None or self.smallest_over is None:
            return False
        return self.largest_within >= self.smallest_over

    def describe(self) -> str:
        sentences = [
            "None was seen within budget."
            if self.largest_within is None
            else f"The largest size within budget is {self.largest_within:,} seq "
            f"({self.within_count:,} within).",
            "None was seen over it."
            if self.smallest_over is None
            else f"The smallest over it is {self.smallest_over:,} seq ({self.over_count:,} over).",
        ]
        if self.overlaps:
            sentences.append("The two overlap: between them, turns fell on both sides.")
        return " ".join(sentences)


@dataclass(frozen=True, slots=True)
class Threshold:
    """The size at which cold turns reach a budget.

    Calibrated: `seq` is the crossing and `low` to `high` the range in which it lies; a guard
    should use `low`. Bracket: there is no `seq`, and `low` and `high` are the bracket's ends in
    ascending order, either of which may be open. Refused: all three are None.
    """

    status: Literal["calibrated", "bracket", "refused"]
    seq: int | None
    low: int | None
    high: int | None
    reason: str
    budget_ms: float
    seen: Bracket


def bracket(durations: Durations, budget_ms: float) -> Bracket:
    within = durations.size[durations.within(budget_ms)]
    over = durations.size[durations.over(budget_ms)]
    return Bracket(
        largest_within=int(within.max()) if len(within) else None,
        smallest_over=int(over.min()) if len(over) else None,
        within_count=len(within),
        over_count=len(over),
    )


def bracket_or_refuse(seen: Bracket, budget_ms: float, cause: str, advice: str) -> Threshold:
    """Give what the raw turns show, where `cause` rules out a fitted threshold."""
    low, high = seen.largest_within, seen.smallest_over
    if low is None and high is None:
        return Threshold("refused", None, None, None, f"{cause} {advice}", budget_ms, seen)
    if seen.overlaps:
        low, high = high, low
    reason = f"{cause} {seen.describe()} {advice}".strip()
    return Threshold("bracket", None, low, high, reason, budget_ms, seen)


def log_size(size: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(size, 1)))
