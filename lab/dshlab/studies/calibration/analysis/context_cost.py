"""What context and compaction cost in waiting on one model, and the threshold that waits least."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import scipy

from dshlab.stats.bootstrap import Estimate, Floats
from dshlab.stats.censored_fit import Flags
from dshlab.stats.robust_fit import fit_within, jackknife_error
from dshlab.studies.calibration.records import TimedStep
from dshlab.text import rounded

MIN_SESSIONS, MIN_STEPS = 4, 100
RETAINED_SHARE = 0.2  # What a compaction keeps, as with the stock settings.
SUMMARY_TOKENS = 3_000
FIELD_COMPACTION_MS = 46_000.0  # The one that finished in the field logs.
WORTHWHILE_SHARE = 0.05  # Of the time spent waiting for the model.
REACH = 1.25  # How far past the largest context a threshold may lie.
_LEAST_ROOM_TOKENS = 10_000  # Between compactions, however fast they are.
_LEAST_COMPACTION_SPREAD = 0.5  # Relative. A few compactions can agree by luck.
_MOST_FOLDS = 20
_LEVEL = 0.9875  # Wider than 0.975 because few sessions understate spread, as in `crossing`.

Status = Literal["too-few", "no-slope", "beyond-seen", "small-saving", "advised"]


class Costs(NamedTuple):
    """In a session that goes on, growing to the threshold and being compacted in turn."""

    token_ms: float  # Of each token of context at each step, with the usual cache misses.
    reread_ms: float  # More than that for a token that is not cached.
    growth_tokens: float  # In a step.
    summary_ms: float
    floor_tokens: float  # The prompt, the tools and a summary.

    def kept_tokens(self, threshold: float) -> float:
        return self.floor_tokens + RETAINED_SHARE * threshold

    def compaction_ms(self, threshold: float) -> float:
        return self.summary_ms + self.reread_ms * self.kept_tokens(threshold)

    def step_ms(self, threshold: float) -> tuple[float, float]:
        """What context adds to the mean step, and what compactions add."""
        kept = self.kept_tokens(threshold)
        compactions = self.growth_tokens / (threshold - kept)
        return self.token_ms * (threshold + kept) / 2, compactions * self.compaction_ms(threshold)

    def best_threshold(self) -> float:
        """Where the sum of `step_ms` is least."""
        if self.token_ms <= 0:
            return np.inf
        freed = 1 - RETAINED_SHARE
        fixed_ms = self.compaction_ms(self.floor_tokens / freed)
        squared = 2 * self.growth_tokens * fixed_ms * freed / self.token_ms / (1 + RETAINED_SHARE)
        return (max(float(np.sqrt(squared)), _LEAST_ROOM_TOKENS) + self.floor_tokens) / freed


@dataclass(frozen=True, slots=True)
class ContextCost:
    """What `status` could not reach is None."""

    model: str
    status: Status
    sessions: int
    steps: int
    largest_context_tokens: int
    compactions: int  # With none, the time of a summary is assumed.
    ms_per_100k_tokens: Estimate | None = None
    held_out_gain: float | None = None  # The share of error that the fit removes in new sessions.
    compaction_ms: float | None = None  # With its lost cache.
    threshold_tokens: int | None = None
    low_tokens: int | None = None
    high_tokens: int | None = None  # Also None if it lies beyond the contexts seen.
    saved_ms_a_step: Estimate | None = None
    saved_share: float | None = None
    extra_compactions: int | None = None


class ModelFit(NamedTuple):
    result: ContextCost
    costs: Costs | None = None
    points: tuple[Floats, Floats] | None = None  # Context, and the wait that it adds.


def fit_models(steps: Sequence[TimedStep]) -> list[ModelFit]:
    """`steps` holds each session's together and in order. The most used model comes first."""
    by_model: dict[str, list[tuple[TimedStep, TimedStep | None]]] = {}
    for step, last in zip(steps, [None, *steps], strict=False):
        follows = last and (last.session_id, last.model) == (step.session_id, step.model)
        by_model.setdefault(step.model, []).append((step, last if follows else None))
    return [_fit(_Steps(pairs)) for pairs in sorted(by_model.values(), key=len, reverse=True)]


