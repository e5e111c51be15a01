"""What can cause the stall, and what removes it."""

from collections.abc import Iterator
from functools import partial

from dshlab.report.document import Block, Figure, Heading, Table, Text
from dshlab.stats.wait import Wait, median_wait
from dshlab.studies.stall.analysis.breakdown import breakdowns
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import TableFit
from dshlab.studies.stall.analysis.scaling import cold_points, fit_powers, fit_stock_line
from dshlab.studies.stall.analysis.verdicts import HypothesisVerdict, wait_after
from dshlab.studies.stall.chapter.figures import plot_breakdown, plot_cold_and_warm, plot_growth
from dshlab.studies.stall.chapter.words import LABEL, Verdicts, stalls_after_migration, typical
from dshlab.studies.stall.records import CAUSES, Hypothesis, RemovedShare, arm_name
from dshlab.text import count, number

_PUBLISHED_REPLAY = "47 ms at 526,383 seq"
_REMEDIES = {
    "compact-same-process": "`/compact`, then a turn in the same process",
    "compact-then-restart": "`/compact`, then a restart",
    "compact-at-load": "compact at load, as the guard does",
}
_CURE = {"supported": "cures", "falsified": "does not cure", "inconclusive": "inconclusive"}


def missing(observed: Observed) -> Iterator[Block]:
    if gaps := observed.gaps():
        yield Table(
            ["release", "why", "arms missing or incomplete"],
            [[gap.release, gap.reason, ", ".join(gap.arms)] for gap in gaps],
            "Planned and not recorded. An arm is named treatment/seq x surface/release/first step.",
            [],
        )


def causes(observed: Observed, verdicts: Verdicts, table_fit: TableFit) -> Iterator[Block]:
    anchor = observed.design.anchor
    stock = arm_name("stock", anchor)
    if observed.typical(stock):
        yield Text(
            "The preStep is the wait from sending a prompt to the first step. A turn is cold if it "
            "is the first since the harness loaded the session. Seq counts the events in the log; "
            "the surface is the messages that the model still sees."
        )
        yield Figure(
            "stall-cold-and-warm",
            partial(plot_cold_and_warm, observed=observed, published=table_fit.rows),
            f"One generated v0 log with {anchor.surface_nodes} surface nodes, on release "
            f"{observed.arms[stock].release}. Dots are medians and ticks are fresh processes. A "
            "sham is the same plugin without the costly call. The published warm turn was at "
            "35,236 seq. How near a habit comes to 16 s depends on the surface and the machine.",
            ["measured here", "published by others"],
        )
    yield Heading("What can cause it")
    yield Table(
        ["hypothesis", "predicted", "verdict", "evidence (95% interval)"],
        [
            [found.claim, found.predicted, found.verdict, found.evidence]
            for each in observed.design.hypotheses
            if (found := verdicts[each.name]).planned and not _is_remedy(each)
        ],
        "The excess is the cold preStep minus the warm one." + _left_out(observed, verdicts),
        ["measured here"],
    )
    yield from _where_it_goes(observed)
    yield from _growth(observed)


def remedies(observed: Observed, verdicts: Verdicts) -> Iterator[Block]:
    cells: dict[str, dict[str, str]] = {}
    anchor = observed.design.anchor
    for each in observed.design.hypotheses:
        if isinstance(each.test, RemovedShare) and _is_remedy(each) and verdicts[each.name].planned:
            remedy, cause = each.name.split("/")
            label = _REMEDIES.get(remedy, remedy.replace("release-", "migrate to "))
            label += f" ({len(observed.arms[each.test.removed].blocks)} blocks)"
            cells.setdefault(label, {})[cause] = _cure(observed, each.test, verdicts[each.name])
    if not cells:
        return
    shown = [cause for cause in CAUSES if any(cause in row for row in cells.values())]
    yield Heading("What removes it")
    yield Table(
        ["remedy", *(LABEL[cause] for cause in shown)],
        [[label, *(row.get(cause) for cause in shown)] for label, row in cells.items()],
        f"At {anchor.seq:,} seq unless stated. "
        "The wait before and after, and the share of the cold excess removed, with its 95% "
        "interval. The first row leaves out the time that `/compact` itself takes; compacting at "
        "load includes it. The mock model writes a summary at once; a real one does not.",
        ["measured here"],
    )
    for arm, cold in stalls_after_migration(observed):
        yield Text(
            f"Upgrading does not rule the stall out. On {arm.release}, with a session migrated "
            f"from {arm.size.seq:,} seq and {arm.size.surface_nodes} surface nodes, the "
            f"{LABEL[arm.treatment]} took {cold.text()} cold and "
            f"{typical(observed, arm.name, 'warm')} warm "
            f"({count(len(observed.waits(arm.name)), 'run')})."
        )


