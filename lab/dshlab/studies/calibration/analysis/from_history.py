"""A whole calibration from recorded turns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dshlab.log.turns import Turn
from dshlab.stats.censored_fit import Floats
from dshlab.stats.crossing import Curve, held_out_shifts, quantile_curve, slope
from dshlab.studies.calibration.analysis.compaction_effect import effect_in_history
from dshlab.studies.calibration.analysis.compaction_history import summarise_compactions
from dshlab.studies.calibration.analysis.context_advice import advise
from dshlab.studies.calibration.analysis.context_cost import ContextCost
from dshlab.studies.calibration.analysis.decision import decide_from_history
from dshlab.studies.calibration.analysis.guard_config import guard_advice, guard_sizes
from dshlab.studies.calibration.analysis.guard_policy import Candidate, compare_policies
from dshlab.studies.calibration.analysis.history import (
    History,
    build_history,
    choose_format,
    distinct_turns,
    is_of_the_web_app,
)
from dshlab.studies.calibration.analysis.history_threshold import HistoryModel
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.analysis.threshold import Durations, Threshold
from dshlab.studies.calibration.records import DEFAULT_BUDGETS, Budgets, RowsTrial
from dshlab.text import count


@dataclass(frozen=True, slots=True)
class HistoryAnalysis:
    calibration: Calibration
    history: History
    curve: Curve | None  # Only where a threshold rests on it.


def analyse_history(
    turns: Sequence[Turn],
    budgets: Budgets = DEFAULT_BUDGETS,
    log_format: int | None = None,
    context_costs: Sequence[ContextCost] = (),
    trial: RowsTrial | None = None,
) -> HistoryAnalysis:
    compactions = summarise_compactions(distinct_turns(turns))
    log_format, left_out = choose_format(turns, log_format)
    of_all_formats, turns = turns, [turn for turn in turns if turn.format == log_format]
    history = build_history(turns)
    model = HistoryModel(history.cold_turns(compacted_earlier=False))
    warn = model.threshold(budgets.warn_ms, budgets.quantile)
    danger = model.threshold(budgets.danger_ms, budgets.quantile)

    # Earlier compactions are what part surface from seq, so those turns belong in this comparison.
    cold = history.timed_cold
    effect = effect_in_history(history.durations.select(cold), history.surface_nodes[cold])
    candidate = _candidate(history, model, warn, danger, budgets.quantile)
    notes = _notes(left_out, history.cold_turns(compacted_earlier=True), model, budgets.warn_ms)
    policies, config = None, None
    if len(history):
        policies = compare_policies(history, budgets.warn_ms, candidate, compactions.mean_ms)
    if candidate and policies:
        config = guard_advice(
            warn,
            danger,
            policies.min_growth_seq,
            on_web=is_of_the_web_app(turns),
            helps=effect.verdict != "does not help",
            gains=policies.policies[-1].net_saving_s_per_100_turns[0] > 0,
        )
    # A slow turn counts whatever its format; only its seq cannot be compared.
    whole = build_history(of_all_formats) if left_out else history
    of_turns = decide_from_history(whole, compactions, warn, effect)
    decision, stock = advise(context_costs, trial, of_turns)
    if decision != of_turns:
        notes.append(of_turns.text)
    elif any(cost.status != "too-few" for cost in context_costs) and not stock.paste:
        notes.append(stock.reason)  # Lines to paste bring it with them.
    calibration = Calibration(
        method="history",
        session_id=compactions.stuck_session_id or whole.session_to_examine(budgets.warn_ms),
        format=log_format,
        quantile=budgets.quantile,
        warn=warn,
        danger=danger,
        compaction=effect,
        decision=decision,
        stock=stock,
        config=config,
        policies=policies,
        compaction_history=compactions,
        notes=notes,
        context_costs=list(context_costs),
    )
    curve = None
    if candidate and model.fit:
        sizes = np.maximum(model.known.size, 1)
        curve = quantile_curve(model.fit, budgets.quantile, sizes.min(), sizes.max())
    return HistoryAnalysis(calibration, history, curve)


def _candidate(
    history: History, model: HistoryModel, warn: Threshold, danger: Threshold, quantile: float
) -> Candidate | None:
    sizes = guard_sizes(warn, danger)
    if sizes is None or (fit := model.fit) is None:
        return None

    def shifts(threshold: Threshold) -> Floats:
        factors = np.ones(history.durations.unit.max() + 1)
        if threshold.status == "calibrated":
            factors[fit.units] = held_out_shifts(fit, threshold.budget_ms, quantile)
        return factors

    return Candidate(*sizes, slope(fit).value, shifts(warn), shifts(danger))


def _notes(
    left_out: dict[int, int], compacted: Durations, model: HistoryModel, warn_ms: float
) -> list[str]:
    notes = [
        f"The fit leaves out {count(turns, 'turn')} of format v{version}, which counts seq "
        "differently. "
        f"Pass --format v{version} to calibrate those."
        for version, turns in left_out.items()
    ]
    if unknown := len(model.turns) - len(model.known):
        smallest = model.turns.size[~model.turns.known].min()
        notes.append(
            f"{count(unknown, 'cold turn')} never returned and left no duration, "
            f"the smallest at {smallest:,.0f} seq."
        )
    if slow := int((compacted.over(warn_ms) | ~compacted.known).sum()):
        notes.append(
            f"The fit leaves out {count(len(compacted), 'cold turn')} after a compaction. "
            f"Of those, {slow:,} missed the warn budget or never returned."
        )
    return notes
