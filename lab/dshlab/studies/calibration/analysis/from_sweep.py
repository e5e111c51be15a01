"""A whole calibration from the runs of a measured sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dshlab.log.turns import Turn
from dshlab.stats.crossing import Curve, quantile_curve, slope
from dshlab.studies.calibration.analysis.compaction_effect import effect_in_trial
from dshlab.studies.calibration.analysis.guard_config import guard_config, guard_sizes
from dshlab.studies.calibration.analysis.guard_policy import (
    Candidate,
    PolicyComparison,
    compare_policies,
)
from dshlab.studies.calibration.analysis.history import build_history
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.analysis.sweep_threshold import LocalFit, sweep_threshold
from dshlab.studies.calibration.records import SweepNote, SweepRun, SweepSettings
from dshlab.text import count

# A sweep has no history to replay the guard over, so one is modelled from the session's turns.
# In the field logs, 12 of the 85 turns that followed another were cold.
RESTART_SHARE = 12 / 85
GROWN_TO_DANGER_TIMES = 2
_MODELLED_SESSIONS = 200
_MAX_MODELLED_TURNS_A_SESSION = 400
_SEED = 0


@dataclass(frozen=True, slots=True)
class SweepAnalysis:
    calibration: Calibration
    runs: list[SweepRun]
    curves: list[Curve]


def analyse_sweep(settings: SweepSettings, rows: Sequence[SweepRun | SweepNote]) -> SweepAnalysis:
    runs = [row for row in rows if isinstance(row, SweepRun)]
    budgets = settings.budgets
    warn, warn_fit = sweep_threshold(runs, "warn", budgets.warn_ms, budgets.quantile)
    danger, danger_fit = sweep_threshold(runs, "danger", budgets.danger_ms, budgets.quantile)
    effect = effect_in_trial(runs)
    fits = [
        (local, budget_ms)
        for local, budget_ms in ((warn_fit, budgets.warn_ms), (danger_fit, budgets.danger_ms))
        if local
    ]
    sizes = guard_sizes(warn, danger)
    policies = _modelled_policies(settings, sizes, *fits[0]) if sizes else None
    growth = policies.min_growth_seq if policies else None

    notes = [row.text for row in rows if isinstance(row, SweepNote)]
    if extended := sum(run.extended for run in runs):
        notes.append(
            f"The session has {settings.session_seq:,} seq. For {count(extended, 'run')} past that "
            "it was extended by repeating its own turns."
        )
    compacted_seq = settings.first_compaction_seq
    if compacted_seq and any(run.seq > compacted_seq for run in runs):
        notes.append(
            f"The session was compacted at {compacted_seq:,} seq. Past that size, one that never "
            "was has a larger surface and may be slower."
        )
    if compacting := sum(run.compaction_ms > 0 for run in runs):
        notes.append(
            f"In {count(compacting, 'run')} the harness compacted by itself inside the window. "
            "That time, the mock model's, is not counted."
        )
    calibration = Calibration(
        method="measured",
        format=settings.format,
        quantile=budgets.quantile,
        warn=warn,
        danger=danger,
        compaction=effect,
        config=guard_config(warn, danger, growth, enabled=effect.verdict != "does not help"),
        policies=policies,
        predictors=None,
        notes=notes,
    )
    curves = [
        quantile_curve(local.fit, budgets.quantile, local.sizes.min(), local.sizes.max())
        for local, _ in fits
    ]
    return SweepAnalysis(calibration, runs, curves)


def _modelled_policies(
    settings: SweepSettings, sizes: tuple[int, int], local: LocalFit, budget_ms: float
) -> PolicyComparison:
    """Replay over sessions whose turns are drawn from the real one's, and wait as the fit says."""
    rng = np.random.default_rng(_SEED)
    exponent, final_seq = slope(local.fit).value, GROWN_TO_DANGER_TIMES * sizes[1]
    lengths = np.array(settings.turn_lengths_seq, dtype=np.float64)
    lengths *= max(1, final_seq / _MAX_MODELLED_TURNS_A_SESSION / lengths.mean())
    turns = []
    for session in range(_MODELLED_SESSIONS):
        ends = np.cumsum(rng.choice(lengths, _MAX_MODELLED_TURNS_A_SESSION))
        restarts = rng.random(len(ends)) < RESTART_SHARE
        turns.append(Turn(str(session), 1, settings.format, 0, "first", "stepped", 0, None, 0, 0))
        # One turn past the final size, so that even a session of huge turns has a second.
        for index, seq in enumerate(ends[: np.searchsorted(ends, final_seq) + 1].tolist()):
            cold = bool(restarts[index])
            turns.append(
                Turn(
                    session_id=str(session),
                    turn=index + 2,
                    format=settings.format,
                    seq=round(seq),
                    state="cold" if cold else "warm",
                    outcome="stepped",
                    prestep_ms=budget_ms * (seq / local.crossing.value) ** exponent if cold else 0,
                    lower_bound_ms=None,
                    compaction_ms=0,
                    surface_nodes=None,
                )
            )
    unmoved = np.ones(_MODELLED_SESSIONS)
    candidate = Candidate(*sizes, exponent, unmoved, unmoved)
    return compare_policies(build_history(turns), settings.budgets.warn_ms, candidate)
