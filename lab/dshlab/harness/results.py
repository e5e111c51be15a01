"""What the harness's operations return, and how it is read off the probe's marks."""

from dataclasses import dataclass, field
from typing import Any

from dshlab.display import Tabular
from dshlab.harness.errors import HarnessExited, HarnessTimeout

Mark = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Loaded(Tabular):
    session_id: str
    load_ms: float
    seq: int  # Events in memory, with the closers and the marker that loading appends.
    surface_nodes: int
    preset: str | None  # The agent preset mounted, in the web app only.


@dataclass(frozen=True, slots=True)
class TurnResult(Tabular):
    outcome: str  # The `turn/end` reason (completed, error, blocked...), timeout or crashed.
    seq: int  # Of `turn/start`.
    surface_nodes: int  # At `turn/start`.
    prestep_ms: float | None  # None if no step started; then see `lower_bound_ms`.
    lower_bound_ms: float | None  # How long a turn with no step is known to have lasted.
    compaction_ms: float  # Of the window, the part spent compacting.
    total_ms: float
    steps: int
    error_code: str | None = None
    error_message: str | None = None  # The harness's or a plugin's words: keep out of records.

    @property
    def timed_out(self) -> bool:
        return self.outcome == "timeout"


@dataclass(frozen=True, slots=True)
class CompactResult(Tabular):
    outcome: str  # compacted, nothing (to compact), error, timeout or crashed.
    total_ms: float  # A lower bound after a timeout.
    until_start_ms: float | None  # Until `compaction/start`; on a cold session, the meter's replay.
    seq: int  # Afterwards.
    surface_nodes: int  # Afterwards.
    message: str | None


@dataclass(frozen=True, slots=True)
class TimedMeasurement(Tabular):
    elapsed_ms: float
    log_revision: int
    total_tokens: int
    surface_tokens: int
    node_count: int
    baseline_kind: str
    raw: dict[str, Any] = field(repr=False)  # As `tokenMeter.measure` returned it.


def cut_short(marks: list[Mark], error: HarnessTimeout | HarnessExited) -> list[Mark]:
    """End the marks of an operation that never finished.

    A mark arrives after it was made, so the time since then is never overstated.
    """
    last = marks[-1]
    at_ms = last["at_ms"] + (error.noticed_s - last["received_s"]) * 1000
    reason: Mark = {"kind": "timeout"}
    if isinstance(error, HarnessExited):
        reason = {"kind": "crashed", "error": {"message": str(error)}}
    return [*marks, {**last, "type": "end", "at_ms": at_ms, "reason": reason}]


def turn_result(marks: list[Mark]) -> TurnResult:
    """Describe the first turn among the marks."""
    start = _first(marks, "turn/start") or marks[0]
    end = _first(marks, "turn/end") or marks[-1]
    turn = marks[marks.index(start) : marks.index(end) + 1]
    step = _first(turn, "step/start")
    window_ms = (step or end)["at_ms"] - start["at_ms"]
    reason = end.get("reason", {"kind": "not-started"})
    error = reason.get("error", {})
    return TurnResult(
        outcome=reason["kind"],
        seq=start["seq"],
        surface_nodes=start["surface_nodes"],
        prestep_ms=window_ms if step else None,
        lower_bound_ms=None if step else window_ms,
        compaction_ms=_compaction_ms(turn[: turn.index(step or end) + 1]),
        total_ms=end["at_ms"] - start["at_ms"],
        steps=sum(mark["type"] == "step/start" for mark in turn),
        error_code=error.get("code"),
        error_message=error.get("message"),
    )


def compact_result(marks: list[Mark], answer: dict[str, Any] | None) -> CompactResult:
    begin, start, end = marks[0], _first(marks, "compaction/start"), marks[-1]
    if answer is None:
        outcome = end["reason"]["kind"]
    else:
        outcome = "error" if answer["kind"] != "success" else "compacted" if start else "nothing"
    return CompactResult(
        outcome=outcome,
        total_ms=end["at_ms"] - begin["at_ms"],
        until_start_ms=start["at_ms"] - begin["at_ms"] if start else None,
        seq=end["seq"],
        surface_nodes=end["surface_nodes"],
        message=answer.get("text") if answer else None,
    )


def measurement(answer: dict[str, Any]) -> TimedMeasurement:
    raw = answer["measured"]
    return TimedMeasurement(
        elapsed_ms=answer["elapsed_ms"],
        log_revision=raw["logRevision"],
        total_tokens=raw["totalTokens"],
        surface_tokens=raw["surfaceTokens"],
        node_count=len(raw["nodes"]),
        baseline_kind=raw["baseline"]["kind"],
        raw=raw,
    )


def _first(marks: list[Mark], kind: str) -> Mark | None:
    return next((mark for mark in marks if mark["type"] == kind), None)


def _compaction_ms(window: list[Mark]) -> float:
    total_ms = 0.0
    for index, mark in enumerate(window):
        if mark["type"] == "compaction/start":
            end = _first(window[index:], "compaction/end") or window[-1]
            total_ms += end["at_ms"] - mark["at_ms"]
    return total_ms
