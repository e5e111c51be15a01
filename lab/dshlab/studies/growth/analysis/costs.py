"""What the plugin adds to stock at one size: its own time, and what it changes in stock's."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from dshlab.studies.blame.records import State
from dshlab.studies.growth.records import GrowthRun, SessionSize

WaitName = Literal["boot", "first-turn", "later-turn"]
WAITS: dict[WaitName, tuple[State, ...]] = {
    "boot": ("boot",),
    "first-turn": ("open", "cold"),  # Work can move between the two, and the user waits for both.
    "later-turn": ("warm",),
}
# Stock's time at a large size varies by more than a budget, so only a clear change counts.
_CLEAR_RATIO = 1.5
_CLEAR_MS = 25


class Added(NamedTuple):
    """Each list has a figure for each run with the plugin, in ascending order."""

    ms: list[float]
    quiet_ms: list[float]
    cpu_ms: float  # The least.
    slowdown: float  # The fastest time over the fastest quiet time.
    stock_runs: int
    caused_ms: float  # Stock took this much longer with the plugin,
    caused_in: str | None  # mostly here.
    spared_ms: float  # Stock would have done this much of the plugin's work anyway.

    @property
    def changes_stock(self) -> bool:
        return self.caused_ms + self.spared_ms > _CLEAR_MS


def completed(runs: Sequence[GrowthRun], size: SessionSize, with_plugin: bool) -> list[GrowthRun]:
    return [
        r for r in runs if (r.size, r.with_plugin, r.outcome) == (size, with_plugin, "completed")
    ]


def added(runs: Sequence[GrowthRun], size: SessionSize, wait: WaitName) -> Added:
    mine, stock = completed(runs, size, True), completed(runs, size, False)
    changes = _stock_changes(mine, stock, WAITS[wait]) if mine and stock else {}
    caused_ms = sum(ms for ms in changes.values() if ms > 0)
    saved_ms = -sum(ms for ms in changes.values() if ms < 0)
    ms: list[float] = []
    quiet_ms: list[float] = []
    spared_ms = 0.0
    for run in mine:
        charges = [run.charges[state] for state in WAITS[wait]]
        slowdown = max(charges, key=lambda charge: charge.calls_ms).slowdown
        # Only a call can do stock's work. Any other saving is noise in a run without the plugin.
        moved_ms = min(saved_ms, sum(charge.calls_ms for charge in charges) / slowdown)
        ms.append(max(0, sum(c.own_ms for c in charges) - moved_ms * slowdown) + caused_ms)
        quiet_ms.append(max(0, sum(c.own_quiet_ms for c in charges) - moved_ms) + caused_ms)
        spared_ms = max(spared_ms, moved_ms)
    return Added(
        ms=sorted(ms),
        quiet_ms=sorted(quiet_ms),
        cpu_ms=min((sum(r.charges[s].own_cpu_ms for s in WAITS[wait]) for r in mine), default=0),
        slowdown=max(1, min(ms, default=0) / max(1, min(quiet_ms, default=0))),
        stock_runs=len(stock),
        caused_ms=caused_ms,
        caused_in=max(changes, key=changes.__getitem__)[1] if caused_ms else None,
        spared_ms=spared_ms,
    )


def _stock_changes(
    mine: Sequence[GrowthRun], stock: Sequence[GrowthRun], states: Sequence[State]
) -> dict[tuple[State, str], float]:
    """The parts of stock's work whose times with and without the plugin lie well apart."""
    changes = {}
    for state in states:
        for part in sorted(
            {p for run in (*mine, *stock) for p in run.charges[state].stock_quiet_ms}
        ):
            with_ms, without_ms = (
                [run.charges[state].stock_quiet_ms.get(part, 0) for run in arm]
                for arm in (mine, stock)
            )
            is_longer = min(with_ms) > _CLEAR_RATIO * max(without_ms) + _CLEAR_MS
            is_shorter = min(without_ms) > _CLEAR_RATIO * min(with_ms) + _CLEAR_MS
            if is_longer or is_shorter:
                changes[state, part] = min(with_ms) - min(without_ms)
    return changes
