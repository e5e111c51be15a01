"""The experiment's plots."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, SKY, YELLOW, plot_unreturned
from dshlab.stats.length import median_length
from dshlab.studies.experiment.analysis.growth import GrowthFit
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.chapter.words import NAME
from dshlab.studies.experiment.records import Measure
from dshlab.text import printable

_LOOKS = ((BLUE, "o"), (ORANGE, "s"), (GREEN, "D"), (PINK, "^"), (YELLOW, "v"), (SKY, "P"))


def plot_runs(axes: Axes, readings: Readings, measure: Measure) -> None:
    """A band for each log, and in it a line of marks for each arm."""
    arms = [readings.baseline, readings.plan.control, *readings.arms[1:]]
    for position, arm in enumerate(arms):
        colour, marker = _look(readings, arm)
        for band, log in enumerate(readings.logs):
            y = band + 0.8 * ((position + 0.5) / len(arms) - 0.5)
            waits = readings.by_block(arm, log, measure).values()
            for wait in waits:
                axes.plot(wait.ms, y, ">" if wait.censored else "|", color=colour, markersize=6)
            if (typical := median_length(waits)) and not typical.censored:
                axes.plot(typical.ms, y, marker, color=colour, markersize=7, alpha=0.75)
    for band in range(1, len(readings.logs)):
        axes.axhline(band - 0.5, color="#DDDDDD", linewidth=0.8)
    axes.set_yticks(range(len(readings.logs)), [_label(log) for log in readings.logs])
    axes.tick_params(axis="y", length=0)
    unit = "ms" if measure.endswith("_ms") else "MiB"
    axes.set(
        xscale="log",
        xlabel=f"{NAME[measure]} ({unit}, log scale)",
        ylim=(len(readings.logs) - 0.5, -0.5),
    )
    _legend(axes, readings, arms)


def plot_growth(axes: Axes, readings: Readings, fits: Sequence[GrowthFit]) -> None:
    """A panel for each kind of size that was varied."""
    figure, kinds = axes.figure, list(dict.fromkeys(fit.against for fit in fits))
    axes.remove()
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    panels[0].set(yscale="log", ylabel=f"{NAME[fits[0].measure]} (ms)")
    for fit in fits:
        panel, (colour, marker) = panels[kinds.index(fit.against)], _look(readings, fit.arm)
        panel.set(xscale="log", xlabel=fit.against.replace("_", " "))
        medians = {}
        for log, size in zip(fit.logs, fit.sizes, strict=True):
            waits = readings.by_block(fit.arm, log, fit.measure).values()
            done_ms = [wait.ms for wait in waits if not wait.censored]
            panel.plot([size] * len(done_ms), done_ms, marker, color=colour, markersize=4)
            plot_unreturned(panel, [(size, wait.ms) for wait in waits if wait.censored], colour)
            if (typical := median_length(waits)) and not typical.censored:
                medians[size] = typical.ms
        panel.plot(list(medians), list(medians.values()), color=colour, alpha=0.6)
    _legend(panels[0], readings, list(dict.fromkeys(fit.arm for fit in fits)))


def _look(readings: Readings, arm: str) -> tuple[str, str]:
    is_control = arm == readings.plan.control
    return (GREY, "o") if is_control else _LOOKS[readings.arms.index(arm) % len(_LOOKS)]


def _legend(axes: Axes, readings: Readings, arms: Sequence[str]) -> None:
    looks = [_look(readings, arm) for arm in arms]
    handles = [Line2D([], [], color=colour, marker=marker, ls="") for colour, marker in looks]
    axes.figure.legend(handles, map(_label, arms), loc="outside lower center", ncols=3)


def _label(name: str) -> str:
    return textwrap.fill(printable(name), 22, max_lines=3, placeholder="…")
