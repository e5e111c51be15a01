"""Check `calibrate` against planted crossings, refusals included. Every figure is simulated.

Exits 1 if the base history covers under 93%, if the base sweep gives a size that is safe and large
enough in under 93%, or if a case with no answer gets a threshold 5% of the time or more. With the
default numbers of trials, it writes its tables in docs/calibrate.md.

    python benchmarks/calibration_coverage.py [--trials 2000] [--sweeps 200] [--only history|sweep]
"""

import argparse
import sys
from dataclasses import replace

import numpy as np

from dshlab.cli.output import print_table
from dshlab.studies.calibration.analysis.history_threshold import HistoryModel
from dshlab.studies.calibration.records import DEFAULT_BUDGETS, Budgets
from manual import put_table
from planted_history import PlantedHistory
from planted_sweep import PlantedRig, PlantedSweep

MIN_COVERAGE, MAX_FALSE_RATE = 0.93, 0.05
SEED = 2027
HISTORY_TRIALS, SWEEP_TRIALS = 2_000, 200
IN_THE_MANUAL = {
    "base: 10 sessions, 40 turns",
    "affine truth, 40 sessions",
    "no slope",
    "base: seq times nodes, 8% noise",
    "the same, 25% noise",
    "seq alone",
}

BASE = PlantedHistory()
LARGER = replace(BASE, sessions=20, turns=80)
HISTORIES = {
    "base: 10 sessions, 40 turns": BASE,
    "20 sessions, 80 turns": LARGER,
    "200 sessions, 2,000 turns": replace(BASE, sessions=200, turns=2_000),
    "very uneven sessions": replace(BASE, uneven=True),
    "exponent 2": replace(BASE, exponent=2),
    "exponent 2, half of the unreturned unknown": replace(BASE, exponent=2, unknown_share=0.5),
    "heavy-tailed noise": replace(BASE, heavy_tails=True),
    "quantile 0.5, 20 sessions": replace(LARGER, quantile=0.5),
    "quantile 0.99, 20 sessions": replace(LARGER, quantile=0.99),
    "affine truth, 40 sessions": replace(BASE, shape="affine", sessions=40, turns=160),
    "sevenfold step, 20 sessions": replace(LARGER, shape="step"),
}
HISTORIES_WITHOUT_CROSSING = {
    "no slope": replace(BASE, exponent=0),
    "no slope, 200 sessions": replace(BASE, exponent=0, sessions=200, turns=2_000),
    "crossing beyond the data": replace(BASE, crossing_seq=3e6),
}
SWEEPS = {
    "base: seq times nodes, 8% noise": PlantedSweep(),
    "the same, 25% noise": PlantedSweep(noise=0.25),
    "the same, one run in ten takes 3 times as long": PlantedSweep(spikes=0.1),
    "nodes alone": PlantedSweep(seq_power=0),
    "nodes alone, 1 s fixed cost": PlantedSweep(seq_power=0, fixed_ms=1_000),
    "nodes to the power 1.5": PlantedSweep(seq_power=0, node_power=1.5),
    "a cliff in nodes": PlantedSweep(cliff_nodes=100, ms_at_present=100_000),
}
SWEEPS_WITHOUT_THRESHOLD = {
    "seq alone": PlantedSweep(node_power=0),
    "seq squared": PlantedSweep(node_power=0, seq_power=2),
    "flat at the budget": PlantedSweep(ms_at_present=0, fixed_ms=4_800),
    "stock, one run in ten takes 3 times as long": PlantedSweep(ms_at_present=100, spikes=0.1),
    "never returns": PlantedSweep(fixed_ms=1e9),
}


def history_interval(case: PlantedHistory, rng: np.random.Generator) -> tuple[float, float] | None:
    found = HistoryModel(case.draw(rng)[0]).threshold(case.budget_ms, case.quantile)
    return (found.low, found.high) if found.status == "calibrated" else None


