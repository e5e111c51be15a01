"""Records of an experiment that never ran, so that any result can be planted."""

from itertools import product
from random import Random

from msgspec.structs import replace

from dshlab.studies.experiment.records import (
    EXPERIMENT,
    ArmInfo,
    Ended,
    ExperimentPlan,
    LogInfo,
    ProcessRow,
)


def same(row):
    return row


def timed_out(row, bound_ms=60_000):
    return replace(row, outcome="timeout", lower_bound="cold_ms", cold_ms=bound_ms, warm_ms=None)


def crashed(row):
    return replace(row, outcome="crashed", cold_ms=None, warm_ms=None)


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
            row = ProcessRow(arm, str(size), block, *readings, seq=size[0], surface_nodes=size[1])
            save(edit(row))
        save(Ended(1, False))
    return folder
