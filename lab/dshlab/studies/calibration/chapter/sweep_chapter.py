"""The chapter on a threshold measured in the real harness."""

from dataclasses import replace
from typing import TYPE_CHECKING

from dshlab.records.store import Records
from dshlab.report.document import Block, Code, Figure, Table, Text
from dshlab.report.plotting import BLUE, GREEN, GREY, legend_below
from dshlab.studies.calibration.analysis.from_sweep import SweepAnalysis, analyse_sweep
from dshlab.studies.calibration.analysis.stock import Economy, StockAdvice
from dshlab.studies.calibration.analysis.sweep_threshold import run_durations
from dshlab.studies.calibration.chapter import blocks
from dshlab.studies.calibration.chapter.figures import (
    plot_balance,
    plot_fit,
    plot_turns,
    plot_wait_model,
)
from dshlab.studies.calibration.records import (
    OWN_SESSION,
    Phase,
    SweepRow,
    SweepRun,
    SweepSettings,
    setup_options,
)
from dshlab.text import count, duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ENDS = "fresh runs confirmed low, and the fit puts the budget between low and high."
_METHOD = Text(
    "Each run is a fresh process that opens a copy of the session and times its first turn. The "
    "copy is cut short, made longer with its own steps, or given a smaller context, so that seq "
    "and surface vary apart. Each run narrows the range of sizes, until a turn takes about three "
    "quarters of the budget. The threshold is then set in a copy, which grows through automatic "
    "compactions with a restart before each turn. If a turn misses the budget, the threshold is "
    "lowered and tested again."
)
_PURPOSES: dict[Phase, str] = {
    "present": "as it is",
    "planned": "planned size",
    "ladder": "small session",
    "search": "search",
    "confirm": "repeat",
    "after": "just compacted",
    "context": "smaller context",
    "proof": "with the threshold",
    "control": "without it",
    "refused": "server refusing",
    "network": "server not answering",
}
_ONLY_AN_EXAMPLE = (
    "This is our example, so do not copy its numbers. For your own sessions, run "
    "`dshlab calibrate --measure --profile web`."
)


def sweep_chapter(records: Records[SweepSettings, SweepRow]) -> blocks.CalibrationChapter:
    settings = records.settings
    analysis = analyse_sweep(settings, records.rows)
    calibration = analysis.calibration
    if is_own := settings.subject == OWN_SESSION:
        options = setup_options(settings.profile, settings.plugins)
        calibration = calibration.with_commands_for(settings.session_id, options)
    figures = [_fit_figure(analysis, settings, records.study)] if analysis.runs else []
    findings: list[Block] = []
    if analysis.economy:
        figures.insert(0, _balance_figure(analysis.economy, calibration.stock, records.study))
        findings.append(_proof_table(calibration.stock, settings.budgets.warn_ms))
    answer = blocks.answer(calibration, settings.subject)
    if not is_own:
        if answer.code:
            findings += [Text("These lines set that threshold:"), Code(answer.code, "yaml")]
        question = "What does `calibrate` advise for our example of a slow plugin?"
        answer = replace(answer, question=question, action=_ONLY_AN_EXAMPLE, code=None)
    findings += blocks.remarks(calibration)
    return blocks.CalibrationChapter(
        title=f"When to compact {OWN_SESSION if is_own else 'our example'}",
        records=records,
        answers=[answer],
        lead=figures[0] if figures else None,
        findings=findings,
        method=[
            Text(" ".join([_setup(settings), *settings.adaptations])),
            _METHOD,
            *figures[1:],
            *blocks.threshold_blocks(calibration, "measured here", _ENDS),
            _runs_table(analysis.runs),
        ],
        calibrations=(analysis.calibration,),
    )


