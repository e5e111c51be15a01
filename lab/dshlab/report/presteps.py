"""The figure of cold against warm preSteps."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from dshlab.log.turns import Turn
from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, legend_below, plot_unreturned

_FLOOR_MS = 1  # Log times are whole milliseconds, and a log axis has no zero.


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
    draw([t for t in turns if t.compacting], "compacted first", "s", GREEN, 5)
    draw([t for t in published if t.state == "warm"], "published, warm", "d", GREY, 5)
    draw([t for t in published if t.state == "cold"], "published, cold", "*", "black", 9)
    stalled = [t for t in (*turns, *published) if t.outcome in ("stalled", "open")]
    plot_unreturned(axes, [(t.seq, t.lower_bound_ms) for t in stalled], "black")
    if replay:
        axes.plot(*zip(*replay, strict=True), "--", color=GREY, label="Python replay")
    axes.set(xscale="log", yscale="log", xlabel="session size (seq)", ylabel="preStep (ms)")
    legend_below(axes)
