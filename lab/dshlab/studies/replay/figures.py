"""Figures of the replay timer."""

import numpy as np
from matplotlib.axes import Axes

from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, legend_below
from dshlab.studies.replay.analysis import ReplayAnalysis

SERIES = {
    "load": ("loading the file", GREY, "s"),
    "cold-expanded": ("cold, event by event", ORANGE, "^"),
    "cold": ("cold, packed rows", BLUE, "o"),
    "warm": ("warm", GREEN, "D"),
}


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
    axes.set(xscale="log", yscale="log", xlabel="size (seq)", ylabel="time (ms)")
    legend_below(axes)
