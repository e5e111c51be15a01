"""Figures of the replay timer."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dshlab.analysis.replay import ReplayAnalysis
from dshlab.log.turns import Turn
from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, legend_below, plot_unreturned

SERIES = {
    "load": ("loading the file", GREY, "s"),
    "cold-expanded": ("cold, event by event", ORANGE, "^"),
    "cold": ("cold, packed rows", BLUE, "o"),
    "warm": ("warm", GREEN, "D"),
}
_FLOOR_MS = 1  # Log times are whole milliseconds, and a log axis has no zero.


def plot_growth(axes: Axes, analysis: ReplayAnalysis) -> None:
    sizes = np.geomspace(analysis.ladder[0].events, analysis.ladder[-1].events)
    for operation, (label, colour, marker) in SERIES.items():
        points = [(g.events, t) for g in analysis.ladder for t in analysis.block_ms(g, operation)]
        if points:
            axes.plot(
                *zip(*points, strict=True), marker, color=colour, ms=4, alpha=0.6, label=label
            )
        if growth := analysis.growth(operation):
            axes.plot(sizes, [growth.predict_ms(size) for size in sizes], color=colour, lw=1)
            low = growth.fixed_ms.low + growth.per_item_ms.low * sizes
            high = growth.fixed_ms.high + growth.per_item_ms.high * sizes
            band = low > 0
            axes.fill_between(sizes[band], low[band], high[band], color=colour, alpha=0.15, lw=0)
    axes.set(xscale="log", yscale="log", xlabel="size (seq)", ylabel="time (ms)")
    legend_below(axes)


def plot_presteps(
    axes: Axes,
    turns: Sequence[Turn],
    published: Sequence[Turn],
    replay: Sequence[tuple[int, float]],
) -> None:
    def draw(chosen: Sequence[Turn], label: str, marker: str, colour: str, size: float) -> None:
        if done := [
            (t.seq, max(_FLOOR_MS, t.prestep_ms)) for t in chosen if t.prestep_ms is not None
        ]:
            label = f"{label} (n={len(done)})"
            axes.plot(*zip(*done, strict=True), marker, color=colour, ms=size, label=label)

    plain = [turn for turn in turns if not turn.compacting]
    draw([t for t in plain if t.state == "warm"], "warm", "o", BLUE, 3)
    draw([t for t in plain if t.state == "cold"], "cold", "^", ORANGE, 6)
    draw([t for t in turns if t.compacting], "compacted in the window", "s", GREEN, 5)
    draw([t for t in published if t.state == "warm"], "published, warm", "d", GREY, 5)
    draw([t for t in published if t.state == "cold"], "published, cold", "*", "black", 9)
    stalled = [t for t in (*turns, *published) if t.outcome in ("stalled", "open")]
    plot_unreturned(axes, [(t.seq, t.lower_bound_ms) for t in stalled], "black")
    if replay:
        axes.plot(*zip(*replay, strict=True), "--", color=GREY, label="Python replay")
    axes.set(xscale="log", yscale="log", xlabel="size at turn/start (seq)", ylabel="preStep (ms)")
    legend_below(axes, columns=3)
