"""A threshold from recorded cold turns, given only when every check on the data passes."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.censored_fit import (
    CensoredFit,
    Flags,
    best_log_likelihood,
    fit_censored,
)
from dshlab.stats.crossing import find_crossing, no_slope, outside_range
from dshlab.studies.calibration.analysis.threshold import (
    Bracket,
    Durations,
    Threshold,
    bracket,
    bracket_or_refuse,
    log_size,
)
from dshlab.text import count, duration

MIN_SESSIONS = 10
MIN_TURNS = 40
MIN_FINISHED = 20
# The shortest time that the author of the stall report waited before giving up.
ASSUMED_WAIT_MS = 20_000.0
_ADVICE = "To measure it instead, run `dshlab calibrate --measure SESSION`."


class HistoryModel:
    """The fit of one group of turns on seq, which any number of budgets can share."""

    def __init__(self, turns: Durations) -> None:
        self.turns = turns
        self.known = turns.select(turns.known)
        self.sessions = len(np.unique(self.known.unit))

    @cached_property
    def fit(self) -> CensoredFit | None:
        """The fit in which turns of unknown duration carry no information."""
        return _fit_on_size(self.known) if self.shortage is None else None

    @cached_property
    def fit_assuming_wait(self) -> CensoredFit | None:
        """The fit in which they lasted at least `ASSUMED_WAIT_MS`."""
        if len(self.known) == len(self.turns) or self.fit is None:
            return self.fit
        ms = np.where(self.turns.known, self.turns.ms, ASSUMED_WAIT_MS)
        return _fit_on_size(replace(self.turns, ms=ms))

    @cached_property
    def shortage(self) -> str | None:
        """Why there is too little to fit, if so."""
        finished = int(self.known.finished.sum())
        if (
            self.sessions >= MIN_SESSIONS
            and len(self.turns) >= MIN_TURNS
            and finished >= MIN_FINISHED
        ):
            return None
        return (
            f"Too few cold turns to fit: {len(self.turns):,} ({finished:,} finished) from "
            f"{count(self.sessions, 'session')}, where a fit needs "
            f"{MIN_TURNS} ({MIN_FINISHED} finished) from {MIN_SESSIONS}."
        )

    def threshold(self, budget_ms: float, quantile: float) -> Threshold:
        seen = bracket(self.known, budget_ms)
        result = self._objection(seen) or self._invert(budget_ms, quantile)
        if isinstance(result, str):
            return bracket_or_refuse(seen, budget_ms, result, _ADVICE)
        crossing, note = result
        reason = f"Fitted on {len(self.turns):,} cold turns from {self.sessions:,} sessions.{note}"
        low, high = math.floor(crossing.low), math.ceil(crossing.high)
        return Threshold("calibrated", round(crossing.value), low, high, reason, budget_ms, seen)

    def _objection(self, seen: Bracket) -> str | None:
        """What rules out a fit before one is tried."""
        if seen.within_count + seen.over_count == 0:
            return "No usable cold turn is known to be within the budget or over it."
        if self.shortage:
            return self.shortage
        if seen.within_count == 0 or seen.over_count == 0:
            return "All cold turns are on one side of the budget."
        if not seen.overlaps:
            return "Size alone separates the turns within budget from those over it."
        if self._separates(self.known.finished):
            return "Size alone separates the finished turns from those that never returned."
        return None

    def _invert(self, budget_ms: float, quantile: float) -> tuple[Estimate, str] | str:
        """Return the crossing and a note on it, or what rules it out."""
        if self.fit is None or self.fit_assuming_wait is None:
            return "The fit did not converge."
        crossings = []
        for fit in (self.fit, self.fit_assuming_wait):
            crossing = find_crossing(fit, budget_ms, quantile)
            if crossing is None:
                return no_slope(fit)
            crossings.append(crossing)
        plain, assumed = crossings
        union = Estimate(plain.value, min(plain.low, assumed.low), max(plain.high, assumed.high))
        if objection := outside_range(union, self.turns.size):
            return objection
        if self._better_step is not None:
            return f"A step near {self._better_step:,.0f} seq fits better than steady growth."
        unknown = len(self.turns) - len(self.known)
        if not unknown:
            return union, ""
        return union, (
            f" Of these, {unknown:,} have no known duration. Had each lasted at least "
            f"{duration(ASSUMED_WAIT_MS)}, the crossing would be {assumed.value:,.0f} seq; "
            "the interval covers both readings."
        )

    def _separates(self, group: Flags) -> bool:
        inside, outside = self.known.size[group], self.known.size[~group]
        if not len(inside) or not len(outside):
            return False
        return bool(inside.max() < outside.min() or outside.max() < inside.min())

    @cached_property
    def _better_step(self) -> float | None:
        """The decile of size at which a single jump beats the fitted line by most, if any does."""
        assert self.fit is not None
        size = self.known.size
        cuts = np.unique(np.quantile(size, np.arange(1, 10) / 10))
        scores = {
            float(cut): best_log_likelihood(self.known.sample((size > cut).astype(np.float64)))
            for cut in cuts[cuts < size.max()]
        }
        # With only two sizes the step is the line itself, and must not win by rounding.
        to_beat = self.fit.log_likelihood + 1e-6
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best is not None and scores[best] > to_beat else None


def _fit_on_size(turns: Durations) -> CensoredFit | None:
    return fit_censored(turns.sample(log_size(turns.size)))