def percent(flags: list[bool]) -> str | None:
    return f"{np.mean(flags):.1%}" if flags else None


def to_manual(table: str, columns: list[str], rows: list[list]) -> None:
    shown = [columns, *(row[: len(columns)] for row in rows if row[0] in IN_THE_MANUAL)]
    head, *lines = (f"| {' | '.join(cell or '-' for cell in row)} |" for row in shown)
    put_table("calibrate.md", table, [head, "|---" * len(columns) + "|", *lines])


def check_histories(trials: int) -> bool:
    rows, passed = [], True
    for name, case in (HISTORIES | HISTORIES_WITHOUT_CROSSING).items():
        rng = np.random.default_rng(SEED)
        given = list(filter(None, (history_interval(case, rng) for _ in range(trials))))
        share = len(given) / trials
        if name in HISTORIES_WITHOUT_CROSSING:
            passed &= share < MAX_FALSE_RATE
            given = []
        covered = [low <= case.crossing_seq <= high for low, high in given]
        if case is BASE:
            passed &= bool(np.mean(covered) >= MIN_COVERAGE)
        safe = [low <= case.crossing_seq for low, _ in given]
        width = float(np.median([high / low for low, high in given])) if given else None
        rows.append([name, f"{share:.1%}", percent(covered), percent(safe), width])
    print_table(["history", "given", "covered", "low is safe", "high/low"], rows)
    if trials == HISTORY_TRIALS:
        to_manual("history", ["Cold turns", "Given", "Covered", "Safe"], rows)
    return passed


def check_sweeps(trials: int) -> bool:
    rows, passed, budgets = [], True, DEFAULT_BUDGETS
    for name, case in (SWEEPS | SWEEPS_WITHOUT_THRESHOLD).items():
        rigs = [PlantedRig(case, SEED + trial) for trial in range(trials)]
        found = [rig.calibrate() for rig in rigs]
        warn_seqs, danger_seqs = (
            [each.low if each.status == "calibrated" else None for each in level]
            for level in zip(*(each.thresholds().values() for each in found), strict=True)
        )
        sizes = {
            "tokens": (
                [each.stock.threshold_tokens for each in found],
                case.largest_tokens(budgets),
            ),
            "warnSeq": (warn_seqs, case.largest_seq(budgets)),
            "dangerSeq": (danger_seqs, case.largest_seq(Budgets(budgets.danger_ms))),
        }
        cost = np.median([rig.now_s for rig in rigs]) * 1000 / budgets.warn_ms
        for kind, (emitted, largest) in sizes.items():
            given = [size for size in emitted if size]
            safe = [size <= largest for size in given]
            useful = [size >= 0.6 * largest for size in given]
            if name in SWEEPS_WITHOUT_THRESHOLD and kind == "tokens":
                passed &= len(given) / trials < MAX_FALSE_RATE
            if case == PlantedSweep() and kind != "dangerSeq":
                passed &= bool(np.sum(np.logical_and(safe, useful)) / trials >= MIN_COVERAGE)
            share = f"{len(given) / trials:.1%}"
            rows.append([name, kind, share, percent(safe), percent(useful), cost])
    print_table(["sweep", "size", "given", "safe", "60% of largest", "budgets taken"], rows)
    if trials == SWEEP_TRIALS:
        of_tokens = [[name, *cells] for name, kind, *cells in rows if kind == "tokens"]
        to_manual("sweep", ["Sweep", "Given", "Safe"], of_tokens)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=HISTORY_TRIALS, help="for each history")
    parser.add_argument("--sweeps", type=int, default=SWEEP_TRIALS, help="for each sweep")
    parser.add_argument("--only", choices=["history", "sweep"])
    args = parser.parse_args()
    checks = {"history": (check_histories, args.trials), "sweep": (check_sweeps, args.sweeps)}
    results = [check(n) for name, (check, n) in checks.items() if args.only in (None, name)]
    print("passed" if all(results) else "FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
