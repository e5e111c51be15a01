"""Keep a trace in a results folder."""

from pathlib import Path

from dshlab.records.folder import results_folder
from dshlab.report.document import Source
from dshlab.report.time_use import grouped
from dshlab.report.trace import Trace
from dshlab.studies.reporting import Report, build_report
from dshlab.studies.time_use.records import TIME_USE, TimeUseSettings, TracedSession


def report_trace(
    trace: Trace, out: Path | str | None = None, *, source: Source = "from your logs"
) -> Report:
    """Write a trace's records, its report, and `turns.trace.json` for Perfetto."""
    steps = grouped(trace.steps, lambda step: step.session_id)
    tools = grouped(trace.tools, lambda run: run.session_id)
    with results_folder(out, "trace") as folder:
        with TIME_USE.create(folder, TimeUseSettings(source, len(trace.unreadable))) as save:
            for id_, turns in grouped(trace.turns, lambda turn: turn.session_id).items():
                save(TracedSession(turns, steps.get(id_, []), tools.get(id_, [])))
        return build_report(folder)
