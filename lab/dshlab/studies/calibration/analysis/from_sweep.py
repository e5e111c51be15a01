"""A whole calibration from the runs of a measured sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dshlab.studies.calibration.analysis import decision as decide
from dshlab.studies.calibration.analysis.compaction_effect import (
    CompactionEffect,
    effect_in_trial,
)
from dshlab.studies.calibration.analysis.decision import Decision
from dshlab.studies.calibration.analysis.guard_config import guard_advice, guard_sizes
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.analysis.stock import (
    LEAST_SURFACE_TOKENS,
    PROOF_TURNS,
    Economy,
    StockAdvice,
    last_proof,
    proof_holds,
    proof_turns,
)
from dshlab.studies.calibration.analysis.sweep_threshold import sweep_threshold
from dshlab.studies.calibration.analysis.wait_model import (
    NOISY_SCATTER,
    WaitModel,
    fit_waits,
    scatter,
)
from dshlab.studies.calibration.records import (
    NETWORK_TEST,
    NOT_EARLIER,
    THRESHOLD_SEARCH,
    TINY_TEST,
    SweepNote,
    SweepRow,
    SweepRun,
    SweepSettings,
)
from dshlab.text import count, duration, percent

_NO_THRESHOLD = "no threshold"
_WHEN_QUIET = "Close busy programs and measure again."
_ONLY_STOCK = "This is for stock DSH: none of your plugins ran. To measure them, add `--profile`."


@dataclass(frozen=True, slots=True)
class SweepAnalysis:
    calibration: Calibration
    runs: list[SweepRun]
    model: WaitModel
    economy: Economy | None  # Only where rows were proved.


def analyse_sweep(settings: SweepSettings, rows: Sequence[SweepRow]) -> SweepAnalysis:
    runs = [row for row in rows if isinstance(row, SweepRun)]
    budgets, outlook = settings.budgets, settings.outlook
    model = fit_waits(runs, budgets.warn_ms)
    warn = sweep_threshold(runs, model, "warn", budgets)
    danger = sweep_threshold(runs, model, "danger", budgets)
    effect = effect_in_trial(runs, budgets.warn_ms)
    # A stage that stopped may lack the repeat that would have overturned its first run.
    went_on = any(run.phase == "context" for run in runs)
    if (stop := _stop_of(rows, TINY_TEST, THRESHOLD_SEARCH)) and not went_on:
        effect = CompactionEffect("unknown", stop)
    on_network = (
        None if _stop_of(rows, NETWORK_TEST) else decide.network_wait(runs, budgets.warn_ms)
    )
    notes = _notes(settings, rows, runs)

    tried, economy = last_proof(rows), None
    if tried and proof_holds(*tried, budgets.warn_ms) and effect.verdict != "unknown":
        proposal, proof = tried
        economy = Economy(outlook, proposal, model, runs)
        stock = StockAdvice(
            reason=f"The cold wait grows with {model.describe()}. The threshold passed its test.",
            threshold_tokens=proposal.threshold_tokens,
            holds_until_seq=proof[-1].seq,
            patch=proposal.patch,
            patch_file=proposal.patch_file,
            instruction=proposal.instruction,
            paste=proposal.paste,
            context_window=outlook.context_window,
            proof=proof_turns(proof, runs),
            trade_off=economy.at(proposal.threshold_tokens),
        )
        decision = decide.with_rows(stock, economy, outlook, warn)
    else:
        obstacle = _obstacle(settings, rows, runs, effect)
        decision = decide.without_rows(runs, warn, effect, obstacle, on_network)
        if decision.kind == "do-nothing" and (stop := _stop_of(rows, NETWORK_TEST)):
            decision = _unfinished(stop)
        stock = StockAdvice(decision.text)
        if decision.kind == "do-nothing" and not (settings.plugins or settings.profile):
            decision = replace(decision, action=_ONLY_STOCK)
    if on_network and on_network not in decision.text:
        notes.insert(0, f"{on_network} No threshold can shorten it.")

    sizes = guard_sizes(warn, danger)
    growth_seq, gains = (
        _guard_growth(settings, stock, economy, sizes[0]) if sizes else (None, False)
    )
    helps = effect.verdict != "does not help"
    config = guard_advice(warn, danger, growth_seq, on_web=settings.web, helps=helps, gains=gains)
    calibration = Calibration(
        method="measured",
        session_id=settings.session_id,
        format=settings.format,
        quantile=budgets.quantile,
        decision=decision,
        stock=stock,
        warn=warn,
        danger=danger,
        compaction=effect,
        config=config,
        policies=None,
        notes=[note for note in notes if note not in decision.text],
    )
    return SweepAnalysis(calibration, runs, model, economy)


def _stop_of(rows: Sequence[SweepRow], *stages: str) -> str | None:
    notes = (row.text for row in rows if isinstance(row, SweepNote))
    return next((note for note in notes if note.startswith(stages)), None)


def _unfinished(*why: str) -> Decision:
    text = " ".join(["The measurement did not finish.", *why])
    longer = ", with a longer `--time-limit`" * ("time limit" in text)
    return Decision("unknown", _NO_THRESHOLD, text, f"Measure again{longer}.")


def _obstacle(
    settings: SweepSettings,
    rows: Sequence[SweepRow],
    runs: Sequence[SweepRun],
    effect: CompactionEffect,
) -> Decision:
    """Why there are no rows, for the case that compaction would help."""
    outlook, budget_ms = settings.outlook, settings.budgets.warn_ms
    notes = [row.text for row in rows if isinstance(row, SweepNote)]
    if (stop := _stop_of(rows, THRESHOLD_SEARCH)) and NOT_EARLIER in stop:
        return Decision("unknown", _NO_THRESHOLD, stop, decide.BLAME)
    if effect.verdict == "unknown" and effect.after_ms is not None:
        return Decision("unknown", _NO_THRESHOLD, effect.reason, _WHEN_QUIET)
    too_slow = not stop and any(
        run.phase in ("after", "context")
        and run.shape.surface_tokens <= 1.5 * LEAST_SURFACE_TOKENS
        and not run.is_within(budget_ms / 2)
        for run in runs
    )
    tried = last_proof(rows)
    proof = tried[1] if tried else []
    missed = not all(run.is_within(budget_ms) for run in proof)
    if too_slow and not tried and scatter(runs, budget_ms) > NOISY_SCATTER:
        text = "No threshold was found, but the machine was too busy to rule one out."
        return Decision("unknown", _NO_THRESHOLD, text, _WHEN_QUIET)
    if (too_slow and not tried) or (len(proof) == PROOF_TURNS and not missed):
        text = (
            f"A threshold would leave too little context. To start within {duration(budget_ms)} at "
            f"{outlook.planned.seq:,} seq, the context would have to be so small that a summary "
            "and the latest messages do not fit in it."
        )
        return Decision("too-little-context", decide.REMOVE_PLUGIN, text, decide.BLAME)
    if tried and missed:
        text = (
            f"A threshold of {tried[0].threshold_tokens:,} tokens was tried on a copy. A cold turn "
            "missed the budget, so that threshold is not given."
        )
        return Decision("unknown", _NO_THRESHOLD, text, _WHEN_QUIET)
    return _unfinished(*([stop] if stop else notes[-1:]))


def _guard_growth(
    settings: SweepSettings, stock: StockAdvice, economy: Economy | None, warn_seq: int
) -> tuple[int, bool]:
    """minGrowthSeq, at which the guard compacts as often as the rows, and whether that gains."""
    if not (economy and stock.trade_off):
        return max(1, warn_seq // 2), False
    pace = settings.outlook.pace
    room_seq = economy.room_tokens * pace.seq_a_turn / pace.surface_tokens_a_turn
    growth_seq = max(1, min(warn_seq, round(room_seq)))
    compacting_s = 100 * pace.seq_a_turn / growth_seq * economy.compaction_ms / 1000
    return growth_seq, stock.trade_off.wait_saved_s > compacting_s


def _notes(
    settings: SweepSettings, rows: Sequence[SweepRow], runs: Sequence[SweepRun]
) -> list[str]:
    """What was not measured comes first, as the terminal shows only the notes that fit."""
    notes = [unseen] if (unseen := decide.instruments_off(runs)) else []
    if left_out := decide.plugins_left_out(runs):
        notes.append(f"The harness did not load {left_out}, so that was not measured.")
    notes += [row.text for row in rows if isinstance(row, SweepNote)]
    openings = (run.trace.wait("open") for run in runs if run.phase == "present")
    load_ms = min((opening.ms for opening in openings if opening), default=0)
    if load_ms > settings.budgets.warn_ms:
        notes.append(
            f"Opening the session took {duration(load_ms)}. That comes before the turn, and the "
            "budget does not cover it. `dshlab blame SESSION` says why."
        )
    if (spread := scatter(runs, settings.budgets.warn_ms)) > NOISY_SCATTER:
        notes.append(
            f"Runs of the same size differed by about {percent(spread)}, so the sizes are "
            "cautious. A quieter machine may allow larger ones."
        )
    if not settings.outlook.window_is_recorded:
        notes.append(
            "The log does not record the model's context window, so DeepSeek's "
            f"{settings.outlook.context_window:,} tokens are assumed."
        )
    if settings.first_compaction_seq:
        notes.append(
            f"The session was compacted at {settings.first_compaction_seq:,} seq. The warn and "
            "danger sizes are for a session like it that is never compacted."
        )
    if compacting := sum(run.cold.compaction_ms > 0 for run in runs if run.phase != "proof"):
        notes.append(
            f"In {count(compacting, 'run')} the harness compacted by itself before the first step. "
            "That time is not counted, because the model was a mock."
        )
    return notes
