"""The chapter on thresholds measured in the real harness."""

from matplotlib.axes import Axes

from dshlab.records.store import Records
from dshlab.report.document import Block, Chapter, Figure, Table, Text
from dshlab.report.plotting import BLUE, GREEN, GREY, legend_below
from dshlab.studies.calibration.analysis import from_sweep
from dshlab.studies.calibration.analysis.from_sweep import SweepAnalysis, analyse_sweep
from dshlab.studies.calibration.analysis.sweep_threshold import all_durations
from dshlab.studies.calibration.chapter import blocks
from dshlab.studies.calibration.chapter.figures import plot_fit, plot_turns
from dshlab.studies.calibration.records import OWN_SESSION, SweepNote, SweepRun, SweepSettings
from dshlab.text import count


def sweep_chapter(records: Records[SweepSettings, SweepRun | SweepNote]) -> Chapter:
    settings = records.settings
    analysis = analyse_sweep(settings, records.rows)
    calibration = analysis.calibration
    findings = blocks.threshold_blocks(calibration, "measured here")
    if analysis.runs:
        findings.insert(1, _fit_figure(analysis, settings, records.study))
    history = (
        "The guard replayed over modelled sessions, made of this one's turns and restarted "
        f"before {from_sweep.RESTART_SHARE:.0%} of them, as in the field logs"
    )
    findings += blocks.policy_blocks(calibration, records.study, history, ["simulated"])
    method: list[Block] = [
        Text(" ".join([_setup(settings), *settings.adaptations])),
        _METHOD,
        _runs_table(analysis.runs),
    ]
    return Chapter(
        title=f"Thresholds by experiment: {settings.subject}",
        records=records,
        answers=blocks.answers(calibration, settings.subject),
        findings=findings,
        method=[*method, blocks.GUARD_METHOD] if calibration.policies else method,
        aside=settings.subject != OWN_SESSION,
    )


def _setup(settings: SweepSettings) -> str:
    loaded = [f"`{name}`" for name in settings.plugins]
    loaded += [f"the profile `{settings.profile}`"] if settings.profile else []
    return (
        f"Session `{settings.session_id}` ({settings.session_seq:,} seq, format "
        f"v{settings.format}) on release {settings.release}, with "
        f"{', '.join(loaded) or 'no added plugin'}, against a mock model. The result holds for "
        "that shape of session, plugin set, release and machine."
    )


def _fit_figure(analysis: SweepAnalysis, settings: SweepSettings, study: str) -> Figure:
    runs = analysis.runs
    searched = [run for run in runs if run.phase not in ("after", "confirm")]

    def draw(axes: Axes) -> None:
        looks = [
            ("prefix", BLUE, "o", False, [run for run in searched if not run.extended]),
            ("extended", BLUE, "o", True, [run for run in searched if run.extended]),
            ("confirming", "black", "D", True, [run for run in runs if run.phase == "confirm"]),
            ("compacted", GREEN, "s", False, [run for run in runs if run.phase == "after"]),
        ]
        for label, color, marker, hollow, chosen in looks:
            plot_turns(axes, all_durations(chosen), label, color, marker, hollow=hollow)
        if any(run.extended for run in runs):
            axes.axvline(settings.session_seq, color=GREY, linestyle=":", label="present size")
        plot_fit(axes, analysis.calibration, analysis.curves)
        legend_below(axes, 3)

    caption = (
        f"{count(len(runs), 'cold run')} on one v{settings.format} session, "
        f"{sum(not run.returned for run in runs):,} censored at a timeout."
    )
    if any(run.extended for run in runs):
        caption += " Points past the present size are constructed, by repeating its turns."
    return Figure(f"{study}-fit", draw, caption, ["measured here"], height_inches=4.6)


def _runs_table(runs: list[SweepRun]) -> Table:
    columns = ["Level", "Phase", "seq", "Surface", "Extended", "preStep (ms)", "Returned"]
    rows = [
        [run.level, run.phase, run.seq, run.surface_nodes, run.extended, run.net_ms, run.returned]
        for run in runs
    ]
    return Table(columns, rows, "Every run, in order, with the file cache warm.", ["measured here"])


_METHOD = Text(
    "Each run is a fresh process that resumes a prefix of the session and times its first turn. "
    "The prefix grows until it passes the budget; further runs go round the crossing, and a "
    "power law is fitted to the nearest, with timeouts as lower bounds. Fresh runs then confirm "
    "the interval's low end, which is lowered if they miss the budget. For the trial of "
    "compaction, the same prefix is compacted with a short mock summary and resumed in a new "
    "process. Compaction helps if it at least halves the part of the wait that grows with size."
)
