"""A model of the harness with a known cost, on which the real search runs in no time."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from msgspec import structs

from dshlab.engine.scheduler import Scheduler
from dshlab.recorder.trace import ProcessTrace, Wait
from dshlab.studies.calibration.analysis.from_sweep import analyse_sweep
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.analysis.stock import PROOF_TURNS, proof_holds
from dshlab.studies.calibration.measuring.search import Search
from dshlab.studies.calibration.measuring.variants import Variant
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    DEFAULT_TIME_LIMIT_S,
    Budgets,
    ContextLine,
    Level,
    Outlook,
    Pace,
    Phase,
    Proposal,
    Shape,
    SweepRow,
    SweepRun,
    SweepSettings,
)

PRESENT_SEQ = 90_000
_SEQ_A_NODE, _TOKENS_A_NODE = 320, 500
_LINE = ContextLine(9_000, 1.0)
_START_S, _LOAD_S_A_SEQ = 1.5, 2.2e-6
_USUAL_S = 120


def shape_of(seq: float, tokens: float | None = None) -> Shape:
    tokens = seq / _SEQ_A_NODE * _TOKENS_A_NODE if tokens is None else tokens
    nodes = max(1, round(tokens / _TOKENS_A_NODE))
    return Shape(round(seq), nodes, round(tokens), _LINE.context_of(tokens))


def _sizes(smallest: float, largest: float) -> list[float]:
    return np.geomspace(smallest, largest, round(math.log(largest / smallest, 1.03))).tolist()


_PRESENT, _PLANNED = shape_of(PRESENT_SEQ), shape_of(2 * PRESENT_SEQ)
_PREFIXES = [shape_of(seq) for seq in _sizes(200, 1e6)]
_CONTEXTS = [shape_of(_PLANNED.seq, tokens) for tokens in _sizes(300, _PLANNED.surface_tokens)]


@dataclass(frozen=True, slots=True)
class PlantedSweep:
    """A typical cold wait of `fixed_ms`, plus a cost in powers of seq and surface nodes."""

    ms_at_present: float = 16_000
    seq_power: float = 1
    node_power: float = 1
    fixed_ms: float = 100
    cliff_nodes: int | None = None  # The whole cost appears at once, at this many nodes.
    noise: float = 0.08  # Standard deviation of log time.
    spikes: float = 0  # The share of runs that a busy machine makes three times as long.
    warm_share: float = 0  # Of the cost, what every later step pays too.
    compaction_ms: float | None = None

    def typical_ms(self, size: Shape) -> float:
        growth = (size.seq / _PRESENT.seq) ** self.seq_power
        growth *= (size.nodes / _PRESENT.nodes) ** self.node_power
        if self.cliff_nodes:
            growth = size.nodes >= self.cliff_nodes
        return self.fixed_ms + self.ms_at_present * growth

    def largest_seq(self, budgets: Budgets) -> int:
        return max((each.seq for each in self._within(_PREFIXES, budgets)), default=0)

    def largest_tokens(self, budgets: Budgets) -> int:
        """As a threshold, which is the first size that is compacted."""
        return max(
            (each.context_tokens + 1 for each in self._within(_CONTEXTS, budgets)), default=0
        )

    def _within(self, sizes: list[Shape], budgets: Budgets) -> list[Shape]:
        margin = math.exp(self.noise * NormalDist().inv_cdf(budgets.quantile))
        return [size for size in sizes if self.typical_ms(size) * margin <= budgets.warn_ms]


def changed(run: SweepRun, **values: object) -> SweepRun:
    """With other values for fields of the run, its shape, its trace or its cold wait."""

    def amended(struct):
        own = {name: values.pop(name) for name in struct.__struct_fields__ if name in values}
        return structs.replace(struct, **own)

    waits = [amended(wait) if wait.kind == "cold" else wait for wait in run.trace.waits]
    trace = amended(structs.replace(run.trace, waits=waits))
    return amended(structs.replace(run, shape=amended(run.shape), trace=trace))


def _variant(shape: Shape) -> Variant:
    return Variant(shape, lambda path: None)


class PlantedRig:
    """Both the rig and the sessions of a search, with a clock that only its runs advance."""

    present, planned = _variant(_PRESENT), _variant(_PLANNED)
    prefixes = tuple(map(_variant, _PREFIXES))

    def __init__(self, truth: PlantedSweep, seed: int) -> None:
        self.now_s = 0.0
        self.runs: list[SweepRun] = []
        self.rows: list[SweepRow] = []
        self.save = self.rows.append
        self.truth, self._rng = truth, np.random.default_rng(seed)
        self._proof: list[SweepRun] = []
        pace = Pace(3_000, 4_700, 4, 0.14, truth.compaction_ms)
        self.settings = SweepSettings(
            *(
                DEFAULT_BUDGETS,
                "it",
                "<b>id</b>",
                0,
                PRESENT_SEQ,
                "0.1.2rc1",
                ["<i>.mjs"],
                None,
                280,
            ),
            outlook=Outlook(_PRESENT, _PLANNED, 10**6, True, 800_000, _LINE, pace),
        )

    def calibrate(self, time_limit_s: float | None = None) -> Calibration:
        limit_s = time_limit_s or DEFAULT_TIME_LIMIT_S
        scheduler = Scheduler("planted", time_limit_s=limit_s, clock=lambda: self.now_s)
        Search(self, self, DEFAULT_BUDGETS, scheduler, None if time_limit_s else _USUAL_S).run()
        return analyse_sweep(self.settings, self.rows).calibration

    def contexts(self) -> list[Variant]:
        return list(map(_variant, _CONTEXTS))

    def cold_turn(self, variant: Variant, level: Level, phase: Phase, timeout_s: float) -> SweepRun:
        return self._saved(self.drawn(variant.shape, level, phase, timeout_s))

    def drawn(self, size: Shape, level: Level, phase: Phase, timeout_s: float) -> SweepRun:
        truth = self.truth
        ms = truth.typical_ms(size) * self._rng.lognormal(0, truth.noise)
        ms *= 3 if self._rng.random() < truth.spikes else 1
        returned, ms = ms <= 1000 * timeout_s, min(ms, 1000 * timeout_s)
        self.now_s += _START_S + _LOAD_S_A_SEQ * size.seq + ms / 1000
        outcome = "completed" if returned else "timeout"
        waits = [Wait(kind="open", ms=1), Wait(kind="cold", ms=ms, outcome=outcome)]
        waits += [Wait(kind="warm", ms=truth.warm_share * ms)] * (phase == "confirm")
        return SweepRun(level, phase, size, ProcessTrace(waits=waits), size.seq > PRESENT_SEQ)

    def prove(self, largest: Shape) -> bool:
        budget_ms, kept = DEFAULT_BUDGETS.warn_ms, round(0.3 * largest.surface_tokens)
        rows = "- id: compaction-basic\n"
        proposal = Proposal(largest.context_tokens + 1, largest, kept, rows, None, "Add:", rows)
        self.save(proposal)
        self._proof = []
        for number, seq in enumerate(
            np.linspace(PRESENT_SEQ, largest.seq, PROOF_TURNS).tolist(), 1
        ):
            is_last = number == PROOF_TURNS
            run = self.drawn(largest if is_last else shape_of(seq, kept), "warn", "proof", 6.25)
            run = run if is_last else changed(run, compactions=1, compaction_ms=0.1)
            self._proof.append(self._saved(run))
            if not run.is_within(budget_ms):
                break
        return proof_holds(proposal, self._proof, budget_ms)

    def controls(self) -> list[Variant]:
        return [_variant(shape_of(run.seq)) for run in self._proof[:-1]]

    def _saved(self, run: SweepRun) -> SweepRun:
        self.runs.append(run)
        self.save(run)
        return run
