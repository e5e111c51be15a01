"""What `experiment` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from dshlab.display import Tabular
from dshlab.log.errors import LabError
from dshlab.report.document import Drawing, Figure
from dshlab.studies.experiment.analysis.effects import Effect
from dshlab.studies.experiment.analysis.growth import GrowthFit
from dshlab.studies.experiment.records import WAITS, ArmProcess, Measure
from dshlab.studies.reporting import Report

RowT = TypeVar("RowT")


class RowList(list[RowT], Tabular):
    """A list that also has `to_frame()`, and shows as a table in a notebook."""

    def table_rows(self) -> Sequence[object]:
        return self


class ProcessRow(msgspec.Struct, frozen=True):
    """A process as a row of a table. A wait that failed has no time."""

    arm: str
    log: str
    block: int
    boot_ms: float | None
    open_ms: float | None
    cold_ms: float | None
    warm_ms: float | None
    peak_mib: float | None
    outcome: str
    lower_bound: Measure | None  # The time that a timeout cut short.
    release: str | None
    seq: int | None
    surface_nodes: int | None
    cold_prestep_ms: float | None
    cold_total_ms: float | None
    plugins_left_out: int
    refusals: int

    @classmethod
    def of(cls, row: ArmProcess) -> "ProcessRow":
        trace, opening, cold = row.trace, row.trace.wait("open"), row.trace.wait("cold")
        lengths = {measure: length for measure in WAITS if (length := row.reading(measure))}
        boot_ms, open_ms, cold_ms, warm_ms = (
            lengths[measure].ms if measure in lengths else None for measure in WAITS
        )
        return cls(
            *(row.arm, row.log, row.block, boot_ms, open_ms, cold_ms, warm_ms),
            peak_mib=trace.peak_mib or None,
            outcome=row.outcome,
            lower_bound=next((m for m, length in lengths.items() if length.censored), None),
            release=row.release,
            seq=opening.seq if opening else None,
            surface_nodes=opening.surface_nodes if opening else None,
            cold_prestep_ms=cold.prestep_ms if cold else None,
            cold_total_ms=cold.total_ms if cold and cold.works else None,
            plugins_left_out=len(trace.plugins_left_out),
            refusals=trace.refusals,
        )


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