def _is_remedy(hypothesis: Hypothesis) -> bool:
    return isinstance(hypothesis.test, RemovedShare) and hypothesis.test.sham_and_stock is None


def _cure(observed: Observed, test: RemovedShare, found: HypothesisVerdict) -> str:
    before, after = observed.typical(test.kept), median_wait(wait_after(test, observed).values())
    size = observed.arms[test.kept].size
    where = "" if size == observed.design.anchor else f" at {size.seq:,} seq"
    change = f"{before.text()} to {after.text()}{where}; " if before and after else ""
    predicted = found.verdict in (found.predicted, "inconclusive")
    surprise = "" if predicted else ", against the prediction"
    return f"{_CURE[found.verdict]}{surprise}: {change}{found.evidence}"


def _left_out(observed: Observed, verdicts: Verdicts) -> str:
    unplanned = sum(not found.planned for found in verdicts.values())
    if not unplanned:
        return ""
    return (
        f" The {observed.design.level} level leaves {unplanned} of the {len(verdicts)} hypotheses "
        "unjudged; `dshlab reproduce stall` judges them all."
    )


def _where_it_goes(observed: Observed) -> Iterator[Block]:
    if not (bars := breakdowns(observed)):
        return
    yield Figure(
        "stall-breakdown",
        partial(plot_breakdown, bars=bars),
        "Where the cold preStep goes, with its total on the right. The replay is timed inside the "
        "window, on the bare meter and through the service proxy; a habit's part is its arm minus "
        "its sham. Parts are medians of different arms, so they need not add up exactly.",
        ["measured here"],
        height_inches=1.3 + 0.5 * len(bars),
    )
    stock = bars[0]
    load_ms = observed.typical_part_ms(arm_name("stock", stock.size), "load_ms")
    if stock.cause == "stock" and load_ms:
        yield Text(
            f"At {stock.size.seq:,} seq the bare replay takes {Wait(stock.bare_replay_ms).text()}; "
            f"the published figure is {_PUBLISHED_REPLAY}. The harness calls it through a service "
            f"proxy, and then it takes {Wait(stock.bare_replay_ms + stock.proxy_ms).text()}. "
            f"Loading the log takes {Wait(load_ms).text()} before the turn starts."
        )


def _growth(observed: Observed) -> Iterator[Block]:
    if not any(fit_powers(observed, cause) for cause in CAUSES):
        return
    waits = [wait for cause in CAUSES for _, wait in cold_points(observed, cause)]
    timeouts = count(sum(wait.censored for wait in waits), "timeout")
    caption = (
        f"{count(len(waits), 'cold turn')} on generated v0 logs, with {timeouts} drawn as arrows. "
        "A cause falls on one line in the panel whose size governs it."
    )
    if line := fit_stock_line(observed):
        caption += (
            f" A straight line gives the stock harness {line.fixed_ms.text(unit=' ms')} plus "
            f"{line.per_item_ms.text(1000, ' µs')} a seq, and misses no size by more than "
            f"{number(100 * max(map(abs, line.residuals)))}%."
        )
    yield Figure(
        "stall-growth", partial(plot_growth, observed=observed), caption, ["measured here"]
    )
