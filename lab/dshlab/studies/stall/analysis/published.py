"""The published table beside our nearest arms, and which cause fits it best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dshlab.stats.length import Length
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.records import REPORTED_RELEASE, Cause, Rules, Step, stalling_arm

Fit = Literal["fits", "too fast", "too slow", "untested"]
# Where a row may be at several sizes, the kindest outcome counts.
_KINDEST_FIRST: tuple[Fit, ...] = ("fits", "untested", "too fast", "too slow")


@dataclass(frozen=True, slots=True)
class PublishedRow:
    step: Step
    seqs: tuple[int, ...]  # Several where the report does not say which.
    wait: Length
    as_published: str


@dataclass(frozen=True, slots=True)
class Match:
    fit: Fit
    seq: int | None = None  # Of our nearest arm. None if `wait` is a cap, at any size.
    wait: Length | None = None


@dataclass(frozen=True, slots=True)
class TableFit:
    rows: Sequence[PublishedRow]
    matches: dict[Cause, list[Match]]
    best: Cause | None  # None if no cause leads by enough rows.

    def count(self, cause: Cause, *fits: Fit) -> int:
        return sum(match.fit in fits for match in self.matches[cause])

    def misfits(self, cause: Cause) -> int:
        return self.count(cause, "too fast", "too slow")


def compare_table(observed: Observed, rows: Sequence[PublishedRow]) -> TableFit:
    matches = {cause: [_match(observed, cause, row) for row in rows] for cause in observed.causes}
    common = [
        row for row in zip(*matches.values(), strict=True) if all(m.fit != "untested" for m in row)
    ]
    fitting = {c: sum(row[i].fit == "fits" for row in common) for i, c in enumerate(matches)}
    first, *others = sorted(matches, key=fitting.__getitem__, reverse=True)
    lead_rows = fitting[first] - max((fitting[cause] for cause in others), default=len(rows))
    leads = lead_rows >= observed.design.rules.best_fit_lead_rows
    return TableFit(rows, matches, first if leads and 2 * fitting[first] > len(common) else None)


def _match(observed: Observed, cause: Cause, row: PublishedRow) -> Match:
    rules, surface = observed.design.rules, observed.design.anchor.surface_nodes
    if cause == "remote-call-habit" and row.step in ("cold", "after-compact"):
        return _within_cap(observed, row)
    ours: dict[int, Length] = {}
    for arm in observed.design.arms:
        # Skipping the replay takes the cost out of a cold /compact, and out of nothing after it.
        if row.step == "compact" and "skip-replay" in arm.steps:
            continue
        alike = (arm.treatment, arm.release, arm.size.surface_nodes)
        wait = observed.typical(arm.name, row.step)
        if wait and alike == (cause, REPORTED_RELEASE, surface):
            ours.setdefault(arm.size.seq, wait)
    found = [_nearest(ours, seq, row.wait, rules) for seq in row.seqs]
    return min(found, key=lambda match: _KINDEST_FIRST.index(match.fit))


def _within_cap(observed: Observed, row: PublishedRow) -> Match:
    """A server may take any time, but the cap is the same on every machine and at every size."""
    longest = observed.typical(stalling_arm("remote-call-habit", observed.design.anchor))
    if longest is None or longest.censored:
        return Match("untested")
    return Match("fits" if row.wait.ms <= longest.ms else "too fast", wait=longest)


def _nearest(ours: dict[int, Length], seq: int, published: Length, rules: Rules) -> Match:
    candidates = [size for size in ours if size <= seq * rules.near_within_factor]
    if not candidates:
        return Match("untested")
    size = min(candidates, key=lambda size: abs(math.log(size / seq)))
    wait = ours[size]
    # No wait shortens as the log grows, so a much smaller arm gives a lower bound.
    is_bound = wait.censored or size < seq / rules.near_within_factor
    fit: Fit
    if wait.ms < published.ms / rules.fits_within_factor:
        fit = "untested" if is_bound else "too fast"
    elif published.censored:
        fit = "fits"
    elif wait.ms > published.ms * rules.fits_within_factor:
        fit = "too slow"
    else:
        fit = "untested" if is_bound else "fits"
    return Match(fit, size, wait)
