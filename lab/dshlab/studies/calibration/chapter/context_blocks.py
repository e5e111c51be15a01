"""What context costs on each model: the fit, and the trade-off between context and compaction."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dshlab.report.document import Block, Bullets, Figure, Source, Text
from dshlab.report.plotting import BLUE, GREY, ORANGE, legend_below
from dshlab.studies.calibration.analysis import context_cost as rules
from dshlab.studies.calibration.analysis.context_advice import describe
from dshlab.text import count, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN_SHARE = 0.98

METHOD = Text(
    "For each model, the time to the first token is fitted as a line in the cached and the "
    "uncached tokens, by Huber's regression, with a level for each session. Context is priced at "
    "the share of cache misses seen. A compaction costs its own time, and reading again what it "
    f"keeps: the smallest context seen, a summary of {rules.SUMMARY_TOKENS:,} tokens and "
    f"{percent(rules.RETAINED_SHARE)} of the threshold. The 95% intervals come from a jackknife "
    "over sessions, and allow for error in a compaction's time. The saving is modelled: each "
    "session is replayed with the threshold that the others give. A change is advised only if the "
    "fit predicts held-out sessions better than no slope, and the saving is clear and at least "
    f"{percent(rules.WORTHWHILE_SHARE)} of the wait for the model."
)


def context_blocks(fits: Sequence[rules.ModelFit], study: str, source: Source) -> list[Block]:
    told = [describe(fit.result) for fit in fits if fit.costs]
    if too_few := len(fits) - len(told):
        told.append(
            f"For {count(too_few, 'model')} there are too few steps. A fit needs "
            f"{rules.MIN_STEPS} in {rules.MIN_SESSIONS} sessions."
        )
    blocks: list[Block] = [Bullets(told)] if told else []
    for number, fit in enumerate(fits, 1):
        blocks += _figures(fit, f"{study}-model-{number}", source)
    return blocks


def _figures(fit: rules.ModelFit, name: str, source: Source) -> list[Figure]:
    result, costs, slope = fit.result, fit.costs, fit.result.ms_per_100k_tokens
    if costs is None or fit.points is None or slope is None:
        return []
    context, added_ms = fit.points

    def draw_fit(axes: "Axes") -> None:
        ends = np.array([context.min(), context.max()])
        line_s, low_s, high_s = (ms * ends / 1e8 for ms in (slope.value, slope.low, slope.high))
        bottom_s, top_s = np.quantile(added_ms / 1000, [1 - _SHOWN_SHARE, _SHOWN_SHARE])
        shown_s = np.clip(added_ms / 1000, bottom_s, top_s)
        axes.plot(
            context / 1000, shown_s, ".", color=BLUE, alpha=0.4, rasterized=True, label="step"
        )
        axes.plot(ends / 1000, line_s, color="black", label="fit, 95% band")
        axes.fill_between(ends / 1000, low_s, high_s, color="black", alpha=0.15, lw=0)
        axes.set(xlabel="context (thousands of tokens)", ylabel="added to the first token (s)")
        legend_below(axes)

    def draw_trade_off(axes: "Axes") -> None:
        reach, best = rules.REACH * result.largest_context_tokens, costs.best_threshold()
        least = max(1.1 * costs.floor_tokens / (1 - rules.RETAINED_SHARE), min(best, reach) / 3)
        thresholds = np.linspace(least, reach, 100)
        context_s, compacting_s = np.array([costs.step_ms(each) for each in thresholds]).T / 1000
        axes.plot(thresholds / 1000, context_s + compacting_s, color="black", label="both")
        axes.plot(thresholds / 1000, context_s, "-.", color=BLUE, label="context")
        axes.plot(thresholds / 1000, compacting_s, "--", color=ORANGE, label="compactions")
        if result.low_tokens:
            span = result.low_tokens / 1000, (result.high_tokens or reach) / 1000
            axes.axvspan(*span, color=GREY, alpha=0.15, lw=0)
            least_s = sum(costs.step_ms(best)) / 1000
            axes.plot(best / 1000, least_s, "ko", label="least wait, 95% interval")
        axes.set(xlabel="threshold (thousands of tokens)", ylabel="wait a step (s)", ylim=(0, None))
        legend_below(axes)

    caption = (
        f"`{result.model}`: {result.steps:,} steps, without each session's own level and at the "
        f"usual share of cache misses. The highest and lowest {percent(1 - _SHOWN_SHARE)} are "
        f"drawn at the edges. In held-out sessions, the fit changes the error by "
        f"{-(result.held_out_gain or 0):+.0%}."
    )
    figures = [Figure(f"{name}-fit", draw_fit, caption, [source])]
    has_room = costs.kept_tokens(result.largest_context_tokens) < result.largest_context_tokens
    if result.status != "no-slope" and has_room:
        caption = f"`{result.model}`: the modelled wait at each threshold, in a very long session."
        figures.append(Figure(f"{name}-trade-off", draw_trade_off, caption, [source]))
    return figures
