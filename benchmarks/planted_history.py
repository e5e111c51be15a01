"""Simulated cold turns with a known crossing, to check the method."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri, stdtrit

from dshlab.log.turns import Turn
from dshlab.stats.censored_fit import Floats
from dshlab.studies.calibration.analysis.threshold import Durations

# Users in the stall report gave up after this long.
_PATIENCE_MS = (20_000, 47_000)
SEQ_A_NODE = 320
_HEAVY_TAIL_FREEDOM = 4


@dataclass(frozen=True, slots=True)
class PlantedHistory:
    """Sessions whose cold preStep has its `quantile` at `budget_ms` when seq is `crossing_seq`."""

    sessions: int = 10
    turns: int = 40
    crossing_seq: float = 30_000
    budget_ms: float = 5_000
    quantile: float = 0.9
    exponent: float = 1
    shape: Literal["power", "affine", "step"] = "power"
    session_noise: float = 0.5  # Standard deviations of log time.
    turn_noise: float = 0.5
    heavy_tails: bool = False
    uneven: bool = False
    unknown_share: float = 0  # Of the turns that never return.
    # The surface strays from its usual share of seq by this much; the crossing is at that share.
    surface_noise: float = 0.3
    surface_exponent: float = 0

    def draw(self, rng: np.random.Generator) -> tuple[Durations, Floats]:
        """Return the cold turns and their surface sizes."""
        weights = rng.lognormal(0, 1.2, self.sessions) if self.uneven else None
        spare = self.turns - self.sessions
        others = np.arange(spare) % self.sessions
        if weights is not None:
            others = rng.choice(self.sessions, spare, p=weights / weights.sum())
        session = np.sort(np.concatenate([np.arange(self.sessions), others]))
        typical_seq = np.exp(rng.uniform(math.log(5_000), math.log(300_000), self.sessions))
        spread = np.exp2(rng.uniform(-1, 1, self.turns))
        seq = np.rint(typical_seq[session] * spread).astype(np.float64)
        seq = seq[np.lexsort((seq, session))]
        stray = rng.normal(0, self.surface_noise, self.turns)
        ms = self._quantile_ms(seq) * np.exp(
            self._noise(rng, session) + self.surface_exponent * stray
        )
        patience_ms = rng.uniform(*_PATIENCE_MS, self.turns)
        finished = ms <= patience_ms
        ms = np.rint(np.minimum(ms, patience_ms))
        ms[~finished & (rng.random(self.turns) < self.unknown_share)] = np.nan
        return Durations(seq, ms, finished, session), np.ceil(seq / SEQ_A_NODE * np.exp(stray))

    def draw_turns(self, seed: int, warm_between: int = 0) -> list[Turn]:
        """The same as `trace` would list them, with warm turns as each session grows."""
        rng = np.random.default_rng(seed)
        cold, surface = self.draw(rng)
        turns: list[Turn] = []
        columns = (cold.unit, cold.size, cold.ms, cold.finished, surface)
        for session, seq, ms, finished, nodes in zip(*(c.tolist() for c in columns), strict=True):
            name = f"simulated-{session}"
            last = turns[-1] if turns and turns[-1].session_id == name else None
            number, last_seq = (last.turn, last.seq) if last else (0, 0)
            for step in range(warm_between):
                number += 1
                size = round(last_seq + (seq - last_seq) * (step + 1) / (warm_between + 1))
                warm = Turn(name, number, 0, size, "warm", "stepped", None, None, 0, None)
                warm.state = "warm" if number > 1 else "first"
                warm.prestep_ms = round(39 * rng.lognormal(0, self.turn_noise))
                turns.append(warm)
            turn = Turn(name, number + 1, 0, int(seq), "cold", "stepped", None, None, 0, int(nodes))
            if finished:
                turn.prestep_ms = int(ms)
            else:
                turn.outcome, turn.lower_bound_ms = "stalled", None if math.isnan(ms) else int(ms)
            turns.append(turn)
        return turns

    def _quantile_ms(self, seq: Floats) -> Floats:
        ratio = seq / self.crossing_seq
        if self.shape == "step":  # Sevenfold, with the budget halfway up.
            return self.budget_ms * np.where(ratio > 1, math.sqrt(7), 1 / math.sqrt(7))
        growth = ratio**self.exponent
        return self.budget_ms * (0.3 + 0.7 * growth if self.shape == "affine" else growth)

    def _noise(self, rng: np.random.Generator, session: np.ndarray) -> Floats:
        """Log noise, shifted so that its `quantile` is zero."""
        spread = math.hypot(self.session_noise, self.turn_noise)
        noise = rng.normal(0, self.session_noise, self.sessions)[session]
        noise += rng.normal(0, self.turn_noise, self.turns)
        if not self.heavy_tails:
            return np.asarray(noise - spread * ndtri(self.quantile))
        # Student's t, scaled to the same variance.
        freedom = _HEAVY_TAIL_FREEDOM
        noise = noise / np.sqrt(rng.chisquare(freedom, self.turns) / freedom)
        shifted = noise - spread * stdtrit(freedom, self.quantile)
        return np.asarray(shifted * math.sqrt((freedom - 2) / freedom))
