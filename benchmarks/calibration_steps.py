"""Plant what context costs, and see how often the threshold from steps is right.

python benchmarks/calibration_steps.py [TRIALS]

With no argument, it also writes its table in docs/calibrate.md.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from dshlab.studies.calibration.analysis.context_cost import SUMMARY_TOKENS, fit_models
from dshlab.studies.calibration.records import TimedStep
from manual import put_table

PROMPT_TOKENS, GROWTH_TOKENS, SUMMARY_MS, COMPACTS_AT_TOKENS = 10_000, 2_500, 20_000, 300_000


@dataclass(frozen=True)
class Case:
    sessions: int = 12
    cached_ms: float = 0.02  # For each token.
    uncached_ms: float = 0.06
    miss_share: float = 0.03
    unevenness: float = 0.4  # The spread of the logarithm of a session's steps.
    drift_ms: float = 400  # The server's load, which neighbouring steps share.
    relative_noise: float = 0


CASES = {
    "Base: 12 sessions of about 100 steps": Case(),
    "5 sessions": Case(sessions=5),
    "Very uneven sessions": Case(unevenness=1.2),
    "A third of the slope": Case(cached_ms=0.006, uncached_ms=0.034),
    "Noise that grows with the wait": Case(relative_noise=0.4),
    "No slope": Case(cached_ms=0, uncached_ms=0),
    "No slope, 5 uneven sessions, strong drift": Case(5, 0, 0, unevenness=1.2, drift_ms=1_500),
}
TRIALS = 1_000
IN_THE_MANUAL = ("Base: ", "5 sessions", "No slope, 5")


def kept_tokens(threshold):
    return PROMPT_TOKENS + SUMMARY_TOKENS + 0.2 * threshold


def true_threshold(case):
    """By search, so that it does not share the product's formula."""
    token_ms = case.cached_ms + case.miss_share * (case.uncached_ms - case.cached_ms)
    threshold = np.arange(20_000, 2_000_000, 100)
    kept = kept_tokens(threshold)
    compaction_ms = SUMMARY_MS + (case.uncached_ms - token_ms) * kept
    compacting_ms = compaction_ms * GROWTH_TOKENS / (threshold - kept)
    return threshold[np.argmin(token_ms * (threshold + kept) / 2 + compacting_ms)]


def history(case, rng):
    """Sessions differ in level, slope and pace. Waits drift, and have a tail with no variance."""
    steps = []
    for session in range(case.sessions):
        length = 3 + int(100 * around_one(rng, case.unevenness))
        drift = lfilter([0.31], [1, -0.95], rng.normal(0, case.drift_ms, length))
        noise_ms = 2_000 * around_one(rng, 0.4) + drift + 500 * rng.pareto(1.5, length)
        slope, pace = around_one(rng, 0.2), GROWTH_TOKENS * around_one(rng, 0.3)
        context, cached = PROMPT_TOKENS, 0
        for noise in noise_ms:
            ms = noise + slope * (case.cached_ms * cached + case.uncached_ms * (context - cached))
            ms = max(50.0, float(ms * around_one(rng, case.relative_noise)))
            is_full = context >= COMPACTS_AT_TOKENS
            summary_ms = SUMMARY_MS * around_one(rng, 0.4) if is_full else None
            tokens = cached, context - cached
            steps.append(TimedStep(f"s{session}", 1, "model", *tokens, ms, 4_000, summary_ms))
            cached = 0 if is_full or rng.random() < case.miss_share else context
            context = int(kept_tokens(context) if is_full else context + rng.exponential(pace))
    return steps


def around_one(rng, spread):
    return float(rng.lognormal(-(spread**2) / 2, spread))


def simulate(case, trials, seed=0):
    """The shares of trials with a threshold and with advice, and of intervals that cover."""
    rng, truth = np.random.default_rng(seed), true_threshold(case)
    results = [fit_models(history(case, rng))[0].result for _ in range(trials)]
    given = [each for each in results if each.threshold_tokens]
    covered = [each.low_tokens <= truth <= (each.high_tokens or np.inf) for each in given]
    advised = sum(each.status == "advised" for each in results)
    return len(given) / trials, advised / trials, np.mean(covered) if given else np.nan


def main(trials):
    print("| Steps | Given | Advised | Covered |\n|---|---|---|---|")
    passed, lines = True, ["| Steps | Advised | Covered |", "|---|---|---|"]
    for name, case in CASES.items():
        given, advised, covered = simulate(case, trials)
        coverage = f"{covered:.1%}" if case.cached_ms else "-"
        print(f"| {name} | {given:.1%} | {advised:.1%} | {coverage} |", flush=True)
        passed &= covered >= 0.93 if case.cached_ms else advised < 0.05
        if name.startswith(IN_THE_MANUAL):
            lines.append(f"| {name} | {advised:.1%} | {coverage} |")
    if trials == TRIALS:
        put_table("calibrate.md", "steps", lines)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else TRIALS))
