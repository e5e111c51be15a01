"""What `experiment` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from dshlab.display import Tabular
from dshlab.log.errors import LabError
from dshlab.report.document import Drawing, Figure
from dshlab.studies.experiment.analysis.effects import Effect
from dshlab.studies.experiment.analysis.growth import GrowthFit
from dshlab.studies.experiment.records import Measure, ProcessRow
from dshlab.studies.reporting import Report

RowT = TypeVar("RowT")


class RowList(list[RowT], Tabular):
    """A list that also has `to_frame()`, and shows as a table in a notebook."""

    def table_rows(self) -> Sequence[object]:
        return self


@dataclass(frozen=True)
class Experiment(Tabular):
    """`to_frame()` gives a row for each process. A notebook shows the answers."""

    folder: Path
    report: Report
    effects: RowList[Effect] = field(repr=False)
    growth: RowList[GrowthFit] = field(repr=False)
    processes: Sequence[ProcessRow] = field(repr=False)
    figures: Mapping[str, Figure | Drawing] = field(repr=False)

    def effect(self, arm: str, measure: Measure = "cold_ms", log: str | None = None) -> Effect:
        """One of `effects`; by default that on the last log."""
        for effect in reversed(self.effects):
            if (effect.arm, effect.measure) == (arm, measure) and log in (None, effect.log):
                return effect
        raise LabError(f"There is no effect of {arm!r} on {measure}. See `effects` for all.")

    def table_rows(self) -> Sequence[object]:
        return self.processes

    def table_columns(self) -> Sequence[str]:
        return ProcessRow.__struct_fields__

    def _repr_html_(self) -> str:
        return self.report._repr_html_()
