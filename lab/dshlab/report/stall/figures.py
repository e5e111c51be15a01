"""The stall study's plots."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from dshlab.analysis.stall.breakdown import Breakdown
from dshlab.analysis.stall.observed import Observed, Wait
from dshlab.analysis.stall.published import PublishedRow
from dshlab.analysis.stall.scaling import cold_points
from dshlab.records.stall import CAUSES, SHAM_OF, Cause, Treatment, arm_name
from dshlab.report.plotting import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    SKY,
    legend_below,
    plot_unreturned,
)
from dshlab.report.stall.words import LABEL

_LOOK: dict[Cause, tuple[str, str]] = {
    "stock": (BLUE, "o"),
    "read-event-habit": (ORANGE, "s"),
    "quadratic-meter-habit": (GREEN, "D"),
}
_HEADLINE_LABEL: dict[Treatment, str] = {
    "stock": "stock harness",
    "read-event-habit": "plugin reads the whole log\nfor each surface node",
    "read-event-sham": "its sham",
    "quadratic-meter-habit": "plugin makes the meter's\nreplay quadratic",
    "quadratic-meter-sham": "its sham",
}
_PARTS = {
    "bare_replay_ms": ("bare replay", BLUE),
    "proxy_ms": ("service proxy", SKY),
    "habit_ms": ("the plugin's habit", ORANGE),
    "compaction_ms": ("compaction", PINK),
    "rest_ms": ("the rest", "#BBBBBB"),
}


def plot_cold_and_warm(axes: Axes, observed: Observed, published: Sequence[PublishedRow]) -> None:
    first = {row.step: row.wait for row in reversed(published)}
    rows = [("published report\n(another machine)", "black", [first["cold"]], [first["warm"]])]
    medians: list[tuple[Wait, Wait | None]] = [(first["cold"], first["warm"])]
    for treatment, label in _HEADLINE_LABEL.items():
        arm = arm_name(treatment, observed.design.anchor)
        if cold := observed.typical(arm):
            colour = GREY if treatment in SHAM_OF.values() else BLUE
            colour = ORANGE if treatment in SHAM_OF else colour
            each_cold, each_warm = observed.waits(arm), observed.waits(arm, "warm")
            rows.append((label, colour, list(each_cold.values()), list(each_warm.values())))
            medians.append((cold, observed.typical(arm, "warm")))
    axes.axvline(first["cold"].ms, color=GREY, linestyle=":", linewidth=1, zorder=0)
    for y, ((_, colour, colds, warms), (cold, warm)) in enumerate(zip(rows, medians, strict=True)):
        each_ms = [wait.ms for wait in (*colds, *warms)]
        axes.plot(each_ms, [y + 0.27] * len(each_ms), "|", color=colour, markersize=4, alpha=0.7)
        if warm:
            axes.plot([warm.ms, cold.ms], [y, y], color=colour, linewidth=2, alpha=0.45)
            axes.plot(warm.ms, y, "o", color=colour, markerfacecolor="white", markersize=7)
            _label(axes, warm.text(), (warm.ms, y), -8, color=GREY, ha="right")
        axes.plot(cold.ms, y, ">" if cold.censored else "o", color=colour, markersize=8)
        _label(axes, cold.text(), (cold.ms, y), 8, color=colour, fontweight="bold")
    axes.plot([], [], "o", color="black", markerfacecolor="white", label="warm: later turns")
    axes.plot([], [], "o", color="black", label="cold: first turn after a restart")
    axes.set_yticks(range(len(rows)), [label for label, *_ in rows])
    axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel(f"wait before the first step (ms), at {observed.design.anchor.seq:,} seq")
    axes.tick_params(axis="y", length=0)
    left, right = axes.get_xlim()
    axes.set_xlim(left / 4.5, right * (12 if any(cold.censored for cold, _ in medians) else 3))
    legend_below(axes)


def plot_breakdown(axes: Axes, bars: Sequence[Breakdown]) -> None:
    for y, bar in enumerate(bars):
        whole_ms, left = sum(getattr(bar, part) for part in _PARTS), 0.0
        for part, (label, colour) in _PARTS.items():
            ms = getattr(bar, part)
            is_first_seen = ms > 0 and not any(getattr(other, part) for other in bars[:y])
            share = ms / whole_ms
            axes.barh(y, share, 0.62, left, color=colour, label=label if is_first_seen else None)
            if share > 0.14:
                ink = "white" if colour in (BLUE, ORANGE) else "black"
                _label(axes, Wait(ms).text(), (left + share / 2, y), 0, color=ink, ha="center")
            left += share
        _label(axes, bar.total.text(), (1, y), 5, fontweight="bold")
    axes.set_yticks(range(len(bars)), [f"{LABEL[b.cause]}\n{b.size.seq:,} seq" for b in bars])
    axes.set(xlim=(0, 1), xlabel="share of the cold preStep", ylim=(len(bars) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", length=0)
    legend_below(axes, columns=4)


def plot_growth(axes: Axes, observed: Observed) -> None:
    """The same turns twice: against seq, and against seq times surface."""
    figure = axes.figure
    axes.remove()
    by_seq = figure.add_subplot(1, 2, 1, xscale="log", yscale="log", xlabel="seq")
    by_product = figure.add_subplot(1, 2, 2, xscale="log", sharey=by_seq)
    by_seq.set_ylabel("cold preStep (ms)")
    by_product.set_xlabel("seq times surface nodes")
    by_product.tick_params(labelleft=False)
    for panel in (by_seq, by_product):
        panel.axhline(
            observed.design.rules.stall_ms, color=GREY, linestyle="--", linewidth=0.9, label="stall"
        )
        for cause in CAUSES:
            colour, marker = _LOOK[cause]
            placed = [
                (size.seq * (size.surface_nodes if panel is by_product else 1), wait)
                for size, wait in cold_points(observed, cause)
            ]
            if done := [(x, wait.ms) for x, wait in placed if not wait.censored]:
                x, y = zip(*done, strict=True)
                panel.plot(x, y, marker, color=colour, markersize=4, alpha=0.7, label=LABEL[cause])
            plot_unreturned(panel, [(x, wait.ms) for x, wait in placed if wait.censored], colour)
        panel.margins(x=0.08)
    handles = by_seq.get_legend_handles_labels()[0]
    figure.legend(
        handles=[h for h in handles if isinstance(h, Line2D)], loc="outside lower center", ncols=4
    )


def _label(axes: Axes, text: str, at: tuple[float, float], shift: float, **style: Any) -> None:
    axes.annotate(
        text, at, (shift, 0), textcoords="offset points", va="center", fontsize=9, **style
    )
