"""The threshold for the harness's own compaction: its proof, and what it saves and costs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from dshlab.stats.length import Length
from dshlab.studies.calibration.analysis.compaction_history import ASSUMED_COMPACTION_MS
from dshlab.studies.calibration.analysis.wait_model import WaitModel
from dshlab.studies.calibration.records import Outlook, Proposal, Shape, SweepRow, SweepRun

PROOF_TURNS = 4
# Below this a summary, the latest messages and one more step do not fit together.
LEAST_SURFACE_TOKENS = 3_000
_LEAST_COMPACTIONS = 2
_JUST_UNDER = 0.9
_CURVE_POINTS = _GROWTH_POINTS = 40


@dataclass(frozen=True, slots=True)
class ProofTurn:
    """A cold turn under the rows, beside the same session grown as far without them."""

    seq: int
    context_tokens: int
    compacted: bool
    wait_ms: float  # Without the compaction's own time.
    wait_without_ms: float | None
    without_is_lower_bound: bool

    @property
    def without(self) -> Length | None:
        if self.wait_without_ms is None:
            return None
        return Length(self.wait_without_ms, self.without_is_lower_bound)


@dataclass(frozen=True, slots=True)
class TradeOff:
    """Modelled, for 100 turns while the session grows to the planned size."""

    threshold_tokens: int
    wait_saved_s: float
    compactions: float  # More than there are now.
    compacting_s: float


@dataclass(frozen=True, slots=True)
class StockAdvice:
    """Where no threshold helps, all but `reason` is empty."""

    reason: str
    threshold_tokens: int | None = None
    holds_until_seq: int | None = None
    patch: str | None = None
    patch_file: str | None = None
    instruction: str | None = None
    paste: str | None = None  # What `instruction` introduces: `patch` in the style of the file.
    context_window: int | None = None
    proof: list[ProofTurn] = field(default_factory=list)
    trade_off: TradeOff | None = None


def proof_holds(proposal: Proposal, proof: Sequence[SweepRun], budget_ms: float) -> bool:
    """Every turn kept the budget, through compactions and just under the threshold."""
    return (
        len(proof) == PROOF_TURNS
        and all(run.is_within(budget_ms) for run in proof)
        and sum(run.compactions > 0 for run in proof) >= _LEAST_COMPACTIONS
        and not proof[-1].cold.compaction_ms
        and _JUST_UNDER <= proof[-1].shape.context_tokens / proposal.threshold_tokens < 1
    )


def last_proof(rows: Sequence[SweepRow]) -> tuple[Proposal, list[SweepRun]] | None:
    starts = [at for at, row in enumerate(rows) if isinstance(row, Proposal)]
    if not starts:
        return None
    proposal, *later = rows[starts[-1] :]
    assert isinstance(proposal, Proposal)
    return proposal, [row for row in later if isinstance(row, SweepRun) and row.phase == "proof"]


def proof_turns(proof: Sequence[SweepRun], runs: Sequence[SweepRun]) -> list[ProofTurn]:
    controls = {run.seq: run for run in runs if run.is_prefix or run.phase == "control"}
    turns = []
    for run in proof:
        near = (each for seq, each in controls.items() if abs(seq - run.seq) <= 0.02 * run.seq + 8)
        control = min(near, key=lambda each: abs(each.seq - run.seq), default=None)
        without = control.length if control else None
        turns.append(
            ProofTurn(
                run.seq,
                run.shape.context_tokens,
                run.compactions > 0,
                run.net_ms,
                without.ms if without else None,
                bool(without and without.censored),
            )
        )
    return turns


class Economy:
    """What other thresholds would save and cost, by the fitted waits and the session's pace."""

    def __init__(
        self, outlook: Outlook, proposal: Proposal, model: WaitModel, runs: Sequence[SweepRun]
    ) -> None:
        self.compaction_ms = outlook.pace.compaction_ms or ASSUMED_COMPACTION_MS
        self._outlook, self._proposal, self._model = outlook, proposal, model
        first, last = (np.array(structs.astuple(end)) for end in (outlook.present, outlook.planned))
        sizes = np.linspace(first, last, _GROWTH_POINTS, dtype=np.int64)
        self._growth = [Shape(*size) for size in sizes.tolist()]
        # Some plugins are slow only after a restart, and some before every step.
        warm_share = next(
            (
                min(1.0, max(0.0, warm.ms - model.fixed_ms) / run.net_ms)
                for run in runs
                if (warm := run.trace.wait("warm"))
            ),
            0.0,
        )
        cold = outlook.pace.cold_share
        self._waits_a_turn = cold + warm_share * max(0.0, outlook.pace.steps_a_turn - cold)

    @property
    def room_tokens(self) -> int:
        """How much the surface can grow between two compactions."""
        return max(1, self._proposal.shape.surface_tokens - self._proposal.kept_tokens)

    def at(self, threshold_tokens: int) -> TradeOff:
        outlook, chosen = self._outlook, self._proposal.shape
        surface = max(1, outlook.line.surface_of(threshold_tokens))
        # A restart finds the context anywhere between two compactions.
        usual = round(surface - self._room_at(threshold_tokens) / 2)
        nodes = round(chosen.nodes * usual / chosen.surface_tokens)
        saved_ms = sum(
            max(0.0, self._model.ms(size) - self._model.ms(Shape(size.seq, nodes, usual, 0)))
            for size in self._growth
            if size.surface_tokens > surface
        )
        saved_s = 100 * self._waits_a_turn * saved_ms / _GROWTH_POINTS / 1000
        more = max(0.0, self._rate(threshold_tokens) - self._rate(outlook.stock_limit_tokens))
        return TradeOff(threshold_tokens, saved_s, more, more * self.compaction_ms / 1000)

    def curve(self) -> list[TradeOff]:
        outlook, chosen = self._outlook, self._proposal.shape
        largest = max(outlook.planned.surface_tokens, 1.5 * chosen.surface_tokens)
        surfaces = np.geomspace(chosen.surface_tokens / 2, largest, _CURVE_POINTS)
        return [self.at(outlook.line.context_of(surface)) for surface in surfaces.tolist()]

    def _room_at(self, threshold_tokens: int) -> float:
        scale = (
            self._outlook.line.surface_of(threshold_tokens) / self._proposal.shape.surface_tokens
        )
        return max(1.0, scale * self.room_tokens)

    def _rate(self, threshold_tokens: int) -> float:
        return 100 * self._outlook.pace.surface_tokens_a_turn / self._room_at(threshold_tokens)
