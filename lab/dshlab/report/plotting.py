"""The look of every figure. matplotlib takes half a second to load, so it loads on first use."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from dshlab.text import duration

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Okabe and Ito's colour-blind safe palette.
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"
PINK, YELLOW, SKY, GREY = "#CC79A7", "#E69F00", "#56B4E9", "#777777"

# A phone shows a figure 358 px wide, so at this width 10-point text is 11 px high.
WIDTH_INCHES = 4.4
_LEGEND_CHARACTERS = 46  # Of one line across the figure.


def draw_svg(draw: Callable[[Axes], None], height_inches: float) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    style = matplotlib.rc_context(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "font.size": 10,
            "legend.columnspacing": 1,
            "legend.frameon": False,
            "legend.handlelength": 1.5,
            "legend.handletextpad": 0.4,
            "svg.fonttype": "none",
            "svg.hashsalt": "dshlab",  # The same records give the same file.
            "text.parse_math": False,  # A `$` in a plugin's name is no formula.
        }
    )
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
        draw(figure.subplots())
        every_axis = [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
        # Panels that share an axis share its ticks, so the one that names the unit goes last.
        for axis in sorted(every_axis, key=lambda axis: bool(axis.get_label_text())):
            if axis.get_scale() == "log":
                _label_log_axis(axis)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def legend_below(axes: Axes, columns: int = 3, handles: Sequence[Artist] = ()) -> None:
    """A legend that can cover no data, in as many of the `columns` as fit.

    The figure grows by the legend's height, so a long legend does not squeeze the plot.
    """
    figure = cast("Figure", axes.figure)
    handles = handles or axes.get_legend_handles_labels()[0]
    labels = [textwrap.fill(str(handle.get_label()), _LEGEND_CHARACTERS) for handle in handles]
    for tried in range(columns, 0, -1):
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=tried)
        size = legend.get_window_extent()
        if size.width <= figure.bbox.width or tried == 1:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + size.height / figure.dpi)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Name the rows at y = 0, 1, ... from the top. Above its row, a name takes no width from it."""
    paper = {"facecolor": "white", "linewidth": 0, "pad": 0}
    for y, name in enumerate(names):
        axes.text(0, y - 0.45, name, va="center", transform=axes.get_yaxis_transform(), bbox=paper)
    axes.set(yticks=[], ylim=(len(names) - 0.55, -0.7))
    axes.spines["left"].set_visible(False)


def plot_unreturned(
    axes: Axes, turns: Sequence[tuple[float, float | None]], colour: str, label: str = ""
) -> None:
    """Turns that never stepped: an arrow up from each bound, or a cross on top if there is none."""
    prefix = label and f"{label}, "
    if bounded := [(size, bound_ms) for size, bound_ms in turns if bound_ms]:
        sizes, bounds_ms = zip(*bounded, strict=True)
        axes.errorbar(
            sizes,
            bounds_ms,
            yerr=[0.6 * bound_ms for bound_ms in bounds_ms],
            lolims=True,
            fmt="_",
            color=colour,
            label=f"{prefix}at least (n={len(bounded)})",
        )
    if unknown := [size for size, bound_ms in turns if not bound_ms]:
        label = f"{prefix}wait unknown (n={len(unknown)})"
        top_edge = axes.get_xaxis_transform()
        axes.plot(
            unknown, [0.98] * len(unknown), "x", color=colour, transform=top_edge, label=label
        )


def _label_log_axis(axis: Axis) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

    low, high = sorted(axis.get_view_interval())
    if high < 3 * low:
        axis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
    elif high < (30 if axis is axis.axes.xaxis else 300) * low:  # Side by side, fewer labels fit.
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    # A time reads better as "10 s" than as "10k" on an axis of milliseconds.
    label = axis.get_label_text()
    without_unit = label.replace(" (ms)", "").replace("(ms, ", "(")
    axis.set_label_text(without_unit)
    tick = _short if label == without_unit else duration
    axis.set_major_formatter(FuncFormatter(lambda value, _: tick(value)))
    axis.set_minor_formatter(NullFormatter())


def _short(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"
