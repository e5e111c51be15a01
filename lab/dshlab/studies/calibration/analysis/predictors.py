"""Which size predicts a cold turn best, seq or surface, judged on sessions left out of the fit."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from dshlab.stats.bootstrap import Estimate
from dshlab.stats.censored_fit import Floats, fit_censored
from dshlab.stats.crossing import slope
from dshlab.studies.calibration.analysis.history_threshold import HistoryModel
from dshlab.studies.calibration.analysis.threshold import Durations, log_size

SEQ, SURFACE, BOTH, NEITHER = "seq", "surface", "seq and surface", "neither"


@dataclass(frozen=True, slots=True)
class PredictorScore:
    predictors: str
    score: float  # Held-out log-likelihood of a turn, averaged over sessions.
    gain_over_seq: Estimate


@dataclass(frozen=True, slots=True)
class PredictorComparison:
    scores: list[PredictorScore]
    best: str
    turns: int
    sessions: int
    # From the fit on both, which needs the two sizes to vary apart.
    seq_exponent: Estimate | None
    surface_exponent: Estimate | None


def compare_predictors(turns: Durations, surface_nodes: Floats) -> PredictorComparison | None:
    """Score every model on the same turns. Return None if there are too few to fit."""
    usable = turns.known & ~np.isnan(surface_nodes)
    turns, surface_nodes = turns.select(usable), surface_nodes[usable]
    by_seq = HistoryModel(turns).fit
    if by_seq is None:
        return None
    seq, surface = log_size(turns.size), log_size(surface_nodes)
    attempts = {
        NEITHER: fit_censored(turns.sample()),
        SEQ: by_seq,
        SURFACE: fit_censored(turns.sample(surface)),
        BOTH: fit_censored(turns.sample(seq, surface)),
    }
    fits = {name: fit for name, fit in attempts.items() if fit is not None}
    scores = [
        PredictorScore(
            name,
            float(fit.held_out_scores.mean()),
            _mean(fit.held_out_scores - by_seq.held_out_scores),
        )
        for name, fit in fits.items()
    ]
    rivals = [entry for entry in scores if entry.gain_over_seq.low > 0]
    best = max(rivals, key=lambda entry: entry.score).predictors if rivals else SEQ
    # Both sizes must earn their place against surface alone, as they did against seq.
    if best == BOTH and any(entry.predictors == SURFACE for entry in rivals):
        gain = _mean(fits[BOTH].held_out_scores - fits[SURFACE].held_out_scores)
        best = BOTH if gain.low > 0 else SURFACE

    both = fits.get(BOTH)
    return PredictorComparison(
        scores=scores,
        best=best,
        turns=len(turns),
        sessions=len(by_seq.units),
        seq_exponent=slope(both, 0) if both else None,
        surface_exponent=slope(both, 1) if both else None,
    )


def _mean(differences: Floats) -> Estimate:
    """The paired t interval. Its floor keeps rounding from parting two equal models."""
    count, mean = len(differences), float(differences.mean())
    margin = float(scipy.special.stdtrit(count - 1, 0.975) * differences.std(ddof=1)) / math.sqrt(
        count
    )
    margin = max(margin, 1e-6) if mean else margin
    return Estimate(mean, mean - margin, mean + margin)
