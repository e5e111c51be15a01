"""The fit over its raw points, and what compacting saves and costs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import astuple

from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, YELLOW, plot_unreturned
from dshlab.stats.crossing import Curve
from dshlab.studies.calibration.analysis.guard_policy import PolicyComparison, PolicyScore
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.analysis.stock import TradeOff
from dshlab.studies.calibration.analysis.threshold import Durations, Threshold
from dshlab.studies.calibration.analysis.wait_model import WaitModel
from dshlab.studies.calibration.records import Shape
from dshlab.text import duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More points than this are drawn small and as an image, which keeps the page light.
_MANY_POINTS = 1_000
_LINE_POINTS = 60


def plot_turns(
    axes: "Axes", turns: Durations, label: str, color: str, marker: str, *, hollow: bool = False
) -> None:
    done, unreturned = turns.select(turns.finished), turns.select(~turns.finished)
    many = len(turns) > _MANY_POINTS
    if len(done):
        axes.plot(
            np.maximum(done.size, 1),
            np.maximum(done.ms, 0.5),
            marker,
            markersize=1.5 if many else 5,
            markerfacecolor="none" if hollow else color,
            color=color,
            label=f"{label} (n={len(done):,})",
            alpha=0.35 if many else 0.85,
            rasterized=many,
        )
    bounds = zip(unreturned.size.tolist(), np.nan_to_num(unreturned.ms).tolist(), strict=True)
    plot_unreturned(axes, list(bounds), color, "" if len(done) else label)


def plot_wait_model(
    axes: "Axes", model: WaitModel, grown: Sequence[Shape], smaller: Sequence[Shape]
) -> None:
    """A line along the session as it grows, and a dash for each smaller context."""
    sizes = np.array(sorted(set(map(astuple, grown))))
    seqs = np.geomspace(max(1, sizes[0, 0]), sizes[-1, 0], _LINE_POINTS)
    between = np.column_stack([np.interp(seqs, sizes[:, 0], column) for column in sizes.T])
    line_ms = [model.ms(Shape(*size)) for size in between.tolist()]
    axes.plot(seqs, line_ms, color=BLUE, linewidth=1, label="fit")
    if smaller:
        places = [size.seq for size in smaller], list(map(model.ms, smaller))
        axes.plot(*places, "_", color=GREEN, markersize=14)


def plot_fit(axes: "Axes", calibration: Calibration, curve: Curve | None) -> None:
    """Add the fitted quantile, the budgets and the thresholds to plotted turns."""
    axes.set(xscale="log", yscale="log", xlabel="session size (seq)", ylabel="cold wait (ms)")
    if curve:
        label = f"fitted {calibration.quantile:g} quantile"
        axes.plot(curve.sizes, curve.ms, color="black", linewidth=1.2, label=label)
        axes.fill_between(
            curve.sizes, curve.low_ms, curve.high_ms, color="black", alpha=0.15, lw=0, zorder=2.5
        )
    for level, threshold in calibration.thresholds().items():
        axes.axhline(threshold.budget_ms, color=GREY, linestyle="--", linewidth=0.9)
        axes.annotate(
            f"{level} budget, {duration(threshold.budget_ms)}",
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
        if threshold.status != "refused" and threshold.high:
            _plot_span(axes, threshold, labelled=threshold.status not in drawn)
            drawn.add(threshold.status)


def _plot_span(axes: "Axes", threshold: Threshold, *, labelled: bool) -> None:
    """An open end runs to the edge of the plot."""
    left, right = axes.get_xlim()
    fitted = threshold.status == "calibrated"
    label = "budget reached" if fitted else "sizes around budget"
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


def plot_policies(axes: "Axes", comparison: PolicyComparison) -> None:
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
        xlabel="compactions per 100 turns",
        ylabel="slow turns compacted in time (%)",
        ylim=(-5, 105),
    )


def plot_balance(axes: "Axes", curve: Sequence[TradeOff], chosen: TradeOff) -> None:
    thousands = [each.threshold_tokens / 1000 for each in curve]
    saved_s, spent_s = [each.wait_saved_s for each in curve], [each.compacting_s for each in curve]
    axes.plot(thousands, saved_s, color=BLUE, label="waiting saved")
    axes.plot(thousands, spent_s, "--", color=ORANGE, label="time spent compacting")
    at = chosen.threshold_tokens / 1000
    axes.axvline(at, color=GREY, linestyle=":", label="tested threshold")
    axes.plot(at, chosen.wait_saved_s, "o", color=BLUE)
    axes.plot(at, chosen.compacting_s, "s", color=ORANGE)
    top_s = 1.4 * max(1.0, *saved_s, chosen.compacting_s)
    axes.set(
        xlabel="threshold (thousands of tokens)", ylabel="seconds in 100 turns", ylim=(0, top_s)
    )
