"""What the cost of context means for the user: a sentence for each model, and the decision."""

from collections.abc import Sequence

from dshlab.studies.calibration.analysis.context_cost import ContextCost
from dshlab.studies.calibration.analysis.decision import TOO_LITTLE_HISTORY, Decision
from dshlab.studies.calibration.analysis.stock import StockAdvice
from dshlab.studies.calibration.records import RowsTrial
from dshlab.text import count, duration, percent, rounded

_NO_ADVICE = "The steps in these logs give no clear reason to compact earlier."
_LOSES_DETAIL = "Compacting loses detail: the model keeps only a summary of older messages."


def advised_model(costs: Sequence[ContextCost]) -> ContextCost | None:
    """The most used of the models on which a change is worth it."""
    return next((each for each in costs if each.status == "advised"), None)


def advise(
    costs: Sequence[ContextCost], trial: RowsTrial | None, so_far: Decision
) -> tuple[Decision, StockAdvice]:
    """A slow plugin or a failing compaction in `so_far` comes before a better threshold."""
    cost = advised_model(costs)
    if cost is None:
        return so_far, StockAdvice(_NO_ADVICE)
    if trial and (trial.model, trial.asked_tokens) != (cost.model, cost.threshold_tokens):
        trial = None  # The release that wrote these records advised something else.
    outcome = trial.outcome if trial else "This threshold is untried, so no lines are given."
    reason = (
        f"On `{cost.model}`, compacting at {cost.threshold_tokens:,} tokens would have saved about "
        f"{percent(cost.saved_share or 0)} of the wait for the model. {_LOSES_DETAIL} {outcome}"
    )
    stock = StockAdvice(reason)
    verdict = f"compact at about {cost.threshold_tokens:,} tokens (untried)"
    decision = Decision("untried-threshold", verdict, reason)
    if trial and trial.patch:
        stock = StockAdvice(
            reason,
            trial.threshold_tokens,
            patch=trial.patch,
            instruction=trial.instruction,
            patch_file=trial.patch_file,
            paste=trial.paste or trial.patch,
            context_window=trial.context_window,
        )
        verdict = f"set the threshold to {trial.threshold_tokens:,} tokens"
        decision = Decision("set-threshold", verdict, reason, trial.instruction)
    if so_far.kind == "do-nothing" or so_far.verdict == TOO_LITTLE_HISTORY:
        return decision, stock
    return so_far, stock


def describe(cost: ContextCost) -> str:
    """For a model that has enough steps for a fit."""
    seen = f"`{cost.model}`, {count(cost.steps, 'step')} in {count(cost.sessions, 'session')}:"
    assert cost.ms_per_100k_tokens is not None
    assert cost.compaction_ms is not None
    slope = f"100,000 tokens of context add {cost.ms_per_100k_tokens.text(0.001, ' s')} to a step"
    if cost.status == "no-slope":
        return f"{seen} {slope}. That is no clear cost, so no change is advised."
    basis = "with its lost cache" + ("" if cost.compactions else " (assumed: none was timed)")
    costs = f"{seen} {slope}. A compaction costs {duration(rounded(cost.compaction_ms))} {basis}."
    largest = f"the largest context seen, {cost.largest_context_tokens:,} tokens"
    if cost.saved_ms_a_step is None:
        return f"{costs} The best threshold lies well past {largest}, so no change is advised."
    high = f"{cost.high_tokens:,}" if cost.high_tokens else "past the contexts seen"
    worth = _LOSES_DETAIL if cost.status == "advised" else "That is too small or unsure to advise."
    return (
        f"{costs} A very long session waits least with a threshold of {cost.threshold_tokens:,} "
        f"tokens ({cost.low_tokens:,} to {high}). In these sessions, that would have saved "
        f"{cost.saved_ms_a_step.text(0.001, ' s')} a step. {worth}"
    )
