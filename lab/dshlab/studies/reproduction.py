"""What a controlled study returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from dshlab.display import Tabular
from dshlab.studies.reporting import Report


class Judged(Protocol):
    """A study's own verdict type, which may have more fields."""

    @property
    def hypothesis(self) -> str: ...
    @property
    def verdict(self) -> str: ...
    @property
    def evidence(self) -> str: ...


@dataclass(frozen=True)
class Reproduction(Tabular):
    report: Report
    verdicts: Sequence[Judged]
    observations: Sequence[object]  # Structs with at least `arm`, `release` and `seq`.
    missing: Sequence[str]  # One sentence for each group of arms that could not be run.

    def table_rows(self) -> Sequence[object]:
        return self.verdicts

    def table_columns(self) -> Sequence[str]:
        return ("hypothesis", "verdict", "evidence")
