"""One cold turn in the real harness, through the scheduler, saved as soon as it is known."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from dshlab.diagnosis.tracing.table import trace_logs
from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.experiment.process import ProcessRun, Stage, run_process
from dshlab.harness import Harness, Setup
from dshlab.harness.model.wire import Reply
from dshlab.stats.length import Length
from dshlab.studies.calibration.measuring.draft import text_of_price
from dshlab.studies.calibration.measuring.engine import PatchRows
from dshlab.studies.calibration.measuring.search import RunFailed
from dshlab.studies.calibration.measuring.variants import Variant
from dshlab.studies.calibration.records import Level, Phase, SweepNote, SweepRow, SweepRun

# A stock harness loads a million seq in about 2 s. One load must not use up the whole limit.
_MAX_LOAD_S = 60.0
_UNNAMED = "an unnamed plugin"
_WORKING = ("completed", "timeout")
_FAILED_TURN = "A turn started, but failed. `dshlab blame SESSION` with the same options says why."


class Runner:
    def __init__(
        self,
        setup: Setup,
        scratch: Path,
        scheduler: Scheduler,
        session_seq: int,
        save: Callable[[SweepRow], None],
    ) -> None:
        self.runs: list[SweepRun] = []
        self.overhead_s = 0.0
        self.save = save
        self._setup, self._scheduler, self._session_seq = setup, scheduler, session_seq
        self._scratch = scratch
        self._written: Variant | None = None
        self._said: set[str] = set()

    def cold_turn(self, variant: Variant, level: Level, phase: Phase, timeout_s: float) -> SweepRun:
        setup = replace(self._setup, hold_network=True) if phase == "network" else self._setup
        # One warm turn tells whether the wait comes only after a restart.
        with_warm = phase == "confirm" and all(run.warm_ms is None for run in self.runs)
        return self._saved(self._run(variant, setup, level, phase, timeout_s, warm=with_warm))

    def turn_under(
        self,
        rows: PatchRows,
        variant: Variant,
        timeout_s: float,
        *,
        summary_tokens: int,
        compact_first: bool,
    ) -> tuple[SweepRun, Path | None]:
        """A cold turn with the rows applied, and the log that the harness leaves, if it goes on."""
        kept = self._scratch / f"proof-{len(self.runs)}.zstd"

        def after(harness: Harness, stage: Stage) -> None:
            if stage == "open":
                harness.model.summary = Reply(text_of_price(summary_tokens))
                if compact_first:
                    harness.compact(timeout_s=self._scheduler.timeout_s(_MAX_LOAD_S))
            elif stage == "cold":
                shutil.copyfile(harness.log_path(), kept)

        setup = replace(self._setup, patch=(*self._setup.patch, *rows))
        run = self._run(variant, setup, "warn", "proof", timeout_s, after=after)
        if not kept.exists():
            return self._saved(run), None
        turn = trace_logs(kept, workers=1)[0][-1]
        done = turn.compaction_outcomes.split().count("done") if turn.compacting else 0
        seen = structs.replace(run, context_tokens=turn.context_tokens or 0, compactions=done)
        return self._saved(seen), kept

    def _saved(self, run: SweepRun) -> SweepRun:
        self.runs.append(run)
        self.save(run)
        return run

    def _run(
        self,
        variant: Variant,
        setup: Setup,
        level: Level,
        phase: Phase,
        timeout_s: float,
        *,
        warm: bool = False,
        after: Callable[[Harness, Stage], None] = lambda harness, stage: None,
    ) -> SweepRun:
        began_s, log = self._scheduler.elapsed_s, self._scratch / "variant.zstd"
        if variant is not self._written:
            variant.write(log)
            self._written = variant

        def process() -> ProcessRun:
            return run_process(
                setup,
                log,
                warm_turns=int(warm),
                timeout_s=timeout_s,
                open_timeout_s=self._scheduler.timeout_s(_MAX_LOAD_S),
                after=after,
            )

        result = self._scheduler.attempt(process)
        if isinstance(result, Failure):
            raise RunFailed(f"{result.reason}, so one run is missing") from result.error
        if (turn := result.cold) is None:
            raise RunFailed("the session did not open in time, so one run is missing")
        if turn.prestep_ms is None and not turn.timed_out:
            raise RunFailed(f"a turn ended before its first step ({turn.outcome})")
        wait = Length.of_turn(turn.prestep_ms, turn.lower_bound_ms)
        waits_ms = [
            Length.of_turn(each.prestep_ms, each.lower_bound_ms).ms for each in result.turns
        ]
        self.overhead_s = self._scheduler.elapsed_s - began_s - sum(waits_ms) / 1000
        remarks = {*result.not_measured, *[_FAILED_TURN] * (result.outcome not in _WORKING)}
        for sentence in sorted(remarks - self._said):
            self._said.add(sentence)
            self.save(SweepNote(sentence))
        refused = (each for each in result.refusals if each.kind == "network")
        return SweepRun(
            level=level,
            phase=phase,
            seq=variant.shape.seq,
            surface_nodes=turn.surface_nodes,
            extended=variant.shape.seq > self._session_seq,
            returned=not wait.censored,
            prestep_ms=round(wait.ms, 1),
            compaction_ms=round(turn.compaction_ms, 1),
            load_ms=round(result.open.ms, 1),
            surface_tokens=variant.shape.surface_tokens,
            context_tokens=variant.shape.context_tokens,
            warm_ms=round(waits_ms[1], 1) if result.warm else None,
            network_users=tuple(sorted({each.row or _UNNAMED for each in refused})),
            plugins_left_out=result.plugins_left_out,
        )
