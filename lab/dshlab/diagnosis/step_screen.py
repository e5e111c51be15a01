"""Picks the few steps that are worth tracing, since tracing all would double a scan."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from dshlab.log import events
from dshlab.log.decoding import JSON_ERRORS, BadRowError, decode_line
from dshlab.log.phases import trace_step
from dshlab.log.steps import Phase, Step, ToolRun

LONG_STEP_MS = 120_000
_KEPT_BOUNDS = 40  # Rows that are freed late cost time.
_KEPT_ANSWERS = 5
_BOUNDS = frozenset({"step/start", "turn/start", "turn/end", "session/end-seed"})
_ENCODER = msgspec.json.Encoder()
_SEQ = attrgetter("seq")


def as_event(row: Any) -> events.Row | None:
    """A checked row as the ordinary reader gives it; None if that cannot read it."""
    try:
        return decode_line(_ENCODER.encode(row))[0]
    except BadRowError:
        return None


def ending_of(row: Any) -> object:
    """The kind of a `turn/end`'s reason. None for any other row."""
    reason = getattr(row.data, "reason", None) if row.type == "turn/end" else None
    return getattr(reason, "kind", None)


class Traced(NamedTuple):
    step: Step
    tools: list[ToolRun]
    cut_phase: Phase | None
    cancelled_at_ms: int | None


class StepScreen:
    """Traces each step that was long or killed, and keeps the rows of the latest steps."""

    def __init__(self) -> None:
        self.unusual: list[Traced] = []
        self.answers: list[Any] = []  # The last reply of the latest turns that ran to their end.
        self._rows: list[Any] = []
        self._bounds: list[Any] = []  # A step lasts until the next of these.
        self._headers: list[Any] = []

    def feed(self, rows: list[Any], between_steps: list[Any]) -> None:
        """`between_steps` is a part of `rows` that holds every bound and request header."""
        self._rows += rows
        new = [row for row in between_steps if row.type in _BOUNDS]
        self._headers += [row for row in between_steps if row.type == "request/header"]
        finished = []
        for start, end in pairwise(self._bounds[-1:] + new):
            if start.type == "step/start":
                if _is_unusual(start, end):
                    self.unusual += self._trace(self._span(start, end))
                if end.type == "turn/end" and ending_of(end) in ("completed", "max-tokens"):
                    finished.append((start, end))
        for start, end in finished[-_KEPT_ANSWERS:]:
            backwards = reversed(self._span(start, end))
            self.answers += islice((row for row in backwards if row.type == "assistant/message"), 1)
        del self.answers[:-_KEPT_ANSWERS]
        self._bounds = (self._bounds + new)[-_KEPT_BOUNDS:]
        oldest = self._bounds[0].seq if self._bounds else float("inf")
        del self._rows[: bisect_left(self._rows, oldest, key=_SEQ)]
        del self._headers[: max(0, bisect_left(self._headers, oldest, key=_SEQ) - 1)]

    def open_step(self) -> list[Traced]:
        """The step in which the log ends, if any."""
        is_open = self._bounds and self._bounds[-1].type == "step/start"
        return self._trace(self._span(self._bounds[-1], None)) if is_open else []

    def latest_calls(self) -> Iterator[tuple[Step, ToolRun]]:
        """The newest first. A step is traced only when its calls are asked for."""
        for rows in self._latest_steps():
            if any(row.type == "tool/call" for row in rows):
                for step, tools, *_ in self._trace(rows):
                    yield from ((step, run) for run in reversed(tools))

    def steps_since(self, seq: int) -> int | None:
        """None if that was before the steps that are kept."""
        if not self._bounds or seq < self._bounds[0].seq:
            return None
        return sum(row.type == "step/start" and row.seq > seq for row in self._bounds)

    def _latest_steps(self) -> Iterator[list[Any]]:
        for end, start in pairwise([None, *reversed(self._bounds)]):
            if start is not None and start.type == "step/start":
                yield self._span(start, end)

    def _span(self, start: Any, end: Any) -> list[Any]:
        stop = bisect_right(self._rows, end.seq, key=_SEQ) if end is not None else None
        return self._rows[bisect_left(self._rows, start.seq, key=_SEQ) : stop]

    def _trace(self, rows: list[Any]) -> list[Traced]:
        header = self._headers[: bisect_left(self._headers, rows[0].seq, key=_SEQ)][-1:]
        read = list(filter(None, map(_as_timed_event, header + rows)))
        cancelled_at_ms = read[-1].time if read and ending_of(read[-1]) == "aborted" else None
        traced = trace_step(read, rows[0].seq)
        return [Traced(*traced, cancelled_at_ms)] if traced else []


def _as_timed_event(row: Any) -> events.Row | None:
    """The checker lets go of a result's content, without which the reader would refuse it."""
    if row.type == "tool/result":
        with suppress(LookupError, TypeError, *JSON_ERRORS):
            row = msgspec.json.decode(_ENCODER.encode(row))
            row["data"]["message"]["content"] = []
    return as_event(row)


def _is_unusual(start: Any, end: Any) -> bool:
    if end.type != "step/start" and ending_of(end) in (None, "interrupted"):
        return True
    try:
        return bool(end.time - start.time >= LONG_STEP_MS)
    except TypeError:  # A bad time is a finding of its own.
        return False
