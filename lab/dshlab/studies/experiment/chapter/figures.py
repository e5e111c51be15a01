"""The experiment's plot."""

import textwrap
from itertools import cycle

from matplotlib.axes import Axes

from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, SKY, YELLOW
from dshlab.stats.wait import median_wait
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.chapter.words import NAME
from dshlab.studies.experiment.records import Measure
from dshlab.text import printable

_LOOKS = ((BLUE, "o"), (ORANGE, "s"), (GREEN, "D"), (PINK, "^"), (YELLOW, "v"), (SKY, "P"))


def plot_runs(axes: Axes, readings: Readings, measure: Measure) -> None:
    """A band for each log, and in it a line of marks for each arm."""
    looks = dict(zip(readings.arms, cycle(_LOOKS), strict=False))
    looks[readings.plan.control] = GREY, "o"
    arms = [readings.baseline, readings.plan.control, *readings.arms[1:]]
    handles = []
    for position, arm in enumerate(arms):
        colour, marker = looks[arm]
        handles += axes.plot([], [], marker, color=colour)
        for band, log in enumerate(readings.logs):
            y = band + 0.8 * ((position + 0.5) / len(arms) - 0.5)
            waits = readings.by_block(arm, log, measure).values()
            for wait in waits:
                axes.plot(wait.ms, y, ">" if wait.censored else "|", color=colour, markersize=6)
            if (typical := median_wait(waits)) and not typical.censored:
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
    axes.figure.legend(handles, map(_label, arms), loc="outside lower center", ncols=3)


def _label(name: str) -> str:
    return textwrap.fill(printable(name), 22, max_lines=3, placeholder="…")
