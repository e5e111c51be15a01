"""Where the time of many turns went: by part, tool, model and session."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import TypeVar

import msgspec

from dshlab.log.steps import Step, ToolRun
from dshlab.log.turns import Turn
from dshlab.stats.trend import rise_p_value

T = TypeVar("T")
KeyT = TypeVar("KeyT", bound=Hashable)

# A wait for approval is the user's own time, so it is in no part.
PARTS = {
    "dsh": ("prestep", "between_steps"),
    "model": ("first_token", "streaming", "retry"),
    "tools": ("tools",),
    "compaction": ("compaction",),
}
# Load comes in spells and only adds time, so the trend is tested on the shortest gap of each
# stretch. A cost at every step lifts that too.
STRETCHES = 12
FEWEST_GAPS = 2 * STRETCHES
FALSE_ALARM_RATE = 0.001
NOTICEABLE_RISE_MS = 50


class ToolTime(msgspec.Struct, frozen=True):
    name: str
    calls: int
    unfinished: int
    total_ms: float
    median_ms: float | None  # Of the calls that ended.
    longest_ms: float | None


class ModelTime(msgspec.Struct, frozen=True):
    provider: str | None
    model: str | None
    steps: int
    first_token_ms: float | None  # The median.
    tokens_per_s: float | None
    cache_misses: int
    cache_chances: int  # The steps that could have read the prompt of the step before.


class GapTrend(msgspec.Struct, frozen=True):
    """The median time between steps in a session's first and last quarter."""

    session_id: str
    early_ms: float
    late_ms: float
    p_value: float
    grows: bool


class TimeUse(msgspec.Struct, frozen=True):
    turns: int
    cut_turns: int  # Killed or still open. With any, the times are lower bounds.
    stalled_turns: int  # Given up before their first step. A log seldom shows after how long.
    wait_ms: float  # The sum of `parts_ms`.
    parts_ms: dict[str, float]
    phases_ms: dict[str, float]
    approval_ms: float
    tools: list[ToolTime]  # The slowest first.
    models: list[ModelTime]  # The most used first.
    sessions: dict[str, dict[str, float]]  # The parts of each, the longest wait first.
    trends: list[GapTrend]  # Of the sessions that have enough steps.


def summarise(turns: Sequence[Turn], steps: Sequence[Step], tools: Sequence[ToolRun]) -> TimeUse:
    parts_ms = parts_of(turns)
    phases = [phase for part in PARTS.values() for phase in part]
    by_tool = [_tool_time(*each) for each in grouped(tools, lambda run: run.name).items()]
    by_model = grouped((s for s in steps if s.model), lambda step: (step.provider, step.model))
    sessions = {id_: parts_of(own) for id_, own in grouped(turns, lambda t: t.session_id).items()}
    return TimeUse(
        turns=len(turns),
        cut_turns=sum(turn.is_cut for turn in turns),
        stalled_turns=sum(turn.outcome == "stalled" for turn in turns),
        wait_ms=sum(parts_ms.values()),
        parts_ms=parts_ms,
        phases_ms={phase: _total_ms(turns, [phase]) for phase in phases},
        approval_ms=_total_ms(turns, ["approval"]),
        tools=sorted(by_tool, key=lambda tool: -tool.total_ms),
        models=sorted(map(_model_time, by_model.values()), key=lambda model: -model.steps),
        sessions=dict(sorted(sessions.items(), key=lambda each: -sum(each[1].values()))),
        trends=_trends(steps),
    )


def parts_of(turns: Sequence[Turn]) -> dict[str, float]:
    return {part: _total_ms(turns, phases) for part, phases in PARTS.items()}


def grouped(rows: Iterable[T], key: Callable[[T], KeyT]) -> dict[KeyT, list[T]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _total_ms(turns: Sequence[Turn], phases: Sequence[str]) -> float:
    return sum(turn.phases_ms.get(phase, 0) for turn in turns for phase in phases)


def _tool_time(name: str, runs: Sequence[ToolRun]) -> ToolTime:
    times_ms = [run.ms for run in runs if run.ms is not None]
    ended_ms = [run.ms or 0 for run in runs if run.ended]
    usual_ms = median(ended_ms) if ended_ms else None
    unfinished = len(runs) - len(ended_ms)
    return ToolTime(
        name, len(runs), unfinished, sum(times_ms), usual_ms, max(times_ms, default=None)
    )


def _model_time(steps: Sequence[Step]) -> ModelTime:
    whole = [step for step in steps if not step.is_cut]
    waits_ms = [step.first_token_ms for step in whole if step.first_token_ms is not None]
    streams = [
        (s.output_tokens, s.streaming_ms) for s in whole if s.output_tokens and s.streaming_ms
    ]
    misses = _cache_misses(steps)
    tokens, streaming_ms = sum(n for n, _ in streams), sum(ms for _, ms in streams)
    return ModelTime(
        provider=steps[0].provider,
        model=steps[0].model,
        steps=len(steps),
        first_token_ms=median(waits_ms) if waits_ms else None,
        tokens_per_s=1000 * tokens / streaming_ms if streams else None,
        cache_misses=sum(misses),
        cache_chances=len(misses),
    )


def _cache_misses(steps: Sequence[Step]) -> list[bool]:
    """For each step of one model, whether it found under half of the last prompt in the cache."""
    if not any(step.cache_read_tokens for step in steps):  # The provider may not report its cache.
        return []
    return [
        (step.cache_read_tokens or 0) < min(_prompt_tokens(last), _prompt_tokens(step)) / 2
        for last, step in pairwise(steps)
        if last.session_id == step.session_id and not step.after_compaction
        if last.input_tokens is not None and step.input_tokens is not None
    ]


def _prompt_tokens(step: Step) -> int:
    return (step.input_tokens or 0) + (step.cache_read_tokens or 0)


def _trends(steps: Sequence[Step]) -> list[GapTrend]:
    gaps_ms = defaultdict(list)
    for step, following in pairwise(steps):
        # After a turn's last step, no pre-step listener runs.
        same_turn = (step.session_id, step.turn) == (following.session_id, following.turn)
        if same_turn and step.between_ms is not None:
            gaps_ms[step.session_id].append(step.between_ms)
    trends = [_trend(id_, gaps) for id_, gaps in gaps_ms.items() if len(gaps) >= FEWEST_GAPS]
    return sorted(trends, key=lambda trend: trend.early_ms - trend.late_ms)


def _trend(session_id: str, gaps_ms: Sequence[float]) -> GapTrend:
    edges = [len(gaps_ms) * at // STRETCHES for at in range(STRETCHES + 1)]
    p_value = rise_p_value([min(gaps_ms[start:end]) for start, end in pairwise(edges)])
    quarter = len(gaps_ms) // 4
    early_ms, late_ms = median(gaps_ms[:quarter]), median(gaps_ms[-quarter:])
    grows = p_value < FALSE_ALARM_RATE and late_ms - early_ms >= NOTICEABLE_RISE_MS
    return GapTrend(session_id, early_ms, late_ms, p_value, grows)
