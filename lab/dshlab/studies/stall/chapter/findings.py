"""What the reader sees first: the stall, how to tell its causes apart, and what removes it."""

from collections.abc import Iterator
from functools import partial

from dshlab.report.document import Block, Bullets, Figure, Heading, Table, Text
from dshlab.stats.length import Length, median_length
from dshlab.studies.stall.analysis.breakdown import breakdowns
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import TableFit
from dshlab.studies.stall.analysis.signatures import find_signatures, tells_apart
from dshlab.studies.stall.analysis.verdicts import HypothesisVerdict, wait_after
from dshlab.studies.stall.chapter.figures import plot_breakdown, plot_cold_and_warm
from dshlab.studies.stall.chapter.queries import Verdicts, stalls_after_migration
from dshlab.studies.stall.records import RemovedShare, arm_name
from dshlab.studies.stall.words import LABEL, WHAT_IT_DOES, remedy_name
from dshlab.text import count, duration, listed, plain_verdict

_PUBLISHED_REPLAY = "47 ms at 526,383 seq"
_SLOW_STEPS = {
    (False, False): "both are quick",
    (True, False): "`/compact` is slow to start",
    (False, True): "the prompt is still slow",
    (True, True): "both are slow",
}


def cold_and_warm(observed: Observed, table_fit: TableFit) -> Figure | None:
    anchor = observed.design.anchor
    stock = arm_name("stock", anchor)
    if not observed.typical(stock):
        return None
    return Figure(
        "stall-cold-and-warm",
        partial(plot_cold_and_warm, observed=observed, published=table_fit.rows),
        f"A generated session of {anchor.seq:,} seq and {anchor.surface_nodes} surface nodes, on "
        f"release {observed.arms[stock].release}. The plugins are our own test plugins. A dot is "
        "a median, and each small tick is one run.",
        ["measured here", "published by others"],
        height_inches=0.9 + 0.95 * len(observed.causes),
    )


def missing(observed: Observed) -> Iterator[Block]:
    if gaps := observed.gaps():
        yield Table(
            ["release", "why", "arms", "which"],
            [
                [gap.release, gap.reason, len(gap.arms), listed(dict.fromkeys(labels))]
                for gap in gaps
                for labels in [[LABEL[observed.arms[arm].treatment] for arm in gap.arms]]
            ],
            "These were planned, but are missing or incomplete.",
            [],
        )


def telling_apart(observed: Observed) -> Iterator[Block]:
    signatures = find_signatures(observed)
    if len(signatures) < 2:
        return
    yield Heading("How to tell the slow plugins apart")
    yield Bullets([f"The {LABEL[s.plugin]} {WHAT_IT_DOES[s.plugin]}." for s in signatures])
    test = "To test your own plugin, restart DSH, run `/compact`, and then send a prompt."
    if tells_apart(signatures):
        signs = (
            f" If {_SLOW_STEPS[each.slow_steps]}, yours acts like the {LABEL[each.plugin]}."
            for each in signatures
        )
        yield Text(test + "".join(signs))
    else:
        yield Text(f"{test} In this run, that test did not tell all the plugins apart.")
    yield Table(
        ["plugin", "seq", "cold turn", "processor time", "`/compact` starts after", "next prompt"],
        [
            [
                *(LABEL[each.plugin], each.seq, each.cold.text(2)),
                Length(each.cpu_ms).text(2) if each.cpu_ms else None,
                *(each.compact.text(2), each.prompt.text(2)),
            ]
            for each in signatures
        ],
        "Medians. The processor time is that of DSH in the cold turn. "
        "A wait for a server uses none."
        + f" The server answers after {duration(observed.design.rules.server_ms)} here."
        * ("remote-call-habit" in observed.causes),
        ["measured here"],
    )


def remedies(observed: Observed, verdicts: Verdicts) -> Iterator[Block]:
    cells: dict[str, dict[str, str]] = {}
    for each in observed.design.hypotheses:
        test, found = each.test, verdicts[each.name]
        if isinstance(test, RemovedShare) and test.sham_and_stock is None and found.planned:
            remedy, cause = each.name.split("/")
            cells.setdefault(remedy_name(remedy), {})[cause] = _cure(observed, test, found)
    if not cells:
        return
    shown = [cause for cause in observed.causes if any(cause in row for row in cells.values())]
    yield Heading("What removes the wait")
    yield Table(
        ["does this help?", *(LABEL[cause] for cause in shown)],
        [[label, *(row.get(cause) for cause in shown)] for label, row in cells.items()],
        f"The wait before and after, at {observed.design.anchor.seq:,} seq unless stated. Only "
        "compacting when the session opens counts the time of the compaction. Our mock model "
        "writes a summary at once, and a real one does not. A dash was not tested.",
        ["measured here"],
    )
    for arm, cold in stalls_after_migration(observed):
        yield Text(
            f"An upgrade does not rule the stall out. We migrated a session of {arm.size.seq:,} "
            f"seq and {arm.size.surface_nodes} surface nodes to {arm.release}. There the "
            f"{LABEL[arm.treatment]} took {cold.text(2)} cold and "
            f"{observed.typical_text(arm.name, 'warm')} warm "
            f"({count(len(observed.waits(arm.name)), 'run')})."
        )


def _cure(observed: Observed, test: RemovedShare, found: HypothesisVerdict) -> str:
    before, after = observed.typical(test.kept), median_length(wait_after(test, observed).values())
    size = observed.arms[test.kept].size
    where = "" if size == observed.design.anchor else f" at {size.seq:,} seq"
    change = f": {before.text(2)} to {after.text(2)}{where}" if before and after else ""
    return plain_verdict(found.verdict) + change


def where_it_goes(observed: Observed) -> Iterator[Block]:
    if not (bars := breakdowns(observed)):
        return
    yield Heading("Where the time goes")
    stock = bars[0]
    load_ms = observed.typical_part_ms(arm_name("stock", stock.size), "load_ms")
    if stock.cause == "stock" and load_ms:
        yield Text(
            "After a restart, the token meter replays the whole log. "
            f"At {stock.size.seq:,} seq the replay itself takes "
            f"{Length(stock.bare_replay_ms).text(2)}; the public report gives {_PUBLISHED_REPLAY}. "
            "DSH calls it through a proxy, and then it takes "
            f"{Length(stock.bare_replay_ms + stock.proxy_ms).text(2)}. "
            f"Loading the log takes {Length(load_ms).text(2)}, before the turn starts."
        )
    yield Figure(
        "stall-breakdown",
        partial(plot_breakdown, bars=bars),
        "The parts of the cold preStep, with the total on the right. A plugin's part is its time "
        "minus that of its control. The parts come from different runs, so they may not add up.",
        ["measured here"],
        height_inches=0.7 + 0.55 * len(bars),
    )
