"""Check `calibrate` against planted crossings, refusals included. Every figure is simulated.

Exits 1 if the base case of either path covers under 93%, or if a case with no crossing gets a
threshold 5% of the time or more.

    python benchmarks/calibration_coverage.py [--trials 2000] [--only history|sweep]
"""

import argparse
import sys
from dataclasses import replace

import numpy as np

from dshlab.cli.output import print_table
from dshlab.stats.censored_fit import fit_censored
from dshlab.stats.crossing import find_crossing, outside_range
from dshlab.studies.calibration.analysis.compaction_effect import effect_in_trial
from dshlab.studies.calibration.analysis.history_threshold import HistoryModel
from dshlab.studies.calibration.analysis.sweep_threshold import sweep_threshold
from dshlab.studies.calibration.measuring.planted_history import SEQ_A_NODE, PlantedHistory
from dshlab.studies.calibration.records import DEFAULT_BUDGETS, SweepRun
from planted_sweep import PlantedRig, PlantedSweep

MIN_COVERAGE, MAX_FALSE_RATE = 0.93, 0.05
SEED = 2027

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
    "seq and surface, 20 sessions": replace(
        LARGER, exponent=2, surface_noise=0.7, surface_exponent=1
    ),
    "affine truth, 40 sessions": replace(BASE, shape="affine", sessions=40, turns=160),
    "sevenfold step, 20 sessions": replace(LARGER, shape="step"),
}
HISTORIES_WITHOUT_CROSSING = {
    "no slope": replace(BASE, exponent=0),
    "no slope, 200 sessions": replace(BASE, exponent=0, sessions=200, turns=2_000),
    "crossing beyond the data": replace(BASE, crossing_seq=3e6),
}
SWEEPS = {
    "base: quadratic, 8% noise": PlantedSweep(),
    "quadratic, 25% noise": PlantedSweep(noise=0.25),
    "seq times a lumpy surface": PlantedSweep(lumpy=True),
    "linear": PlantedSweep(exponent=1),
    "linear, 2 s fixed cost": PlantedSweep(exponent=1, fixed_ms=2_000),
    "compaction useless": PlantedSweep(left_by_compaction=1),
    "cliff": PlantedSweep(cliff=True, ms_at_reference=100_000),
}
SWEEPS_WITHOUT_CROSSING = {
    "flat at the warn budget": PlantedSweep(ms_at_reference=0, fixed_ms=4_800),
    "stock harness": PlantedSweep(ms_at_reference=100, exponent=1),
    "never returns": PlantedSweep(fixed_ms=1e9),
}


def history_interval(case: PlantedHistory, rng: np.random.Generator) -> tuple[float, float] | None:
    turns, surface = case.draw(rng)
    if not case.surface_exponent:
        found = HistoryModel(turns).threshold(case.budget_ms, case.quantile)
        return (found.low, found.high) if found.status == "calibrated" else None
    fit = fit_censored(turns.sample(np.log(turns.size), np.log(surface)))
    at = (case.crossing_seq / SEQ_A_NODE,)
    crossing = fit and find_crossing(fit, case.budget_ms, case.quantile, at)
    if crossing is None or outside_range(crossing, turns.size):
        return None
    return crossing.low, crossing.high


def percent(flags: list[bool]) -> str | None:
    return f"{np.mean(flags):.1%}" if flags else None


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
    return passed


def check_sweeps(trials: int) -> bool:
    rows, passed, quantile = [], True, DEFAULT_BUDGETS.quantile
    for name, case in (SWEEPS | SWEEPS_WITHOUT_CROSSING).items():
        rigs = [PlantedRig(case, SEED + trial) for trial in range(trials)]
        sweeps = [[row for row in rig.sweep() if isinstance(row, SweepRun)] for rig in rigs]
        verdicts = [effect_in_trial(runs).verdict for runs in sweeps]
        effect = [percent([v == word for v in verdicts]) for word in ("helps", "does not help")]
        longest_s = max(rig.now_s for rig in rigs)
        for level in ("warn", "danger"):
            budget_ms = DEFAULT_BUDGETS.of(level)
            found = [sweep_threshold(runs, level, budget_ms, quantile)[0] for runs in sweeps]
            given = [(rig, each) for rig, each in zip(rigs, found, strict=True) if each.seq]
            share = len(given) / trials
            if name in SWEEPS_WITHOUT_CROSSING:
                passed &= share < MAX_FALSE_RATE
                given = []
            truths = [(rig.crossing_seq(budget_ms, quantile), each) for rig, each in given]
            covered = [each.low <= truth <= each.high for truth, each in truths]
            safe = [each.low <= truth for truth, each in truths]
            useful = [rig.typical_ms(each.low) > 0.4 * budget_ms for rig, each in given]
            if case == PlantedSweep():
                passed &= bool(np.mean(covered) >= MIN_COVERAGE)
            rates = map(percent, (covered, safe, useful))
            rows.append([name, level, f"{share:.1%}", *rates, *effect, longest_s])
    columns = ["sweep", "level", "given", "covered", "low is safe", "low over 40%"]
    print_table([*columns, "helps", "does not help", "longest (s)"], rows)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=2_000, help="for each case")
    parser.add_argument("--only", choices=["history", "sweep"])
    args = parser.parse_args()
    checks = {"history": check_histories, "sweep": check_sweeps}
    results = [check(args.trials) for name, check in checks.items() if args.only in (None, name)]
    print("passed" if all(results) else "FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