def _setup(settings: SweepSettings) -> str:
    loaded = [f"`{name}`" for name in settings.plugins]
    loaded += [f"the profile `{settings.profile}`"] if settings.profile else []
    session, plugins = f"Session `{settings.session_id}`", ", ".join(loaded) or "no added plugin"
    if settings.subject != OWN_SESSION:  # Our own names would tell the reader nothing.
        session, plugins = settings.subject.capitalize(), "that plugin"
    return (
        f"{session} ({settings.session_seq:,} seq, format v{settings.format}) ran on "
        f"{settings.release}{' in the web app' * settings.web}, with {plugins} and a mock model. "
        "The result holds for this kind of session, these plugins, this release and this machine."
    )


def _balance_figure(economy: Economy, stock: StockAdvice, study: str) -> Figure:
    def draw(axes: "Axes") -> None:
        assert stock.trade_off is not None
        plot_balance(axes, economy.curve(), stock.trade_off)
        legend_below(axes)

    caption = (
        f"What each threshold would save and cost, up to {stock.holds_until_seq:,} seq. A "
        "threshold gains time where the waiting saved is above the time spent compacting. It is "
        f"modelled from the measured waits, with {duration(economy.compaction_ms)} a compaction."
    )
    return Figure(f"{study}-trade-off", draw, caption, ["measured here", "simulated"])


def _proof_table(stock: StockAdvice, budget_ms: float) -> Table:
    caption = (
        f"The test of the threshold: each turn is the first after a restart, and the budget is "
        f"{duration(budget_ms)}. A turn that compacts also waits for your model's summary, which "
        "is not counted here."
    )
    columns = ["seq", "With it", "Without it", "Compacted", "Context tokens"]
    rows = [
        [
            *(turn.seq, duration(turn.wait_ms), turn.without and turn.without.text()),
            *(turn.compacted, turn.context_tokens),
        ]
        for turn in stock.proof
    ]
    return Table(columns, rows, caption, ["measured here"])


def _fit_figure(analysis: SweepAnalysis, settings: SweepSettings, study: str) -> Figure:
    runs, model = analysis.runs, analysis.model
    grown = [run for run in runs if run.is_prefix or run.phase == "control"]
    smaller = _of(runs, "after", "context")

    def draw(axes: "Axes") -> None:
        looks = [
            ("not compacted", BLUE, "o", False, grown),
            ("smaller context", GREEN, "s", True, smaller),
            ("with threshold", "black", "D", False, _of(runs, "proof")),
            ("silent server", GREY, "v", False, _of(runs, "network")),
        ]
        for label, color, marker, hollow, chosen in looks:
            plot_turns(axes, run_durations(chosen), label, color, marker, hollow=hollow)
        if model.ms_a_unit:
            plot_wait_model(
                axes, model, [run.shape for run in grown], [run.shape for run in smaller]
            )
        axes.axvline(settings.session_seq, color=GREY, linestyle=":", label="present size")
        plot_fit(axes, analysis.calibration, None)
        legend_below(axes)

    caption = (
        f"{count(len(runs), 'cold turn')} on copies of one v{settings.format} session; "
        f"{sum(not run.returned for run in runs):,} ran into a timeout."
    )
    if model.ms_a_unit:
        caption += f" The fit grows with {model.describe()}."
        caption += " Dashes mark it for the smaller contexts." * bool(smaller)
    if any(run.extended for run in runs):
        caption += " Sessions past the present size were made by repeating its steps."
    return Figure(f"{study}-fit", draw, caption, ["measured here"], height_inches=3.6)


def _of(runs: list[SweepRun], *phases: str) -> list[SweepRun]:
    return [run for run in runs if run.phase in phases]


def _runs_table(runs: list[SweepRun]) -> Table:
    columns = ["Level", "Purpose", "seq", "Surface nodes", "Context tokens", "Made longer", "Wait"]
    rows = [
        [
            *(run.level, _PURPOSES[run.phase], run.seq, run.shape.nodes),
            *(run.shape.context_tokens or None, run.extended, run.length.text()),
        ]
        for run in runs
    ]
    return Table(columns, rows, "Every run, in order, with the file cache warm.", ["measured here"])
