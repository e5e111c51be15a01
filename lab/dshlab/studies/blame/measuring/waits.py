"""Cuts the journal of one process into its four waits, and the background time after each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec.structs import replace as amend

from dshlab.harness import Loaded, TurnResult
from dshlab.studies.blame.analysis.ledger import Ledger
from dshlab.studies.blame.measuring.journal import Recording
from dshlab.studies.blame.measuring.traces import trace_of
from dshlab.studies.blame.records import STATES, Observation, State

_STAGES: dict[State, Literal["start", "load", "turn"]] = {"boot": "start", "open": "load"}


@dataclass
class Outside:
    """What the lab saw of a process from outside."""

    turns: dict[State, TurnResult]
    loaded: Loaded | None = None
    ending: str | None = None  # If it was cut short: error, crashed or timeout.
    error_code: str | None = None
    begun_s: dict[State, float] = field(default_factory=dict)  # By `time.perf_counter`.


class _Span(NamedTuple):
    state: State
    begin_ms: float
    end_ms: float
    next_ms: float  # When the next wait begins, or the process ends.


def observations(journal: Recording, outside: Outside) -> Iterator[Observation]:
    """A process that dies or sticks between two waits does so in the earlier one."""
    begins = {s: at_ms for s in STATES if (at_ms := journal.at_ms(f"{s} begin")) is not None}
    nexts_ms = [*list(begins.values())[1:], journal.last_ms]
    *earlier, last = spans = [
        _Span(state, begin_ms, _end_ms(journal, state, outside.turns) or next_ms, next_ms)
        for (state, begin_ms), next_ms in zip(begins.items(), nexts_ms, strict=True)
    ]
    background = [(span.state, span.end_ms, span.next_ms) for span in earlier]
    if outside.ending is None:  # What runs at the end belongs to the wait that started it.
        origins = [(note["wait"], note["at_ms"]) for note in journal.notes["origin"]]
        cuts = [(last.state, last.end_ms), *origins, (last.state, last.next_ms)]
        background += [(state, start, end) for (state, start), (_, end) in pairwise(cuts)]
    for span in spans:
        windows = [
            window
            for state, start, end in background
            if state == span.state
            for window in _around_collections(journal, start, end)
        ]
        seen = _observation(journal, span, windows, outside, is_cut=span is last)
        yield amend(seen, slowdown=_slowdown(journal, seen))


def _around_collections(
    journal: Recording, start_ms: float, end_ms: float
) -> list[tuple[float, float]]:
    """The lab collects garbage between waits, which would be charged to whatever ran last."""
    forced = (note for note in journal.notes["retained"] if start_ms <= note["from_ms"] < end_ms)
    edges = [start_ms, *(note[edge] for note in forced for edge in ("from_ms", "at_ms")), end_ms]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def _observation(
    journal: Recording,
    span: _Span,
    background: list[tuple[float, float]],
    outside: Outside,
    *,
    is_cut: bool,
) -> Observation:
    state, begin_ms, end_ms, next_ms = span
    ending, turn = outside.ending if is_cut else None, outside.turns.get(state)
    prestep = None
    if is_stuck := ending in ("timeout", "crashed"):
        end_ms = next_ms
    elif start_ms := journal.at_ms(f"{state} turn/start"):
        prestep = (start_ms, journal.at_ms(f"{state} step/start") or end_ms)
    throws = [site for at_ms, site in journal.throws if begin_ms <= at_ms <= next_ms]
    retained = (
        round(note["mib"], 1) for note in journal.notes["retained"] if note["wait"] == state
    )
    seen = Observation(
        state=state,
        stage=_STAGES.get(state, "turn"),
        outcome=ending or (turn.outcome if turn else "completed"),
        lower_bound_ms=end_ms - begin_ms if is_stuck else None,
        error_code=outside.error_code if ending or (turn and turn.error_message) else None,
        plugins=journal.sources.plugins(),
        trace=trace_of(
            journal, begin_ms, end_ms, prestep=prestep, thrower=throws[-1] if throws else None
        ),
        background=[trace_of(journal, *window) for window in background],
        peak_mib=_peak_mib(journal, state, [(begin_ms, end_ms), *background]),
        retained_mib=next(retained, None),
        reaches=tuple(journal.reaches(begin_ms, next_ms)),
        loading_ms=journal.loading_ms(begin_ms, end_ms),
    )
    if loaded := outside.loaded:
        seen = amend(
            seen, seq=loaded.seq, surface_nodes=loaded.surface_nodes, load_ms=loaded.load_ms
        )
    if turn is None:
        return seen
    return amend(
        seen,
        seq=turn.seq,
        surface_nodes=turn.surface_nodes,
        prestep_ms=turn.prestep_ms,
        lower_bound_ms=turn.lower_bound_ms and (seen.lower_bound_ms or turn.lower_bound_ms),
        compaction_ms=turn.compaction_ms,
        total_ms=turn.total_ms,
        error_code=seen.error_code or turn.error_code,
    )


def _end_ms(journal: Recording, state: State, turns: Mapping[State, TurnResult]) -> float | None:
    """A turn's wait ends when the model has its request, which only the lab can see."""
    end_ms = journal.at_ms(f"{state} end")
    if state in turns and (request_ms := turns[state].request_ms) is not None:
        at_ms = journal.marks[f"{state} begin"]["at_ms"] + request_ms
        at_ms = max(at_ms, journal.at_ms(f"{state} step/start") or 0)
        return float(min(at_ms, end_ms or at_ms))
    return end_ms


def _peak_mib(journal: Recording, state: State, windows: list[tuple[float, float]]) -> float | None:
    """The system's own record is exact, but tells of a wait only if that wait raised it."""
    levels = [mib for window in windows for _, mib in journal.rss_mib(*window)]
    begin, end = journal.marks[f"{state} begin"], journal.marks.get(f"{state} end")
    if end and end["peak_mib"] > begin["peak_mib"] > 0:
        levels.append(round(end["peak_mib"]))
    return max(levels, default=None)


def _slowdown(journal: Recording, seen: Observation) -> float:
    begin, end = journal.marks[f"{seen.state} begin"], journal.marks.get(f"{seen.state} end")
    if end is None:
        return 1
    # The CPU clock is read when a turn ends, which is later than its wait does.
    trace = seen.trace if seen.stage != "turn" and seen.returned else None
    ledger = Ledger(trace or trace_of(journal, begin["at_ms"], end["at_ms"]), seen.plugins)
    running_ms = sum(piece.ms for piece in ledger.slices() if piece.busy)
    return round(float(max(1, running_ms / max(end["cpu_ms"] - begin["cpu_ms"], 1))), 2)
