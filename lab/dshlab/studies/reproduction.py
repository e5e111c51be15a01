"""What a controlled study returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from dshlab.display import Tabular
from dshlab.stats.verdict import Verdict
from dshlab.studies.reporting import Report


@dataclass(frozen=True)
class Reproduction(Tabular):
    report: Report
    verdicts: Sequence[Verdict]
    observations: Sequence[object]  # Structs with at least `arm`, `release` and `seq`.
    missing: Sequence[str]  # One sentence for each group of arms that could not be run.

    def table_rows(self) -> Sequence[object]:
        return self.verdicts

    def table_columns(self) -> Sequence[str]:
        return ("hypothesis", "verdict", "evidence")
