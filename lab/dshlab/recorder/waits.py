"""Cuts the journal of one process into its waits, and the background time after each."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace as amend

from dshlab.recorder.attribution import attributed
from dshlab.recorder.journal import Recording, Window, without
from dshlab.recorder.ledger import Ledger
from dshlab.recorder.trace import Wait
from dshlab.recorder.windows import timeline_of


class _Span(NamedTuple):
    number: int
    begin_ms: float
    end_ms: float
    next_ms: float  # When the next wait begins, or the process ends.


def instrumented(journal: Recording, waits: Sequence[Wait]) -> Iterator[Wait]:
    """The waits, as seen from outside, with all that the journal adds. It numbers them from 0."""
    begins_ms = [ms for n in range(len(waits)) if (ms := journal.at_ms(f"{n} begin")) is not None]
    if len(begins_ms) < len(waits):  # It died or stuck before the last began: in the earlier one.
        *waits, before, last = waits
        waits = [*waits, amend(before, outcome=last.outcome, error_code=last.error_code)]
    spans = [
        _Span(number, begin_ms, _end_ms(journal, number, waits[number], next_ms), next_ms)
        for number, (begin_ms, next_ms) in enumerate(pairwise([*begins_ms, journal.last_ms]))
    ]
    background = []
    for span in spans if waits[-1].returned else spans[:-1]:
        # What runs while the lab lingers belongs to the wait that started it.
        notes = (n for n in journal.notes["origin"] if span.end_ms <= n["at_ms"] <= span.next_ms)
        origins = [(note["wait"], note["at_ms"]) for note in notes]
        cuts = [(span.number, span.end_ms), *origins, (span.number, span.next_ms)]
        background += [(number, start, end) for (number, start), (_, end) in pairwise(cuts)]
    # The lab collects garbage between waits, which would be charged to whatever ran last.
    collections = [(note["from_ms"], note["at_ms"]) for note in journal.notes["retained"]]
    plugins, most_slowdown = journal.sources.plugins(), None
    for span, wait in zip(spans, waits, strict=True):
        own = ((start, end) for number, start, end in background if number == span.number)
        wait = _with_timelines(journal, span, list(without(own, collections)), wait)
        slowdown = _slowdown(journal, span.number, wait)
        # Slow disks look like a busy machine too. The boot, which is mostly CPU, sets a limit.
        most_slowdown = most_slowdown or 2 * slowdown
        loading_ms = journal.loading_ms(span.begin_ms, span.end_ms)
        yield attributed(amend(wait, slowdown=min(slowdown, most_slowdown)), plugins, loading_ms)


def _end_ms(journal: Recording, number: int, wait: Wait, next_ms: float) -> float:
    """A turn's wait ends when the model has its request, which only the lab can see."""
    if not wait.returned:
        return next_ms
    end_ms = journal.at_ms(f"{number} end") or next_ms
    if wait.kind != "long" and (step_ms := journal.at_ms(f"{number} step/start")):
        return float(min(max(journal.marks[f"{number} begin"]["at_ms"] + wait.ms, step_ms), end_ms))
    return end_ms


def _with_timelines(journal: Recording, span: _Span, background: list[Window], wait: Wait) -> Wait:
    number, begin_ms, end_ms, next_ms = span
    prestep = None
    if wait.returned and (start_ms := journal.at_ms(f"{number} turn/start")):
        prestep = (start_ms, journal.at_ms(f"{number} step/start") or end_ms)
    throws = [site for at_ms, site in journal.throws if begin_ms <= at_ms <= next_ms]
    timeline = timeline_of(
        journal, begin_ms, end_ms, prestep=prestep, thrower=throws[-1] if throws else None
    )
    retained = (round(n["mib"], 1) for n in journal.notes["retained"] if n["wait"] == number)
    is_cut_in_prestep = not wait.returned and wait.lower_bound_ms is not None
    return amend(
        wait,
        ms=timeline.length_ms,
        lower_bound_ms=timeline.length_ms if is_cut_in_prestep else wait.lower_bound_ms,
        timeline=timeline,
        background=[timeline_of(journal, *window) for window in background],
        peak_mib=_peak_mib(journal, number, [(begin_ms, end_ms), *background]),
        retained_mib=next(retained, None),
        reaches=tuple(journal.reaches(begin_ms, next_ms)),
    )


def _peak_mib(journal: Recording, number: int, windows: list[Window]) -> float | None:
    """The system's own record is exact, but tells of a wait only if that wait raised it."""
    levels = [mib for window in windows for _, mib in journal.rss_mib(*window)]
    begin, end = journal.marks[f"{number} begin"], journal.marks.get(f"{number} end")
    if end and end["peak_mib"] > begin["peak_mib"] > 0:
        levels.append(round(end["peak_mib"]))
    return max(levels, default=None)


def _slowdown(journal: Recording, number: int, wait: Wait) -> float:
    begin, end = journal.marks[f"{number} begin"], journal.marks.get(f"{number} end")
    if end is None:
        return 1
    # The CPU clock is read when a turn ends, which is later than its wait does.
    timeline = wait.timeline if wait.returned and not wait.is_turn else None
    timeline = timeline or timeline_of(journal, begin["at_ms"], end["at_ms"])
    running_ms = sum(piece.ms for piece in Ledger(timeline, ()).slices() if piece.busy)
    return round(float(max(1, running_ms / max(end["cpu_ms"] - begin["cpu_ms"], 1))), 2)
