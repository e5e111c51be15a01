"""One cold turn in the real harness, saved as soon as it is known."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.diagnosis.tracing.table import trace_logs
from dshlab.engine.process import SLOW_MACHINE_ALLOWANCE_S, play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Instruments, KeepLog, Script, ScriptStep
from dshlab.harness import Reply, Setup
from dshlab.recorder.trace import FAILURE_WORDS
from dshlab.studies.calibration.measuring.draft import text_of_price
from dshlab.studies.calibration.measuring.engine import PatchRows
from dshlab.studies.calibration.measuring.search import RunFailed
from dshlab.studies.calibration.measuring.variants import Variant
from dshlab.studies.calibration.records import (
    NETWORK_PHASES,
    Level,
    Phase,
    SweepNote,
    SweepRow,
    SweepRun,
)

_FAILED_TURN = "A turn started, but failed. `dshlab blame SESSION` says why."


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
        self.save = save
        self._setup, self._scheduler, self._session_seq = setup, scheduler, session_seq
        self._scratch = scratch
        self._said: set[str] = set()

    def cold_turn(self, variant: Variant, level: Level, phase: Phase, timeout_s: float) -> SweepRun:
        # One warm turn tells whether the wait comes only after a restart.
        with_warm = phase == "confirm" and not any(run.trace.wait("warm") for run in self.runs)
        script = Script(
            steps=("open", "turn", "turn") if with_warm else ("open", "turn"),
            timeout_s=timeout_s,
            instruments=Instruments(linger=False) if phase in NETWORK_PHASES else None,
        )
        setup = replace(self._setup, hold_network=True) if phase == "network" else self._setup
        return self._saved(self._run(variant, setup, script, level, phase))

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
        first: list[ScriptStep] = ["open", "compact"] if compact_first else ["open"]
        script = Script(
            steps=(*first, "turn", KeepLog(kept)),
            timeout_s=timeout_s,
            summary=Reply(text_of_price(summary_tokens)),
        )
        setup = replace(self._setup, patch=(*self._setup.patch, *rows))
        run = self._run(variant, setup, script, "warn", "proof")
        if not kept.exists():
            return self._saved(run), None
        turn = trace_logs(kept, workers=1)[0][-1]
        done = turn.compaction_outcomes.split().count("done") if turn.compacting else 0
        shape = amend(run.shape, context_tokens=turn.context_tokens or 0)
        return self._saved(amend(run, shape=shape, compactions=done)), kept

    def _saved(self, run: SweepRun) -> SweepRun:
        self.runs.append(run)
        self.save(run)
        return run

    def _run(
        self, variant: Variant, setup: Setup, script: Script, level: Level, phase: Phase
    ) -> SweepRun:
        variant.write(log := self._scratch / "variant.zstd")
        patience_s = self._scheduler.timeout_s(SLOW_MACHINE_ALLOWANCE_S)
        run = play(setup, log, replace(script, patience_s=patience_s))
        trace, cold = run.trace, run.trace.wait("cold")
        if trace.failure:
            reason = FAILURE_WORDS[trace.failure]
            raise RunFailed(f"{reason}, so one run is missing") from run.error
        if cold is None or not (cold.is_stuck or (cold.returned and cold.prestep_ms is not None)):
            last = cold or trace.waits[-1]
            reason = f"a run ended before the model was asked ({last.kind}: {last.outcome})"
            raise RunFailed(reason) from run.error
        remarks = {*run.not_measured, *[_FAILED_TURN] * (cold.returned and not cold.works)}
        for sentence in sorted(remarks - self._said):
            self._said.add(sentence)
            self.save(SweepNote(sentence))
        shape = amend(variant.shape, nodes=cold.surface_nodes or variant.shape.nodes)
        return SweepRun(level, phase, shape, trace.in_brief(), shape.seq > self._session_seq)
