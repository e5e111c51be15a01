"""A model of the harness with a known crossing, on which the real search runs in no time."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dshlab.stats.censored_fit import Floats
from dshlab.studies.calibration.measuring.planted_history import SEQ_A_NODE
from dshlab.studies.calibration.measuring.search import CUT_SPACING, DEFAULT_TIME_LIMIT_S, Search
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    Budgets,
    Level,
    Phase,
    SweepNote,
    SweepRun,
)

_START_S = 2.0
_LOAD_S_A_SEQ = 2.2e-6
_SMALLEST_SEQ, _LARGEST_SEQ = 200, 1_000_000
_NODES_AFTER_COMPACTION = 4
# Of the log of a step's length in the field logs: median 193 seq, 90th percentile 1,763.
_STEP_MEAN, _STEP_SPREAD = 5.3, 1.7


@dataclass(frozen=True, slots=True)
class PlantedSweep:
    """A typical cold preStep of `fixed_ms` plus `ms_at_reference` times a power of the size."""

    ms_at_reference: float = 16_000
    reference_seq: float = 45_000
    exponent: float = 2
    fixed_ms: float = 100
    noise: float = 0.08  # Standard deviation of log time.
    cliff: bool = False  # The size-dependent cost appears all at once, at the reference size.
    lumpy: bool = False  # One power of the size is a surface that grows by steps of real lengths.
    left_by_compaction: float = 0.05  # Share of the size-dependent cost.


class PlantedRig:
    """One session of a `PlantedSweep`, with a clock that only its runs advance."""

    def __init__(self, truth: PlantedSweep, seed: int) -> None:
        self.now_s = 0.0
        self._truth, self._rng = truth, np.random.default_rng(seed)
        lengths = np.clip(self._rng.lognormal(_STEP_MEAN, _STEP_SPREAD, 3_000), 20, 23_000)
        self._step_ends = np.cumsum(lengths)

    def sweep(
        self, budgets: Budgets = DEFAULT_BUDGETS, time_limit_s: float = DEFAULT_TIME_LIMIT_S
    ) -> list[SweepRun | SweepNote]:
        count = round(math.log(_LARGEST_SEQ / _SMALLEST_SEQ, CUT_SPACING))
        cuts = np.geomspace(_SMALLEST_SEQ, _LARGEST_SEQ, count).astype(int).tolist()
        rows: list[SweepRun | SweepNote] = []
        Search(self, cuts, budgets, time_limit_s, lambda: self.now_s, rows.append).run()
        return rows

    def typical_ms(self, seq: float | Floats, compacted: bool = False) -> Floats:
        truth = self._truth
        ratio = np.divide(seq, truth.reference_seq)
        growth = (ratio >= 1) * 1.0 if truth.cliff else ratio**truth.exponent
        if truth.lumpy:
            steps = np.searchsorted(self._step_ends, seq) + 1
            growth *= steps / (np.searchsorted(self._step_ends, truth.reference_seq) + 1) / ratio
        share = truth.left_by_compaction if compacted else 1
        return np.asarray(truth.fixed_ms + truth.ms_at_reference * growth * share)

    def crossing_seq(self, budget_ms: float, quantile: float) -> float:
        sizes = np.geomspace(_SMALLEST_SEQ, _LARGEST_SEQ, 20_000)
        over = self.typical_ms(sizes) * math.exp(self._truth.noise * ndtri(quantile)) > budget_ms
        return float(sizes[over].min(initial=math.inf))

    def cold_turn(
        self, level: Level, phase: Phase, seq: int, timeout_s: float, limit_s: float
    ) -> SweepRun:
        load_s, compacted = _START_S + _LOAD_S_A_SEQ * seq, phase == "after"
        ms = float(self.typical_ms(seq, compacted)) * self._rng.lognormal(0, self._truth.noise)
        cut_off_ms = 1000 * min(timeout_s, limit_s - load_s)
        self.now_s += load_s + min(ms, cut_off_ms) / 1000
        nodes = _NODES_AFTER_COMPACTION if compacted else seq // SEQ_A_NODE
        return SweepRun(level, phase, seq, nodes, False, ms <= cut_off_ms, min(ms, cut_off_ms))

    def compact(self, seq: int, limit_s: float) -> None:
        self.now_s += _START_S + 1 + _LOAD_S_A_SEQ * seq
