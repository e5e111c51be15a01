"""Records of an experiment that never ran, so that any result can be planted."""

from itertools import product
from random import Random

import msgspec
from msgspec.structs import replace

from dshlab.recorder.trace import ProcessTrace, Wait
from dshlab.studies.experiment.records import (
    EXPERIMENT,
    ArmInfo,
    ArmProcess,
    Ended,
    ExperimentPlan,
    LogInfo,
)


class Plant(msgspec.Struct):
    """What one process is to show."""

    block: int
    seq: int
    surface_nodes: int
    boot_ms: float
    open_ms: float
    cold_ms: float | None
    warm_ms: float | None
    peak_mib: float
    outcome: str = "completed"  # Of its last wait.
    failure: str | None = None
    plugins_left_out: int = 0
    refusals: int = 0

    def trace(self):
        if self.failure:
            return ProcessTrace(failure=self.failure)
        *earlier, last = (
            Wait(kind=kind, ms=ms, prestep_ms=ms, seq=self.seq, surface_nodes=self.surface_nodes)
            for kind in ("boot", "open", "cold", "warm")
            if (ms := getattr(self, f"{kind}_ms")) is not None
        )
        return ProcessTrace(
            waits=[*earlier, replace(last, outcome=self.outcome, peak_mib=self.peak_mib)],
            plugins_left_out=("broken",) * self.plugins_left_out,
            refusals=self.refusals,
        )


def same(row):
    return row


def timed_out(row, bound_ms=60_000):
    return replace(row, outcome="timeout", cold_ms=bound_ms, warm_ms=None)


def crashed(row):
    return replace(row, outcome="crashed", warm_ms=None)


def not_started(row):
    return replace(crashed(row), open_ms=None, cold_ms=None)


def not_launched(row):
    return replace(row, failure="not-launched")


def made_up(
    folder, mine=same, *, stock=same, control=same, blocks=5, sizes=((999, 9),), noise=0.03, seed=0
):
    """Each of `mine`, `stock` and `control` edits that arm's healthy rows."""
    rng = Random(seed)
    edits = {"stock": stock, "mine": mine, "stock again": control}
    arms = tuple(ArmInfo(name, (), None) for name in ("stock", "mine"))
    logs = tuple(LogInfo(str(size), "s", 0, True) for size in sizes)
    plan = ExperimentPlan(arms, "stock again", logs, blocks, seed, 1, 60, None)
    with EXPERIMENT.create(folder, plan) as save:
        for block, (arm, edit), size in product(range(blocks), edits.items(), sizes):
            readings = [usual * rng.lognormvariate(0, noise) for usual in (600, 50, 100, 15, 250)]
            plant = edit(Plant(block, *size, *readings))
            save(ArmProcess(arm, str(size), block, None, plant.trace()))
        save(Ended(1, False))
    return folder
