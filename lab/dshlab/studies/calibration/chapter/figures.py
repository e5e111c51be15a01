"""The fit over its raw points, and the policy trade-off."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path

from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, YELLOW
from dshlab.stats.crossing import Curve
from dshlab.studies.calibration.analysis.guard_policy import PolicyComparison, PolicyScore
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.analysis.threshold import Durations, Threshold

# More points than this are drawn small and as an image, which keeps the page light.
_MANY_POINTS = 1_000
_ARROW_FROM_POINT = Path(
    [(-0.25, 0), (0.25, 0), (0, 0), (0, 1), (-0.25, 0.65), (0, 1), (0.25, 0.65)],
    [Path.MOVETO, Path.LINETO, Path.MOVETO, Path.LINETO, Path.MOVETO, Path.LINETO, Path.LINETO],
)


def plot_turns(
    axes: Axes, turns: Durations, label: str, color: str, marker: str, *, hollow: bool = False
) -> None:
    """Finished turns as markers, lower bounds as arrows, unknown durations along the top."""
    many = len(turns) > _MANY_POINTS
    scale = 0.3 if many else 1
    size, ms = np.maximum(turns.size, 1), np.maximum(turns.ms, 0.5)
    finished = {"marker": marker, "ms": 5 * scale, "mfc": "none" if hollow else color}
    bound_color = ORANGE if color == BLUE else color
    kinds: list[tuple[str, Any, Any, dict[str, Any]]] = [
        (label, turns.finished, ms, {**finished, "color": color}),
        (
            f"{label}, at least",
            turns.known & ~turns.finished,
            ms,
            {"marker": _ARROW_FROM_POINT, "ms": 20 * scale, "mfc": "none", "color": bound_color},
        ),
        (
            f"{label}, unknown",
            ~turns.known,
            np.full(len(turns), 0.98),
            {"marker": "x", "color": bound_color, "transform": axes.get_xaxis_transform()},
        ),
    ]
    for name, rows, heights, style in kinds:
        if rows.any():
            axes.plot(
                size[rows],
                heights[rows],
                linestyle="none",
                label=f"{name} ({rows.sum():,})",
                alpha=0.35 if many else 0.85,
                rasterized=many,
                **style,
            )


def plot_fit(axes: Axes, calibration: Calibration, curves: Sequence[Curve]) -> None:
    """Add the fitted quantile, the budgets and the thresholds to plotted turns."""
    axes.set(xscale="log", yscale="log", xlabel="session size (seq)", ylabel="cold preStep (ms)")
    for index, curve in enumerate(curves):
        label = None if index else f"fitted {calibration.quantile:g} quantile, 95% band"
        axes.plot(curve.sizes, curve.ms, color="black", linewidth=1.2, label=label)
        axes.fill_between(
            curve.sizes, curve.low_ms, curve.high_ms, color="black", alpha=0.15, lw=0, zorder=2.5
        )
    for level, threshold in calibration.thresholds().items():
        axes.axhline(threshold.budget_ms, color=GREY, linestyle="--", linewidth=0.9)
        axes.annotate(
            f"{level} {threshold.budget_ms / 1000:g} s",
            (0, threshold.budget_ms),
            xycoords=axes.get_yaxis_transform(),
            xytext=(4, 3),
            textcoords="offset points",
            color=GREY,
        )
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom, top * (top / bottom) ** 0.08)  # Room for the arrows.
    left, right = axes.get_xlim()
    axes.set_xlim(left / 1.3, right * 1.3)
    drawn = set()
    for threshold in calibration.thresholds().values():
        if threshold.status != "refused":
            _plot_span(axes, threshold, labelled=threshold.status not in drawn)
            drawn.add(threshold.status)


def _plot_span(axes: Axes, threshold: Threshold, *, labelled: bool) -> None:
    """An open end runs to the edge of the plot."""
    left, right = axes.get_xlim()
    fitted = threshold.status == "calibrated"
    label = "crossing, 95% interval" if fitted else "bracket, no confidence level"
    axes.plot(
        [threshold.low or left, threshold.high or right],
        [threshold.budget_ms] * 2,
        color=PINK if fitted else YELLOW,
        linewidth=4,
        solid_capstyle="butt",
        marker="|",
        markersize=12,
        markeredgewidth=1.5,
        markevery=[end for end, size in enumerate((threshold.low, threshold.high)) if size],
        zorder=3,
        alpha=0.75,
        label=label if labelled else None,
    )


def plot_trade_off(axes: Axes, comparison: PolicyComparison) -> None:
    def place(score: PolicyScore) -> tuple[float, float]:
        assert score.fired_before_share is not None
        return score.compactions_per_100_turns.value, 100 * score.fired_before_share.value

    if comparison.by_min_growth:
        x, y = zip(*(place(score) for _, score in comparison.by_min_growth), strict=True)
        axes.plot(x, y, ".-", color=BLUE, alpha=0.45, label="calibrated, other minGrowthSeq")
    looks = zip(comparison.policies, (GREY, GREEN, ORANGE, BLUE), "Xs^o", strict=False)
    for score, color, marker in looks:
        cost, share = score.compactions_per_100_turns, score.fired_before_share
        assert share is not None
        axes.errorbar(
            *place(score),
            xerr=[[cost.value - cost.low], [cost.high - cost.value]],
            yerr=[[100 * (share.value - share.low)], [100 * (share.high - share.value)]],
            fmt=marker,
            markersize=7 if marker == "o" else 10,
            markerfacecolor=color if marker == "o" else "none",  # Equal policies both show.
            elinewidth=1,
            color=color,
            label=score.policy,
        )
    axes.set(
        xlabel="compactions per 100 turns", ylabel="slow turns fired before (%)", ylim=(-5, 105)
    )
