"""The chapter on thresholds from recorded turns."""

from typing import TYPE_CHECKING

from dshlab.records.store import Records
from dshlab.report.document import Block, Figure, Source, Text
from dshlab.report.plotting import BLUE, GREEN, legend_below
from dshlab.studies.calibration.analysis import history_threshold as rules
from dshlab.studies.calibration.analysis.context_cost import fit_models
from dshlab.studies.calibration.analysis.from_history import HistoryAnalysis, analyse_history
from dshlab.studies.calibration.chapter import blocks
from dshlab.studies.calibration.chapter.context_blocks import METHOD, context_blocks
from dshlab.studies.calibration.chapter.figures import plot_fit, plot_turns
from dshlab.studies.calibration.chapter.guard_replay import replay_blocks
from dshlab.studies.calibration.records import OWN_SESSIONS, HistorySettings, SessionTurns
from dshlab.tables import FIELD_CREDIT, PUBLISHED_CREDIT
from dshlab.text import count, duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CREDITS = {"from field logs": FIELD_CREDIT, "published by others": PUBLISHED_CREDIT}
_ENDS = "low to high is its 95% interval, and the guard gets low."


def history_chapter(records: Records[HistorySettings, SessionTurns]) -> blocks.CalibrationChapter:
    settings, source = records.settings, records.settings.source
    turns = [turn for session in records.rows for turn in session.turns]
    fits = fit_models([step for session in records.rows for step in session.steps])
    costs = [fit.result for fit in fits]
    analysis = analyse_history(turns, settings.budgets, settings.format, costs, settings.trial)
    calibration = analysis.calibration
    if settings.subject == OWN_SESSIONS:
        calibration = calibration.with_commands_for(calibration.session_id, settings.options)
    findings: list[Block] = [Text(_CREDITS[source])] if source in _CREDITS else []
    findings += [*context_blocks(fits, records.study, source), *blocks.remarks(calibration)]
    method: list[Block] = [METHOD] if fits else []
    method += [_FIT_METHOD, _REFUSAL_METHOD, *blocks.threshold_blocks(calibration, source, _ENDS)]
    if calibration.policies:
        sources: list[Source] = list(dict.fromkeys([source, "simulated"]))
        method += replay_blocks(calibration.policies, records.study, sources)
    has_cold_turns = analysis.history.timed_cold.any()
    return blocks.CalibrationChapter(
        title=f"Compaction in the history of {settings.subject}",
        records=records,
        answers=[blocks.answer(calibration, settings.subject)],
        lead=_fit_figure(analysis, records.study, source) if has_cold_turns else None,
        findings=findings,
        method=method,
        calibrations=(analysis.calibration,),
    )


def _fit_figure(analysis: HistoryAnalysis, study: str, source: Source) -> Figure:
    calibration = analysis.calibration
    cold = analysis.history.cold_turns(compacted_earlier=False)
    compacted = analysis.history.cold_turns(compacted_earlier=True)

    def draw(axes: "Axes") -> None:
        plot_turns(axes, cold, "cold", BLUE, "o")
        plot_turns(axes, compacted, "compacted", GREEN, "s", hollow=True)
        plot_fit(axes, calibration, analysis.curve)
        legend_below(axes)

    given_up = (cold.known & ~cold.finished).sum()
    caption = (
        f"{count(len(cold), 'cold turn')} from {count(len(set(cold.unit)), 'session')} in format "
        f"v{calibration.format}, with no earlier compaction: {given_up:,} were given up on, "
        f"and {(~cold.known).sum():,} left no duration."
    )
    caption += " The band around the fit is its 95% interval." * bool(analysis.curve)
    return Figure(f"{study}-fit", draw, caption, [source])


_FIT_METHOD = Text(
    "The logarithm of the cold preStep is fitted as a line in that of seq, with normal noise. "
    "A turn that never returned enters as a lower bound. The interval is Fieller's, from a "
    "jackknife that leaves out one session, with its forks, at a time. "
    "Turns with no known duration are fitted twice, as saying "
    f"nothing and as lasting at least {duration(rules.ASSUMED_WAIT_MS)}, and the interval covers "
    "both. In the replay, each session gets the settings that the others would have given it. The "
    "result holds for the machine and plugins that wrote these logs."
)
_REFUSAL_METHOD = Text(
    f"No threshold is fitted with under {rules.MIN_SESSIONS} sessions, {rules.MIN_TURNS} cold "
    f"turns or {rules.MIN_FINISHED} finished ones; when all turns fall on one side of the budget "
    "or size alone separates them; when the fit fails or has no clear slope; when the interval "
    "leaves the sizes seen; or when a single step fits better."
)
