"""The cards at the top of the report."""

from collections.abc import Iterator

from dshlab.report.document import Answer
from dshlab.stats.wait import Wait
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import TableFit
from dshlab.studies.stall.analysis.verdicts import is_stall
from dshlab.studies.stall.chapter.words import (
    LABEL,
    WHAT_IT_DOES,
    Verdicts,
    causes_where,
    has,
    judges_habits,
    named,
    newest_release,
    stalls_after_migration,
)
from dshlab.studies.stall.records import SHAM_OF, arm_name
from dshlab.text import count

_WHAT = "What can make the first turn after a restart hang?"


def cards(observed: Observed, verdicts: Verdicts, table_fit: TableFit) -> Iterator[Answer]:
    yield _what_can(observed, verdicts)
    yield from _what_cures(observed, verdicts)
    if any(has(verdicts, habit) for habit in SHAM_OF):
        yield _what_did(table_fit)


def _what_can(observed: Observed, verdicts: Verdicts) -> Answer:
    design = observed.design
    lacking = sum(len(gap.arms) for gap in observed.gaps())
    gap = f" Missing or incomplete: {lacking} of {count(len(design.arms), 'arm')}." * bool(lacking)
    stock = observed.typical(arm_name("stock", design.anchor))
    if stock is None:
        return Answer(_WHAT, "not measured", f"The stock harness was not timed.{gap}")
    text = (
        f"At {design.anchor.seq:,} seq and {design.anchor.surface_nodes} surface nodes, the stock "
        f"harness waits {stock.text()}."
    )
    for habit, does in WHAT_IT_DOES.items():
        if cold := observed.typical(arm_name(habit, design.anchor)):
            text += f" A plugin that {does} (the {LABEL[habit]}) makes it {cold.text()}."
    stock_warm = observed.typical(arm_name("stock", design.anchor), "warm") or Wait(0)
    if is_stall(stock, stock_warm, design.rules):
        return Answer(_WHAT, "the stock harness stalls", text + gap, "bad")
    if any(has(verdicts, habit) for habit in SHAM_OF):
        return Answer(_WHAT, "a plugin can", text + gap, "bad")
    if all(has(verdicts, habit, "falsified") for habit in SHAM_OF):
        return Answer(_WHAT, "not reproduced", text + gap)
    if not judges_habits(verdicts):
        text += " This run is too short to judge plugins; `dshlab reproduce stall --quick` is not."
        return Answer(_WHAT, "not the stock harness, at this size", text + gap)
    return Answer(_WHAT, "inconclusive", text + gap)


def _what_cures(observed: Observed, verdicts: Verdicts) -> Iterator[Answer]:
    cured = causes_where(verdicts, "compact-then-restart")
    uncured = causes_where(verdicts, "compact-then-restart", "falsified")
    if not cured and not uncured:
        return
    sentences = []
    if cured:
        sentences.append(f"With {named(cured, 'or')}, the cure outlasts a restart.")
    if uncured:
        sentences.append(f"With {named(uncured, 'or')}, the wait is back after a restart.")
    release = newest_release(observed)
    if helped := [c for c in causes_where(verdicts, f"release-{release}") if c != "stock"]:
        which = "either habit" if len(helped) == len(SHAM_OF) else named(helped)
        text = f"Upgrading to {release} removes most of the wait with {which}"
        for arm, cold in stalls_after_migration(observed)[-1:]:
            text += f", but the {LABEL[arm.treatment]} still took {cold.text()} there"
            text += f" on a log migrated from {arm.size.seq:,} seq"
        sentences.append(text + ".")
    verdict = "it depends on the cause" if cured and uncured else "yes" if cured else "not for long"
    yield Answer("Does `/compact` cure it?", verdict, " ".join(sentences))


def _what_did(table_fit: TableFit) -> Answer:
    if best := table_fit.best:
        fits, misfits = table_fit.count(best, "fits"), table_fit.misfits(best)
        untested = table_fit.count(best, "untested")
        text = f"The {LABEL[best]} fits the published table best: of {len(table_fit.rows)} rows, "
        text += f"it fits {fits} and misses {misfits}"
        text += f", with {untested} untested." if untested else "."
    else:
        text = "No cause tried in this run fits the published table clearly better than the others."
    text += " That user's log and plugins were never run, so this shows what can happen, no more."
    return Answer("Did a plugin cause the published 16 s stall?", "not shown", text)
