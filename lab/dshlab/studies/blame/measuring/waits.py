"""Cuts the journal of one process into its four waits, and the background time after each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from msgspec.structs import replace as amend

from dshlab.harness import Loaded, TurnResult
from dshlab.studies.blame.analysis.ledger import Ledger
from dshlab.studies.blame.measuring.journal import Journal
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


def observations(journal: Journal, outside: Outside) -> Iterator[Observation]:
    """A process that dies or sticks between two waits does so in the earlier one."""
    begins = {s: at_ms for s in STATES if (at_ms := journal.at_ms(f"{s} begin")) is not None}
    nexts = dict(zip(begins, [*list(begins.values())[1:], journal.last_ms], strict=True))
    ends = {state: _end_ms(journal, state, outside.turns) or nexts[state] for state in begins}
    *_, last = begins
    background: dict[State, list[tuple[float, float]]] = {state: [] for state in begins}
    for state in begins:
        if state != last:
            background[state].append((ends[state], nexts[state]))
    if outside.ending is None:
        origins = [(note["at_ms"], note["wait"]) for note in journal.notes["origin"]]
        cuts = [(ends[last], last), *origins, (journal.last_ms, last)]
        for (start_ms, state), (end_ms, _) in pairwise(cuts):
            background[state].append((start_ms, end_ms))
    plugins = journal.sources.plugins()
    for state, begin_ms in begins.items():
        is_cut = state == last and outside.ending is not None
        is_stuck = is_cut and outside.ending != "error"
        end_ms = journal.last_ms if is_stuck else ends[state]
        turn, loaded = outside.turns.get(state), outside.loaded
        prestep = None
        if turn and (start_ms := journal.at_ms(f"{state} turn/start")) and not is_stuck:
            prestep = (start_ms, journal.at_ms(f"{state} step/start") or end_ms)
        throws = [site for at_ms, site in journal.throws if begin_ms <= at_ms <= nexts[state]]
        thrower = throws[-1] if throws else None
        seen = Observation(
            state=state,
            stage=_STAGES.get(state, "turn"),
            outcome=(outside.ending if is_cut else turn and turn.outcome) or "completed",
            error_code=(outside.error_code if is_cut else None) or (turn and turn.error_code),
            seq=loaded and loaded.seq,
            surface_nodes=loaded and loaded.surface_nodes,
            load_ms=loaded and loaded.load_ms,
            plugins=plugins,
            trace=trace_of(journal, begin_ms, end_ms, prestep=prestep, thrower=thrower),
            background=[trace_of(journal, *w) for w in background[state] if w[0] < w[1]],
            peak_mib=_peak_mib(journal, state, [(begin_ms, end_ms), *background[state]]),
            retained_mib=next(
                (round(n["mib"], 1) for n in journal.notes["retained"] if n["wait"] == state), None
            ),
            reaches=tuple(journal.reaches(begin_ms, nexts[state])),
            lower_bound_ms=end_ms - begin_ms if is_stuck else None,
        )
        if turn:
            seen = amend(
                seen,
                seq=turn.seq,
                surface_nodes=turn.surface_nodes,
                prestep_ms=turn.prestep_ms,
                lower_bound_ms=seen.lower_bound_ms
                if turn.prestep_ms is None and is_stuck
                else turn.lower_bound_ms,
                compaction_ms=turn.compaction_ms,
                total_ms=turn.total_ms,
            )
        yield amend(seen, slowdown=_slowdown(journal, seen))


def _end_ms(journal: Journal, state: State, turns: Mapping[State, TurnResult]) -> float | None:
    """A turn's wait ends when the model has its request, which only the lab can see."""
    end_ms = journal.at_ms(f"{state} end")
    if state in turns and (request_ms := turns[state].request_ms) is not None:
        at_ms = journal.marks[f"{state} begin"]["at_ms"] + request_ms
        at_ms = max(at_ms, journal.at_ms(f"{state} step/start") or 0)
        return float(min(at_ms, end_ms or at_ms))
    return end_ms


def _peak_mib(journal: Journal, state: State, windows: list[tuple[float, float]]) -> float | None:
    """The system's own record is exact, but tells of a wait only if that wait raised it."""
    levels = [mib for window in windows for _, mib in journal.rss_mib(*window)]
    begin, end = journal.marks[f"{state} begin"], journal.marks.get(f"{state} end")
    if end and end["peak_mib"] > begin["peak_mib"] > 0:
        levels.append(round(end["peak_mib"]))
    return max(levels, default=None)


def _slowdown(journal: Journal, seen: Observation) -> float:
    begin, end = journal.marks[f"{seen.state} begin"], journal.marks.get(f"{seen.state} end")
    if end is None:
        return 1
    ledger = Ledger(trace_of(journal, begin["at_ms"], end["at_ms"]), seen.plugins)
    running_ms = sum(piece.ms for piece in ledger.slices() if piece.busy)
    return round(float(max(1, running_ms / max(end["cpu_ms"] - begin["cpu_ms"], 1))), 2)
