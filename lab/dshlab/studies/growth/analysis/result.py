"""The answer of `growth`, from its records."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from dshlab.display import Tabular
from dshlab.recorder.trace import PluginTime, not_measured
from dshlab.studies.growth.analysis import wording
from dshlab.studies.growth.analysis.costs import WAITS, WaitName, completed, own_ms, own_shares
from dshlab.studies.growth.analysis.law import Law, misfits, near_tie, telling_sizes
from dshlab.studies.growth.analysis.sweep import GateVerdict, GrowthSweep, SweepState
from dshlab.studies.growth.analysis.versions import sweep_of
from dshlab.studies.growth.records import GrowthRun, GrowthSettings, RunOutcome


class SizeCost(msgspec.Struct, frozen=True):
    """What the plugin adds to stock at one size, in the fastest of its runs."""

    seq: int
    surface_nodes: int
    runs: int
    boot_ms: float
    first_turn_ms: float
    later_turn_ms: float
    long_turn_ms: float | None = None

    def rounded(self) -> list[int | None]:
        return [None if value is None else round(value) for value in msgspec.structs.astuple(self)]


class GrowthCheck(Tabular, msgspec.Struct, kw_only=True):
    verdict: GateVerdict
    plugin: str  # The name that it exports.
    package: str  # What its users install, which is its name in all text.
    against: str | None = None  # Then `growth_ms` is from that version to this.
    release: str
    build: str
    budget_ms: float
    growth_ms: float | None = None  # From the smallest size to `seq` and `surface_nodes`.
    wait: WaitName | None = None
    seq: int
    surface_nodes: int
    law: Law | None = None
    near_tie: Law | None = None  # It fits almost as well.
    call: str | None = None  # A service call, or else the same as `where`.
    where: str | None = None
    problem: RunOutcome | None = None
    summary: str = ""
    advice: str | None = None
    notes: tuple[str, ...] = ()
    sizes: list[SizeCost]
    report: Path | None = None
    cpuprofile: Path | None = None

    def table_rows(self) -> Sequence[object]:
        return self.sizes


def analyse_growth(
    settings: GrowthSettings, runs: Sequence[GrowthRun], path: Path | None = None
) -> GrowthCheck:
    """`path` is the plugin's, of which records hold only the last part."""
    sweep = sweep_of(settings, runs).as_judged()
    state = sweep.state()
    loaded = [p for run in runs if run.with_plugin for p in run.trace.plugins if p.is_foreign]
    check = GrowthCheck(
        verdict=state.verdict,
        plugin=loaded[0].name if loaded else settings.plugin,
        package=loaded[0].package if loaded else settings.plugin,
        against=settings.against,
        release=settings.release,
        build=settings.build,
        budget_ms=settings.budget_ms,
        seq=state.size.seq,
        surface_nodes=state.size.surface_nodes,
        notes=wording.notes(sweep),
        sizes=[
            SizeCost(
                *size,
                len(completed(runs, size, True)),
                *(round(sweep.times_ms(size, wait)[0], 1) for wait in sweep.waits),
            )
            for size in sweep.measured_sizes()
        ],
    )
    share = None
    if state.wait is not None:
        check.wait, check.growth_ms = state.wait, round(sweep.growth_ms(state.size, state.wait), 1)
        check.law = None if settings.against else _law(sweep, state, state.wait)
        if check.law and state.verdict == "fail":
            check.near_tie = near_tie(sweep.costs_by_size(state.wait))
        if state.verdict != "pass":
            check.call = check.where = _burdened_part(sweep, state, state.wait)
            share = None if check.where else _steepest_share(sweep, state, state.wait)
    if state.broken and (state.verdict != "fail" or state.wait is None):
        check.problem = state.broken.outcome if state.broken.with_plugin else "missing"
        if check.problem == "hangs" and (stuck := state.broken.trace.stopped):
            share = next(iter(stuck.foreign), None)
    call = None
    if share:
        call = next((c for c in share.calls if c.count and c.ms > share.charged_ms / 2), None)
        check.call, check.where = call.call if call else share.where, share.where
    check.summary = wording.summary(sweep, state, (check.law, check.near_tie), call, check.where)
    check.advice = wording.advice(settings, state, check.law, check.call, path or settings.plugin)
    if off := [name for run in runs for name in run.trace.instruments_off]:
        if check.verdict == "pass":
            check.verdict, check.law = "inconclusive", None
            check.summary = "What was measured stays within the budget."
        check.summary += f" {not_measured(off)}"
    return check


def _law(sweep: GrowthSweep, state: SweepState, wait: WaitName) -> Law | None:
    """A cost within the budget is constant as far as the budget cares."""
    if state.verdict == "pass":
        return "constant"
    costs = sweep.costs_by_size(wait)
    if state.verdict == "fail" and telling_sizes(state.size)[0] in costs:
        return misfits(costs)[0].law
    return None


def _burdened_part(sweep: GrowthSweep, state: SweepState, wait: WaitName) -> str | None:
    """Where most of the growth is, if that is in stock code."""
    changes_ms = sweep.cost(state.size, wait).changes_ms
    if sum(changes_ms.values()) <= max(0, sweep.growth_ms(state.size, wait) / 2):
        return None
    _, part = max(changes_ms, key=changes_ms.__getitem__)
    return f"more work for stock code ({part})"


def _steepest_share(sweep: GrowthSweep, state: SweepState, wait: WaitName) -> PluginTime | None:
    large = completed(sweep.runs, state.size, True)[-1]
    before = (state.size, False) if sweep.settings.against else (sweep.base, True)
    base = completed(sweep.runs, *before)[-1]
    kind = max(
        WAITS[wait], key=lambda k: own_ms(*own_shares(large, [k])) - own_ms(*own_shares(base, [k]))
    )
    return next(iter(own_shares(large, [kind])), None)
