"""A time that may have been cut short."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from dshlab.recorder.trace import Wait
from dshlab.text import duration, rounded


class Length(NamedTuple):
    ms: float
    censored: bool = False  # If so, `ms` is a lower bound.

    @classmethod
    def of(cls, wait: Wait) -> "Length":
        """With what plugins add after it."""
        return cls(wait.cost_ms, censored=not wait.returned)

    @classmethod
    def of_turn(cls, prestep_ms: float | None, lower_bound_ms: float | None) -> "Length":
        return cls(lower_bound_ms or 0, censored=True) if prestep_ms is None else cls(prestep_ms)

    def text(self, digits: int = 3) -> str:
        amount = duration(rounded(self.ms, digits))
        return f"at least {amount}" if self.censored else amount


def shared_blocks(*series: Mapping[int, object]) -> list[int]:
    """The blocks in which every one of the series has a value."""
    return sorted(set(series[0]).intersection(*series))


def median_length(waits: Iterable[Length]) -> Length | None:
    """The median. It is a lower bound if a bound lies at or below it."""
    ordered = sorted(waits)
    if not ordered:
        return None
    lower_half = ordered[: len(ordered) // 2 + 1]
    return Length(median(wait.ms for wait in ordered), any(wait.censored for wait in lower_half))


def length_of_repeats(waits: Sequence[Wait]) -> Length | None:
    """The median, or None if one failed. One that timed out stands for all: a median hides it."""
    if stopped := next((wait for wait in waits if not wait.works), None):
        return Length.of(stopped) if stopped.is_stuck else None
    return median_length(map(Length.of, waits))
