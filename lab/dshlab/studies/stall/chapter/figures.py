"""The stall study's plots."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from dshlab.report.plotting import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    SKY,
    legend_below,
    name_rows,
    plot_unreturned,
)
from dshlab.stats.length import Length
from dshlab.studies.stall.analysis.breakdown import Breakdown
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import PublishedRow
from dshlab.studies.stall.analysis.scaling import cold_points
from dshlab.studies.stall.records import CONTROL_OF, Cause, Treatment, arm_name
from dshlab.studies.stall.words import LABEL

_LOOK: dict[Cause, tuple[str, str]] = {
    "stock": (BLUE, "o"),
    "read-event-habit": (ORANGE, "s"),
    "quadratic-meter-habit": (GREEN, "D"),
    "remote-call-habit": (PINK, "^"),
}
_CONTROL = "the same, without the copy"
_HEADLINE_LABEL: dict[Treatment, str] = {
    "stock": "no plugin",
    "read-event-habit": "plugin copies the log for each message",
    "read-event-sham": _CONTROL,
    "quadratic-meter-habit": "plugin copies the events in the token meter",
    "quadratic-meter-sham": _CONTROL,
    "remote-call-silent": "plugin waits for a silent server",
    "remote-call-sham": "the same, if it answers",
}
_PARTS = {
    "bare_replay_ms": ("the replay itself", BLUE),
    "proxy_ms": ("its proxy", SKY),
    "plugin_ms": ("the plugin", ORANGE),
    "compaction_ms": ("compaction", PINK),
    "rest_ms": ("the rest", "#BBBBBB"),
}


def plot_cold_and_warm(axes: Axes, observed: Observed, published: Sequence[PublishedRow]) -> None:
    first = {row.step: row.wait for row in reversed(published)}
    labels = ["the public report (another machine)"]
    _dumbbell(axes, 0, first["cold"], first["warm"], "black")
    for treatment, label in _HEADLINE_LABEL.items():
        arm, y = arm_name(treatment, observed.design.anchor), len(labels)
        if cold := observed.typical(arm):
            colour = (
                BLUE
                if treatment == "stock"
                else GREY
                if treatment in CONTROL_OF.values()
                else ORANGE
            )
            _dumbbell(axes, y, cold, observed.typical(arm, "warm"), colour)
            each = [*observed.waits(arm).values(), *observed.waits(arm, "warm").values()]
            axes.plot([_place(w) for w in each], [y + 0.2] * len(each), "|", color=colour, ms=4)
            labels.append(label)
    axes.axvline(_place(first["cold"]), color=GREY, linestyle=":", linewidth=1, zorder=0)
    axes.plot([], [], "o", color="black", markerfacecolor="white", label="warm: later turns")
    axes.plot([], [], "o", color="black", label="cold: first turn after a restart")
    left, right = axes.dataLim.intervalx
    axes.set_xticks(range(6), [Length(10**power).text() for power in range(6)])
    name_rows(axes, labels)
    axes.set(xlim=(left - 0.8, right + 0.8), xlabel="wait before the first step (log scale)")
    legend_below(axes)


def _place(wait: Length) -> float:
    """A linear axis of logarithms, so that its ticks can change unit."""
    return math.log10(wait.ms)


def _dumbbell(axes: Axes, y: int, cold: Length, warm: Length | None, colour: str) -> None:
    if warm:
        axes.plot([_place(warm), _place(cold)], [y, y], color=colour, linewidth=2, alpha=0.45)
        axes.plot(_place(warm), y, "o", color=colour, markerfacecolor="white", markersize=7)
        _label(axes, warm.text(2), (_place(warm), y), -8, color="#555555", ha="right")
    axes.plot(_place(cold), y, ">" if cold.censored else "o", color=colour, markersize=8)
    paper = {"facecolor": "white", "linewidth": 0, "pad": 1}
    _label(axes, cold.text(2), (_place(cold), y), 8, color=colour, fontweight="bold", bbox=paper)


def plot_breakdown(axes: Axes, bars: Sequence[Breakdown]) -> None:
    for y, bar in enumerate(bars):
        whole_ms, left = sum(getattr(bar, part) for part in _PARTS), 0.0
        for part, (label, colour) in _PARTS.items():
            ms = getattr(bar, part)
            is_first_seen = ms > 0 and not any(getattr(other, part) for other in bars[:y])
            share = ms / whole_ms
            axes.barh(y, share, 0.46, left, color=colour, label=label if is_first_seen else None)
            if share > 0.16:
                ink = "white" if colour in (BLUE, ORANGE) else "black"
                _label(axes, Length(ms).text(2), (left + share / 2, y), 0, color=ink, ha="center")
            left += share
        _label(axes, bar.total.text(2), (1, y), 5, fontweight="bold")
    name_rows(axes, [f"{LABEL[b.cause]}, {b.size.seq:,} seq" for b in bars])
    axes.set(xlim=(0, 1), xlabel="share of the cold preStep")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend_below(axes)


def plot_growth(axes: Axes, observed: Observed) -> None:
    """The same turns twice: against seq, and against seq times surface."""
    figure = axes.figure
    axes.remove()
    by_seq, by_product = figure.subplots(2, gridspec_kw={"hspace": 0.1})
    by_seq.set_xlabel("seq")
    by_product.set_xlabel("seq times surface nodes")
    stall_ms = observed.design.rules.stall_ms
    for panel, surface_power, limits in ((by_seq, 0, (5e3, 2e6)), (by_product, 1, (5e4, 4e8))):
        panel.set(xscale="log", xlim=limits, yscale="log", ylabel="cold preStep (ms)")
        panel.axhline(stall_ms, color=GREY, linestyle="--", linewidth=0.9, label="stall")
        for index, cause in enumerate(observed.causes):
            colour, marker = _LOOK[cause]
            done, timed_out = [], []
            for (seq, nodes), wait in cold_points(observed, cause):
                size = seq * nodes**surface_power
                if wait.censored:  # Nudged, as two causes may time out at the same point.
                    timed_out.append((size * 1.1 ** (2 * index - 3), wait.ms))
                else:
                    done.append((size, wait.ms))
            if done:
                x, y = zip(*done, strict=True)
                panel.plot(x, y, marker, color=colour, markersize=4, alpha=0.7, label=LABEL[cause])
            plot_unreturned(panel, timed_out, colour)
    handles = [each for each in by_seq.get_legend_handles_labels()[0] if isinstance(each, Line2D)]
    legend_below(by_seq, handles=handles)


def _label(axes: Axes, text: str, at: tuple[float, float], shift: float, **style: Any) -> None:
    axes.annotate(text, at, (shift, 0), textcoords="offset points", va="center", **style)
