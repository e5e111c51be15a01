"""What the harness's operations return, and how it is read off the probe's marks."""

import math
from dataclasses import dataclass
from typing import Any

from dshlab.diagnosis.findings import safe_error_code
from dshlab.display import Tabular
from dshlab.harness.errors import ExitCause, HarnessExited, HarnessTimeout
from dshlab.meter import Measurement

Mark = dict[str, Any]


class Copied(dict[str, int]):
    """How many files each part of the copy has: profile, data, sessions and workspace."""

    # Stored data that was too large or could not be read, by its path within the DSH home.
    data_left_out: tuple[str, ...] = ()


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
    request_ms: float | None = None  # From the prompt until the model receives the turn's request.
    request_lower_bound_ms: float | None = None  # If none came: how long it was waited for.
    exit_cause: ExitCause | None = None  # Of a crashed turn.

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


class TimedMeasurement(Measurement, frozen=True):
    elapsed_ms: float
    raw: dict[str, Any]  # As `tokenMeter.measure` returned it.

    def __repr__(self) -> str:
        return super().__repr__().partition(", raw=")[0] + ")"


def cut_short(marks: list[Mark], error: HarnessTimeout | HarnessExited) -> list[Mark]:
    """End the marks of an operation that never finished.

    A mark arrives after it was made, so the time since then is never overstated.
    """
    last = marks[-1]
    at_ms = last["at_ms"] + (error.noticed_s - last["received_s"]) * 1000
    reason: Mark = {"kind": "timeout"}
    if isinstance(error, HarnessExited):
        reason = {"kind": "crashed", "error": {"message": str(error)}, "cause": error.cause}
    end = {**last, "type": "end", "at_ms": at_ms, "reason": reason}
    return [*marks, {**end, "received_s": error.noticed_s}]


def turn_result(marks: list[Mark], asked_s: float, requests_s: list[float]) -> TurnResult:
    """Describe the first turn among the marks. `requests_s`: when the model was asked to reply."""
    start = _first(marks, "turn/start") or marks[0]
    end = _first(marks, "turn/end") or marks[-1]
    turn = marks[marks.index(start) : marks.index(end) + 1]
    step = _first(turn, "step/start")
    window_ms = (step or end)["at_ms"] - start["at_ms"]
    reason = end.get("reason", {"kind": "not-started"})
    error = reason.get("error", {})
    # A request from before the step is a plugin's own. The first mark came after `asked_s`, so
    # this is never later than the step really was.
    step_s = asked_s + (step["at_ms"] - marks[0]["at_ms"]) / 1000 if step else math.inf
    request_s = next((at_s for at_s in requests_s if at_s >= step_s), None)
    waited_ms = ((request_s or end["received_s"]) - asked_s) * 1000
    return TurnResult(
        outcome=reason["kind"],
        seq=start["seq"],
        surface_nodes=start["surface_nodes"],
        prestep_ms=window_ms if step else None,
        lower_bound_ms=None if step else window_ms,
        compaction_ms=_compaction_ms(turn[: turn.index(step or end) + 1]),
        total_ms=end["at_ms"] - start["at_ms"],
        steps=sum(mark["type"] == "step/start" for mark in turn),
        error_code=safe_error_code(error.get("code")),
        error_message=error.get("message"),
        request_ms=waited_ms if request_s else None,
        request_lower_bound_ms=None if request_s else waited_ms,
        exit_cause=reason["cause"] if reason["kind"] == "crashed" else None,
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
        baseline_tokens=raw["baseline"]["tokens"],
        surface_delta_tokens=raw["surfaceDeltaTokens"],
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
