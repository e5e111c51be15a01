"""Turns as a Chrome trace-event file. A session is a process, and each of its rows a thread."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import msgspec

from dshlab.log.steps import Step
from dshlab.log.turns import Turn
from dshlab.report.time_use import grouped
from dshlab.studies.time_use.records import TracedSession
from dshlab.text import printable

_STEP_PHASES = ("retry", "first_token", "streaming", "approval", "tools", "compaction", "between")
_STEP_ARGS = ("model", "input_tokens", "cache_read_tokens", "output_tokens", "is_cut")


class _Slice(NamedTuple):
    name: str
    start_ms: float
    end_ms: float
    args: dict[str, Any] | None = None
    inside: Sequence["_Slice"] = ()


def trace_events(sessions: Sequence[TracedSession]) -> str:
    """Each event is encoded as it is made, since a long session has a million of them."""
    events = b",".join(map(msgspec.json.encode, _events(sessions)))
    return f'{{"displayTimeUnit":"ms","traceEvents":[{events.decode()}]}}'


def _events(sessions: Sequence[TracedSession]) -> Iterator[dict[str, Any]]:
    starts_ms = [turn.start_time_ms for session in sessions for turn in session.turns]
    zero_ms = min((ms for ms in starts_ms if ms is not None), default=0)
    tids = count(len(sessions) + 1)  # Unlike any pid.
    for pid, session in enumerate(sessions, 1):
        yield _name("process_name", session.turns[0].session_id, pid, 0)
        steps = grouped(session.steps, lambda step: step.turn)
        turns = [_turn(turn, steps.get(turn.turn, [])) for turn in session.turns]
        tools = [
            _Slice(t.name, t.start_time_ms, t.start_time_ms + (t.ms or 0), {"ended": t.ended})
            for t in session.tools
        ]
        rows = [("turns", row) for row in _rows(filter(None, turns))]
        rows += [(f"tools {at}", row) for at, row in enumerate(_rows(tools), 1)]
        for (label, row), tid in zip(rows, tids, strict=False):
            yield _name("thread_name", label, pid, tid)
            place = {"pid": pid, "tid": tid}
            yield from (event | place for event in _complete(row, zero_ms, 0))


def _name(kind: str, name: str, pid: int, tid: int) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": printable(name)}}


def _turn(turn: Turn, steps: Sequence[Step]) -> _Slice | None:
    if turn.start_time_ms is None:
        return None
    start_ms, end_ms = turn.start_time_ms, turn.start_time_ms + (turn.total_ms or 0)
    own = [step for step in steps if start_ms <= step.start_time_ms <= end_ms]
    edges_ms = [*(step.start_time_ms for step in own), end_ms]
    inside = [_Slice("prestep", start_ms, edges_ms[0]), *map(_step, own, edges_ms[1:])]
    args = {"state": turn.state, "is_cut": turn.is_cut, "phases_ms": turn.phases_ms}
    return _Slice(f"turn {turn.turn}", start_ms, end_ms, args, inside)


def _step(step: Step, end_ms: float) -> _Slice:
    """A step knows how long its phases took, not when each began, so they are laid end to end."""
    inside, at_ms = [], step.start_time_ms
    for phase in _STEP_PHASES:
        if ms := getattr(step, f"{phase}_ms"):
            inside.append(_Slice(phase, at_ms, at_ms + ms))
            at_ms += ms
    args = {name: getattr(step, name) for name in _STEP_ARGS}
    return _Slice(f"step {step.step}", step.start_time_ms, end_ms, args, inside)


def _rows(slices: Iterable[_Slice]) -> list[list[_Slice]]:
    """The format lets slices of one thread nest, but not overlap. Each takes the first free row."""
    rows: list[list[_Slice]] = []
    for each in sorted(slices, key=lambda each: each.start_ms):
        if free := next((row for row in rows if row[-1].end_ms <= each.start_ms), None):
            free.append(each)
        else:
            rows.append([each])
    return rows


def _complete(
    slices: Iterable[_Slice], zero_ms: float, from_us: float, until_us: float = float("inf")
) -> Iterator[dict[str, Any]]:
    """Each slice is kept inside its parent and after its sibling, even if the clock stepped."""
    for each in slices:
        start_us = min(max(round(1000 * (each.start_ms - zero_ms)), from_us), until_us)
        from_us = min(max(round(1000 * (each.end_ms - zero_ms)), start_us), until_us)
        event = {"ph": "X", "name": printable(each.name), "ts": start_us, "dur": from_us - start_us}
        yield event | {"args": each.args or {}}
        yield from _complete(each.inside, zero_ms, start_us, from_us)
