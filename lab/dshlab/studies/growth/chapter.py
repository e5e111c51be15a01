"""The chapter on how a plugin's cost grows."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dshlab.report.document import Answer, Block, Chapter, Figure, Table, Text
from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, legend_below
from dshlab.studies.growth.analysis.costs import WAITS, WaitName, own_ms, own_shares
from dshlab.studies.growth.analysis.law import MEASURES, misfits, telling_sizes
from dshlab.studies.growth.analysis.result import GrowthCheck, analyse_growth
from dshlab.studies.growth.analysis.sweep import GrowthSweep
from dshlab.studies.growth.analysis.versions import sweep_of
from dshlab.studies.growth.analysis.wording import WAIT_WORDS
from dshlab.studies.growth.records import GROWTH, SessionSize

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIZE_COLUMNS = (
    "seq",
    "surface",
    "runs",
    "start ms",
    "first turn ms",
    "later turn ms",
    "long turn ms",
)
_METHOD = (
    "Each run is a fresh process that opens a generated session and takes two short turns and "
    "a long one. An earlier process has let the plugin store its data. The model is a mock, and a "
    "stand-in answers its tool calls. The plugin is charged with its own code, its calls and its "
    "background work, as in `dshlab blame`. Runs without it show what it changes in the work of "
    "stock code. A cost is shown as its fastest run. A failure needs repeated runs that "
    "put the growth clearly above the budget, by a t interval or by their order."
)


def chapter(directory: Path) -> Chapter:
    records = GROWTH.require(directory)
    sweep = sweep_of(records.settings, records.rows).as_judged()
    check = analyse_growth(records.settings, records.rows)
    answer = Answer(
        f"Is `{check.package}` no slower than its old version?"
        if check.against
        else f"Does `{check.package}` stay within its budget as a session grows?",
        {"pass": "Yes", "fail": "No"}.get(check.verdict, check.verdict),
        check.summary,
        "good" if check.verdict == "pass" else "bad" if check.verdict == "fail" else "neutral",
        action=check.advice,
    )
    findings: list[Block] = [*map(Text, check.notes)]
    if check.sizes:
        rows = [cost.rounded() for cost in check.sizes]
        caption = f"What the plugin adds to {check.build}, in its fastest run."
        findings.append(Table(_SIZE_COLUMNS, rows, caption, ["measured here"]))
    wait = None if check.against else check.wait
    lead = wait and Figure(
        "growth",
        partial(_draw, sweep, check, wait),
        f"What the plugin adds to {WAIT_WORDS[wait]}. Each mark is one run.",
        ["measured here"],
    )
    method = [Text(_METHOD), *_fits(sweep, check), _runs(sweep)]
    return Chapter("Growth of a plugin's cost", records, [answer], findings, method, lead=lead)


def _draw(sweep: GrowthSweep, check: GrowthCheck, wait: WaitName, axes: "Axes") -> None:
    """Against the size that the cost follows, so that all marks lie along one line."""
    costs = sweep.costs_by_size(wait)
    few_events, few_nodes, _ = telling_sizes(SessionSize(check.seq, check.surface_nodes))
    in_step = [size for size in costs if size not in (few_nodes, few_events)]
    measure = "seq" if check.law in (None, "constant") else misfits(costs)[0].measure
    largest = max(costs)
    own_units = {"seq": largest.seq, "surface nodes": largest.surface_nodes}

    def across(size: SessionSize) -> float:
        shares = size.seq / largest.seq, size.surface_nodes / largest.surface_nodes
        return own_units.get(measure, 100) * MEASURES[measure](*shares)

    axes.plot(list(map(across, in_step)), [costs[size] for size in in_step], color=BLUE)
    for sizes, style, colour, label in (
        (in_step, "o", BLUE, "seq and surface grow together"),
        ([few_nodes], "v", ORANGE, "largest seq, a fifth of the surface"),
        ([few_events], "s", GREEN, "largest surface, a fifth of the seq"),
    ):
        if marks := [(across(s), ms) for s in sizes for ms in sweep.times_ms(s, wait)]:
            axes.plot(*zip(*marks, strict=True), style, color=colour, alpha=0.8, label=label)
    limit_ms = costs[sweep.base] + sweep.limit_ms(sweep.base, wait)
    axes.axhline(limit_ms, color=GREY, linestyle="--", label="smallest session plus the budget")
    label = f"session size ({measure})" if measure in own_units else f"{measure} (% of the largest)"
    axes.set(xlabel=label, ylabel="added by the plugin (ms)")
    axes.set_ylim(0, 1.1 * max(limit_ms, axes.get_ylim()[1]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    legend_below(axes)


def _fits(sweep: GrowthSweep, check: GrowthCheck) -> list[Block]:
    if check.wait is None or check.law in (None, "constant"):
        return []
    best: dict[str, float] = {}
    for error, law, _ in misfits(sweep.costs_by_size(check.wait)):
        best.setdefault(law, error)
    rows = [[law, f"{error:.0%}"] for law, error in best.items()]
    caption = "How far each law misses the costs, as a share of their rise."
    return [Table(["law", "error"], rows, caption, ["measured here"])]


def _runs(sweep: GrowthSweep) -> Table:
    kinds_of = [WAITS[wait] for wait in sweep.waits]
    rows = [
        [
            *run.size,
            run.with_plugin,
            run.outcome,
            *(round(own_ms(*own_shares(run, kinds))) for kinds in kinds_of),
            max((wait.slowdown for wait in run.trace.waits), default=None),
        ]
        for run in sweep.runs
    ]
    arm = "new version" if sweep.settings.against else "plugin"
    columns = [
        *_SIZE_COLUMNS[:2],
        arm,
        "outcome",
        *_SIZE_COLUMNS[3:][: len(kinds_of)],
        "slowed by load",
    ]
    return Table(
        columns, rows, "Every run in order, with the plugin's own time.", ["measured here"]
    )