class _Steps:
    """One model's steps as columns, from each step with the one just before it."""

    def __init__(self, pairs: Sequence[tuple[TimedStep, TimedStep | None]]) -> None:
        steps = [step for step, _ in pairs]
        self.model = steps[0].model
        self.session = np.unique([step.session_id for step in steps], return_inverse=True)[1]
        self.fold = self.session % _MOST_FOLDS
        self.tokens = np.array([(s.cached_tokens, s.uncached_tokens) for s in steps], dtype=float)
        self.context = self.tokens.sum(axis=1)
        self.first_token_ms = np.array([step.first_token_ms for step in steps])
        self.model_ms = self.first_token_ms + [step.streaming_ms for step in steps]
        self.summaries_ms = [s.compaction_ms for s in steps if s.compaction_ms is not None]
        self.opens = np.array([last is None for _, last in pairs])
        self.compacted = np.array([bool(last and last.compaction_ms) for _, last in pairs])
        self.grows = ~self.opens & ~self.compacted
        before = np.roll(self.context, 1)
        self.growth = (self.context - before) * self.grows
        self.reusable = np.minimum(before, self.context) * self.grows
        self.missed = np.maximum(self.reusable - self.tokens[:, 0], 0)

    def costs(self, rows: Flags) -> tuple[Costs, Floats, Floats]:
        """With the fit's slopes and residuals."""
        fit = fit_within(self.tokens[rows], self.first_token_ms[rows], self.session[rows])
        cached_ms, uncached_ms = fit.slopes.tolist()
        miss_share = float(self.missed[rows].sum() / max(1, self.reusable[rows].sum()))
        token_ms = cached_ms + miss_share * (uncached_ms - cached_ms)
        costs = Costs(
            token_ms=token_ms,
            reread_ms=max(0, uncached_ms - token_ms),
            growth_tokens=max(0, float(self.growth[rows].sum() / max(1, self.grows[rows].sum()))),
            summary_ms=float(np.mean(self.summaries_ms or FIELD_COMPACTION_MS)),
            floor_tokens=float(self.context.min()) + SUMMARY_TOKENS,
        )
        return costs, fit.slopes, fit.residuals

    def error_ms(self, rows: Flags, slopes: Floats) -> float:
        """How far these slopes miss the steps, once each session has its own level."""
        left, session = self.first_token_ms[rows] - self.tokens[rows] @ slopes, self.session[rows]
        parts = np.split(left, np.flatnonzero(np.diff(session)) + 1)
        return sum(float(np.abs(part - np.median(part)).sum()) for part in parts)

    def replay(self, rows: Flags, costs: Costs, threshold: float) -> tuple[float, int]:
        """The tokens that these steps would have been spared, and the extra compactions."""
        context, spared, compactions = 0.0, 0.0, -int(self.compacted[rows].sum())
        columns = (self.context[rows], self.growth[rows], self.opens[rows])
        for real, growth, opens in zip(*(column.tolist() for column in columns), strict=True):
            context = real if opens else max(context + growth, min(real, costs.floor_tokens))
            if context >= threshold:
                context, compactions = costs.kept_tokens(threshold), compactions + 1
            spared += real - context
        return spared, compactions


