"""Preparing a sweep in the real harness, and running it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from dshlab.diagnosis.tracing.table import trace_logs
from dshlab.engine.failure import Failure
from dshlab.engine.process import migrated
from dshlab.engine.scheduler import Scheduler
from dshlab.harness import Setup
from dshlab.harness.copies import prepared_copy
from dshlab.harness.home.placing import selected_preset
from dshlab.log.errors import LabError
from dshlab.log.text import LogText
from dshlab.log.turns import Turn
from dshlab.progress import progress
from dshlab.studies.calibration.analysis.compaction_history import summarise_compactions
from dshlab.studies.calibration.analysis.history import distinct_turns
from dshlab.studies.calibration.measuring.engine import DEEPSEEK_WINDOW_TOKENS, Engine, PatchRows
from dshlab.studies.calibration.measuring.limits import Limits, observe_limits
from dshlab.studies.calibration.measuring.proof import Proof, earlier_rows
from dshlab.studies.calibration.measuring.runner import Runner
from dshlab.studies.calibration.measuring.search import RunFailed, Search
from dshlab.studies.calibration.measuring.session_index import SessionIndex, read_ending
from dshlab.studies.calibration.measuring.variants import Variant, Variants
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    DEFAULT_GROWTH,
    DEFAULT_TIME_LIMIT_S,
    OWN_SESSION,
    SWEEP,
    Budgets,
    Outlook,
    Pace,
    Shape,
    SweepNote,
    SweepRow,
    SweepRun,
    SweepSettings,
)

# The whole command should take at most this many warn budgets. Small budgets cannot, because
# starting the harness takes as long as it does.
_USUAL_BUDGETS, _LEAST_USUAL_S, _REPORT_S = 25, 45.0, 5.0
# In the field logs, 12 of the 85 turns that followed another were cold. A short history is mixed
# with this many turns like those.
_FIELD_COLD_SHARE, _PRIOR_TURNS = 12 / 85, 10
_NEVER_COMPACTS = (
    "On the copy, DSH did not compact by itself, even with a full window of {:,} tokens. Either "
    "that is switched off, or the reply's `maxTokens` and `headroomTokens` leave it no room."
)

T = TypeVar("T")


def record_sweep(
    log: Path | str,
    directory: Path,
    setup: Setup | None = None,
    budgets: Budgets = DEFAULT_BUDGETS,
    *,
    time_limit_s: float | None = None,
    growth: float = DEFAULT_GROWTH,
    history: Sequence[Turn] = (),
    subject: str = OWN_SESSION,
) -> None:
    """Sweep a copy of `log` and write the records. The limit leaves out a first-use download.

    `history` holds turns of the user's other sessions, for their restarts and compactions.
    """
    usual_s = max(_LEAST_USUAL_S, _USUAL_BUDGETS * budgets.warn_ms / 1000 - _REPORT_S)
    limit_s = time_limit_s or max(DEFAULT_TIME_LIMIT_S, 2 * usual_s)
    with prepared_copy(log, setup or Setup()) as copy:
        setup, path = copy.setup, copy.path
        copy.build.command(stock_node=setup.stock_node or setup.web)  # Any download comes first.
        scheduler = Scheduler("calibrate", time_limit_s=limit_s)
        if LogText(path).header.version < copy.build.log_format:
            # Once, so that sizes are in the seq that this build will see.
            path = _required(migrated(copy.path, setup, copy.scratch))

        index = SessionIndex(path)
        whole, turns = read_ending(path, index.whole_rows), trace_logs(path, workers=1)[0]
        window = next(
            (turn.context_window for turn in reversed(turns) if turn.context_window), None
        )
        request, preset = whole.request_header.get("config"), selected_preset(path)
        engine = Engine(
            index.header.version, window or DEEPSEEK_WINDOW_TOKENS, (request or {}).get("maxTokens")
        )
        with_model = replace(setup, patch=(*setup.patch, *engine.model_rows()))

        def limits_with(rows: PatchRows) -> Limits | Failure:
            patched = replace(with_model, patch=(*with_model.patch, *rows))
            return scheduler.attempt(
                lambda: observe_limits(patched, engine.window_tokens, request, preset)
            )

        def rows_for(threshold_tokens: int, retained_tokens: int) -> tuple[PatchRows, int]:
            rows = engine.rows(now.config, threshold_tokens, retained_tokens)
            return earlier_rows(rows, now, limits_with)

        now = _required(limits_with(()))
        limit_tokens = now.threshold_tokens or engine.window_tokens
        # In the web app, the row that we enable has no pruner beside it.
        variants = Variants(index, whole, limit_tokens, pruned=not now.is_web)
        planned = variants.grown_to(round(growth * index.session_seq))
        settings = SweepSettings(
            budgets=budgets,
            subject=subject,
            session_id=index.header.id,
            format=index.header.version,
            session_seq=index.session_seq,
            release=copy.build.version,
            plugins=[plugin.path.name for plugin in setup.plugins],
            profile=setup.profile.name if setup.profile else None,
            time_limit_s=limit_s,
            first_compaction_seq=index.first_compaction_seq,
            adaptations=copy.adaptations,
            web=now.is_web,
            outlook=Outlook(
                present=whole.shape,
                planned=planned.shape,
                context_window=engine.window_tokens,
                window_is_recorded=window is not None,
                stock_limit_tokens=limit_tokens,
                line=variants.line,
                pace=_pace(index, distinct_turns([*turns, *history])),
            ),
        )
        with SWEEP.create(directory, settings) as save, progress("calibrate", None) as bar:

            def save_and_show(row: SweepRow) -> None:
                save(row)
                if isinstance(row, SweepRun):
                    bar.note = f"the last at {row.seq:,} seq"
                    bar.update()

            if now.threshold_tokens is None:
                save(SweepNote(_NEVER_COMPACTS.format(engine.window_tokens)))
            runner = Runner(with_model, copy.scratch, scheduler, index.session_seq, save_and_show)
            proof = Proof(runner, variants, rows_for, setup.profile, budgets.warn_ms)
            sessions = _Sessions(variants, planned, proof)
            try:
                Search(
                    runner, sessions, budgets, scheduler, None if time_limit_s else usual_s
                ).run()
            except RunFailed as failure:
                save(SweepNote(f"The first run stopped: {failure}."))
                detail = f" {failure.__cause__}" if failure.__cause__ else ""
                raise LabError(f"Nothing could be measured: {failure}.{detail}") from None


def _required(result: T | Failure) -> T:
    if isinstance(result, Failure):
        raise LabError(f"Nothing could be measured: {result.reason}. {result.error}")
    return result


def _pace(index: SessionIndex, turns: Sequence[Turn]) -> Pace:
    own_turns = max(1, sum(step.opens_turn for step in index.steps))
    later = [turn for turn in turns if turn.state in ("cold", "warm")]
    cold = sum(turn.state == "cold" for turn in later) + _FIELD_COLD_SHARE * _PRIOR_TURNS
    return Pace(
        seq_a_turn=sum(step.length_seq for step in index.steps) / own_turns,
        surface_tokens_a_turn=max(1, sum(sum(step.prices()) for step in index.steps)) / own_turns,
        steps_a_turn=len(index.steps) / own_turns,
        cold_share=cold / (len(later) + _PRIOR_TURNS),
        compaction_ms=summarise_compactions(turns).mean_ms,
    )


class _Sessions:
    """The `Sessions` of a search, made from a log."""

    def __init__(self, variants: Variants, planned: Variant, proof: Proof) -> None:
        self.present, self.planned = variants.present(), planned
        self._variants, self._proof = variants, proof

    @cached_property
    def prefixes(self) -> Sequence[Variant]:
        return self._variants.prefixes()

    def contexts(self) -> Sequence[Variant]:
        return self._variants.contexts(self.planned.shape)

    def prove(self, largest: Shape) -> bool:
        return self._proof.holds_for(largest)

    def controls(self) -> Sequence[Variant]:
        return [
            self._variants.grown_to(run.seq)
            if run.seq >= self.present.shape.seq
            else min(self.prefixes, key=lambda each: abs(each.shape.seq - run.seq))
            for run in self._proof.runs[:-1]
        ]
