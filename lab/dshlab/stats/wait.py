"""A time that may have been cut short."""

from typing import NamedTuple

from dshlab.text import duration


class Wait(NamedTuple):
    ms: float
    censored: bool = False  # If so, `ms` is a lower bound.

    @classmethod
    def of_turn(cls, prestep_ms: float | None, lower_bound_ms: float | None) -> "Wait":
        return cls(lower_bound_ms or 0, censored=True) if prestep_ms is None else cls(prestep_ms)

    def text(self) -> str:
        amount = duration(self.ms)
        return f"at least {amount}" if self.censored else amount