def _fit(steps: _Steps) -> ModelFit:
    total, largest, timed = len(steps.context), int(steps.context.max()), len(steps.summaries_ms)
    # A session says nothing about a slope unless its context changed.
    sessions = len(np.unique(steps.session[steps.growth != 0]))
    result = ContextCost(steps.model, "too-few", sessions, total, largest, timed)
    if sessions < MIN_SESSIONS or total < MIN_STEPS:
        return ModelFit(result)
    costs, _, residuals = steps.costs(np.full(total, True))
    folds = [steps.fold == fold for fold in np.unique(steps.fold)]
    others, slopes = zip(*(steps.costs(~fold)[:2] for fold in folds), strict=True)
    # A few long sessions among short ones count as few.
    effective = total**2 / sum(int(fold.sum()) ** 2 for fold in folds)
    k = float(scipy.special.stdtrit(max(min(sessions, effective), MIN_SESSIONS) - 1, _LEVEL))
    margin_ms = k * jackknife_error(costs.token_ms, np.array([each.token_ms for each in others]))
    flat_ms = sum(steps.error_ms(fold, np.zeros(2)) for fold in folds)
    gain = 1 - sum(map(steps.error_ms, folds, slopes)) / flat_ms if flat_ms else 0
    best = costs.best_threshold()
    result = replace(
        result,
        status="no-slope",
        ms_per_100k_tokens=_around(1e5 * costs.token_ms, 1e5 * margin_ms),
        held_out_gain=gain,
        compaction_ms=costs.compaction_ms(min(best, largest)),
    )
    if costs.token_ms > margin_ms and gain > 0:
        result = replace(result, status="beyond-seen")
        if best <= REACH * largest:
            result = _with_threshold(result, steps, costs, list(zip(folds, others, strict=True)), k)
    return ModelFit(result, costs, (steps.context, costs.token_ms * steps.context + residuals))


def _with_threshold(
    result: ContextCost, steps: _Steps, costs: Costs, folds: list[tuple[Flags, Costs]], k: float
) -> ContextCost:
    """`folds` holds each group of sessions, with the costs that the other groups give."""
    best, reach = costs.best_threshold(), REACH * result.largest_context_tokens
    spread = np.std(steps.summaries_ms or 0) / max(costs.summary_ms, 1)
    summary_error = max(spread, _LEAST_COMPACTION_SPREAD) / np.sqrt(max(1, result.compactions))
    slower = costs._replace(summary_ms=costs.summary_ms * (1 + summary_error))
    faster = costs._replace(summary_ms=costs.summary_ms / (1 + summary_error))

    def margin(whole: float, without_each: list[float], one_error_off: float) -> float:
        between_sessions = k * jackknife_error(whole, np.array(without_each))
        return float(np.hypot(between_sessions, 2 * (one_error_off - whole)))

    # The inverse square is nearly linear in the slope, and reaches 0 where the slope does.
    inverse = best**-2
    each_inverse = [each.best_threshold() ** -2 for _, each in folds]
    width = margin(inverse, each_inverse, faster.best_threshold() ** -2)

    replays = np.array(
        [(*steps.replay(rows, each, each.best_threshold()), rows.sum()) for rows, each in folds]
    )
    totals = replays.sum(axis=0)

    def saved_ms(at: Costs, sums: Floats) -> float:
        spared_tokens, compactions, step_count = map(float, sums)
        return (at.token_ms * spared_tokens - compactions * at.compaction_ms(best)) / step_count

    value = saved_ms(costs, totals)
    each_saved = [saved_ms(at, totals - own) for (_, at), own in zip(folds, replays, strict=True)]
    saved = _around(value, margin(value, each_saved, saved_ms(slower, totals)))
    share = value / float(steps.model_ms.mean())
    is_closed = inverse - width > reach**-2
    return replace(
        result,
        status="advised" if saved.low > 0 and share >= WORTHWHILE_SHARE else "small-saving",
        threshold_tokens=int(rounded(best, 3)),
        low_tokens=int(rounded((inverse + width) ** -0.5, 3)),
        high_tokens=int(rounded((inverse - width) ** -0.5, 3)) if is_closed else None,
        saved_ms_a_step=saved,
        saved_share=share,
        extra_compactions=int(totals[1]),
    )


def _around(value: float, margin: float) -> Estimate:
    return Estimate(value, value - margin, value + margin)
