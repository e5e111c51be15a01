"""The look of every figure. matplotlib takes half a second to load, so it loads on first use."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from dshlab.text import duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# Okabe and Ito's colour-blind safe palette.
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"
PINK, YELLOW, SKY, GREY = "#CC79A7", "#E69F00", "#56B4E9", "#777777"

WIDTH_INCHES = 6.4  # Narrow enough that 10-point labels can be read on a phone.


def draw_svg(draw: Callable[[Axes], None], height_inches: float) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    style = matplotlib.rc_context(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "font.size": 10,
            "legend.fontsize": 9,
            "legend.frameon": False,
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


def legend_below(axes: Axes, columns: int = 2) -> None:
    """A legend that can cover no data."""
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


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
    elif high < 300 * low:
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
