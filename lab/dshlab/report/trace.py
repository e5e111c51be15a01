"""The turns of many logs, as a table and as a figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from dshlab.diagnosis.tracing.context import Compaction
from dshlab.diagnosis.tracing.table import COLUMNS, flat_row, trace_logs
from dshlab.display import Tabular
from dshlab.log.discovery import Paths
from dshlab.log.formats import FORMATS
from dshlab.log.steps import Step, ToolRun
from dshlab.log.turns import Turn
from dshlab.report.time_use import TimeUse, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dshlab.report.document import Figure


class Steps(Tabular, list[Step]):
    def table_rows(self) -> Sequence[object]:
        return self

    def table_columns(self) -> Sequence[str]:
        return Step.__struct_fields__


class ToolRuns(Tabular, list[ToolRun]):
    def table_rows(self) -> Sequence[object]:
        return self

    def table_columns(self) -> Sequence[str]:
        return ToolRun.__struct_fields__


class Trace(Tabular, msgspec.Struct, frozen=True):
    turns: list[Turn]
    unreadable: list[str] = []  # One message for each log that was left out.
    compactions: list[Compaction] = []
    steps: Steps = msgspec.field(default_factory=Steps)
    tools: ToolRuns = msgspec.field(default_factory=ToolRuns)

    @property
    def summary(self) -> TimeUse:
        return summarise(self.turns, self.steps, self.tools)

    def table_rows(self) -> Sequence[object]:
        return list(map(flat_row, self.turns))

    def table_columns(self) -> Sequence[str]:
        return COLUMNS

    def figure(self, log_format: int | None = None) -> "Figure":
        """Cold against warm preStep in one format; by default, the one with the most turns."""
        from dshlab.report.document import Figure  # These import matplotlib.
        from dshlab.report.presteps import plot_presteps

        if log_format is None:
            log_format = max(FORMATS, key=[turn.format for turn in self.turns].count)
        turns = [turn for turn in self.turns if turn.format == log_format]

        def draw(axes: "Axes") -> None:
            plot_presteps(axes, turns, published=(), replay=())
            axes.set_title(f"Format v{log_format}")

        return Figure("presteps", draw, "Cold against warm preStep.", [])


def trace(paths: Paths = None, workers: int | None = None) -> Trace:
    """Every turn of every session under the paths. An unreadable log is skipped with a warning."""
    turns, unreadable, compactions, steps, tools = trace_logs(paths, workers)
    return Trace(turns, unreadable, compactions, Steps(steps), ToolRuns(tools))
