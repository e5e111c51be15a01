"""The experiment's plots."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dshlab.report.plotting import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    SKY,
    YELLOW,
    legend_below,
    name_rows,
    plot_unreturned,
)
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
            y = band - 0.25 + 0.6 * (position + 0.5) / len(arms)
            waits = readings.by_block(arm, log, measure).values()
            for wait in waits:
                axes.plot(wait.ms, y, ">" if wait.censored else "|", color=colour, markersize=6)
            if (typical := median_length(waits)) and not typical.censored:
                axes.plot(typical.ms, y, marker, color=colour, markersize=7, alpha=0.75)
    for band in range(1, len(readings.logs)):
        axes.axhline(band - 0.62, color="#DDDDDD", linewidth=0.8)
    name_rows(axes, [_label(log) for log in readings.logs])
    unit = "ms" if measure.endswith("_ms") else "MiB"
    axes.set(xscale="log", xlabel=f"{NAME[measure]} ({unit}, log scale)")
    _legend(axes, readings, arms)


def plot_growth(axes: Axes, readings: Readings, fits: Sequence[GrowthFit]) -> None:
    """A panel for each kind of size that was varied."""
    figure, kinds = axes.figure, list(dict.fromkeys(fit.against for fit in fits))
    axes.remove()
    panels = figure.subplots(len(kinds), squeeze=False)[:, 0]
    for fit in fits:
        panel, (colour, marker) = panels[kinds.index(fit.against)], _look(readings, fit.arm)
        panel.set(xscale="log", xlabel=fit.against.replace("_", " "))
        panel.set(yscale="log", ylabel=f"{NAME[fit.measure]} (ms)")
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
    handles = []
    for arm in arms:
        colour, marker = _look(readings, arm)
        handles.append(Line2D([], [], color=colour, marker=marker, ls="", label=_label(arm)))
    legend_below(axes, handles=handles)


def _label(name: str) -> str:
    """A long name keeps both ends, as names often differ only at one."""
    text = printable(name)
    return text if len(text) <= 40 else f"{text[:20]}…{text[-19:]}"
