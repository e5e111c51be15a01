"""A time that may have been cut short."""

from typing import NamedTuple

from dshlab.text import duration


class Wait(NamedTuple):
    ms: float
    censored: bool = False  # If so, `ms` is a lower bound.

    def text(self) -> str:
        amount = duration(self.ms)
        return f"at least {amount}" if self.censored else amount
