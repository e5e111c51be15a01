"""The runs of a sweep. The instruments of `blame` say whose time is whose."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from msgspec.structs import replace as amend

from dshlab.engine.failure import Failure
from dshlab.engine.scheduler import Scheduler
from dshlab.harness import Setup
from dshlab.progress import progress
from dshlab.studies.blame.analysis.attribution import UNATTRIBUTED, PluginTime, attribute
from dshlab.studies.blame.analysis.ledger import Ledger
from dshlab.studies.blame.analysis.processes import TimedProcess, TimedWait
from dshlab.studies.blame.measuring.run import observe
from dshlab.studies.blame.records import WALL_ERRORS
from dshlab.studies.growth.analysis.sweep import GrowthArm, GrowthSweep
from dshlab.studies.growth.records import (
    AFTER_THE_REQUEST,
    Charge,
    GrowthRun,
    GrowthSettings,
    SessionSize,
)
from dshlab.synth import Recipe, generate

_HANG_S = 15  # Besides a few budgets.
_OPEN_S_PER_SEQ = 5e-5  # Five times what stock takes to open a session.
_NEXT_SIZE_FACTOR = 2  # How much longer a process is expected to take at the next size.
_SMALLEST_PART_MS = 5


class SweepRunner:
    def __init__(self, settings: GrowthSettings, setup: Setup, scratch: Path) -> None:
        self.runs: list[GrowthRun] = []
        self.causes: dict[str, str] = {}  # By outcome, in the harness's words. Never recorded.
        self._settings, self._setup, self._scratch = settings, setup, scratch
        self._scheduler = Scheduler("growth", time_limit_s=settings.time_limit_s)
        self._hang_s = _HANG_S + 5 * settings.budget_ms / 1000

    def run(self, save: Callable[[GrowthRun], None]) -> None:
        """Until the sweep needs no more runs, or none that it needs fits in the time left."""
        with progress("growth", None) as bar:
            while needed := GrowthSweep(self._settings, self.runs).state().needed:
                runs_before = len(self.runs)
                for arm in filter(self._fits, needed):
                    run = self._scheduler.attempt(partial(self._observe, arm))
                    if isinstance(run, Failure):
                        self.causes["missing"] = str(run.error)
                        run = GrowthRun(*arm, "missing", 0, reason=run.reason)
                    self.runs.append(run)
                    save(run)
                    bar.update()
                if len(self.runs) == runs_before:
                    return

    def _fits(self, arm: GrowthArm) -> bool:
        """Whether it is likely to end within the time limit."""
        done = [run for run in self.runs if run.with_plugin >= arm.with_plugin]
        as_large = [run for run in done if run.size >= arm.size]
        if as_large:
            nearest = min(run.size for run in as_large)
            expected_s = median(run.duration_s for run in as_large if run.size == nearest)
        else:
            expected_s = _NEXT_SIZE_FACTOR * max((run.duration_s for run in done), default=0)
        return expected_s < self._scheduler.left_s

    def _log(self, size: SessionSize) -> Path:
        path = self._scratch / f"{size.seq}-{size.surface_nodes}.jsonl.zstd"
        if not path.exists():
            generate(Recipe.uniform(*size, format=self._settings.log_format), path)
        return path

    def _observe(self, arm: GrowthArm) -> GrowthRun:
        log, started_s = self._log(arm.size), time.monotonic()
        setup = self._setup if arm.with_plugin else replace(self._setup, plugins=())
        hang_s = self._hang_s + _OPEN_S_PER_SEQ * arm.size.seq
        timeout_s = self._scheduler.timeout_s(hang_s)
        seen = observe(log, setup, timeout_s, open_timeout_s=timeout_s)
        run = _run_of(TimedProcess(seen.waits), arm, round(time.monotonic() - started_s, 2))
        if run.outcome == "hangs":
            run = amend(run, reason=f"for more than {timeout_s:.0f} s")
            if timeout_s < hang_s:
                run = amend(run, outcome="missing", reason="the time ran out")
        if seen.cause:
            self.causes[run.outcome] = seen.cause
        return run


def _run_of(process: TimedProcess, arm: GrowthArm, duration_s: float) -> GrowthRun:
    plugins = [process.plugins[key] for key in process.foreign]
    run = GrowthRun(
        *arm,
        outcome="completed",
        duration_s=duration_s,
        charges={state: _charge(wait) for state, wait in process.waits.items()},
        plugin_name=plugins[0].name if plugins else None,
        was_refused=bool(process.asked_for("local", "remote", "denied", "unwritten")),
    )
    stopped = next((wait for wait in process.waits.values() if not wait.works), None)
    if stopped is None:
        is_loaded = bool(plugins) and not process.first.plugins_left_out
        return run if is_loaded or not arm.with_plugin else amend(run, outcome="did-not-load")
    seen = stopped.seen
    run = amend(run, stopped_in=stopped.state)
    if stopped.is_stuck:
        return amend(run, outcome="hangs")
    if seen.error_code == "killed":
        return amend(run, outcome="missing", reason="something else killed the harness")
    if seen.error_code in WALL_ERRORS:
        return amend(run, outcome="missing", reason="the plugin needs what the lab refuses it")
    reason = seen.error_code or seen.outcome
    outcome = "did-not-load" if stopped.state == "boot" else "fails"
    return amend(run, outcome=outcome, reason=None if reason == "error" else reason)


def _charge(wait: TimedWait) -> Charge:
    """Unlike `blame`, this counts the whole turn, and not only the wait for the first request."""
    rows: list[PluginTime] = list(wait.whole.plugins)
    for trace in wait.seen.background:
        rows += attribute(amend(wait.seen, trace=trace), whole=True).plugins
    own = [row for row in rows if not row.stock]
    # An import is as long at any size, and its noise could hide the rest of the boot.
    own_ms = sum(row.charged_ms - row.import_ms for row in own)
    quiet_ms = sum(wait.quiet_ms(r) * (1 - r.import_ms / r.charged_ms) for r in own if r.charged_ms)
    stock_ms = {}
    if wait.state != "boot":  # A stock boot reads no session.
        stock_ms = {row.plugin: wait.quiet_ms(row) for row in wait.whole.plugins if row.stock}
        stock_ms[UNATTRIBUTED] = wait.whole.unattributed_ms / wait.seen.slowdown
        stock_ms[AFTER_THE_REQUEST] = _rest_of_turn_quiet_ms(wait)
    charge = Charge(
        own_ms=round(own_ms, 1),
        own_quiet_ms=round(quiet_ms, 1),
        own_cpu_ms=round(min(own_ms, sum(row.cpu_ms for row in own)), 1),
        calls_ms=round(sum(call.ms for row in own for call in row.calls), 1),
        stock_quiet_ms={
            part: round(ms, 1) for part, ms in stock_ms.items() if ms > _SMALLEST_PART_MS
        },
        slowdown=wait.seen.slowdown,
    )
    if not own:
        return charge
    costliest = max(own, key=lambda row: row.charged_ms)
    call = next((call for call in costliest.calls if call.ms > costliest.charged_ms / 2), None)
    charge = amend(charge, where=costliest.where)
    return amend(charge, call=call.call, call_count=call.count) if call else charge


def _rest_of_turn_quiet_ms(wait: TimedWait) -> float:
    """What is not the plugin's between the request and the end of the turn."""
    seen = wait.seen
    if seen.total_ms is None or not seen.background:
        return 0
    trace = seen.background[0]
    ledger = Ledger(trace, seen.plugins)
    end_ms = max(0, min(seen.total_ms - wait.whole.window_ms, trace.length_ms))
    return sum(
        piece.ms / seen.slowdown if piece.busy else piece.ms
        for piece in ledger.slices((0, end_ms))
        if not ledger.is_foreign(piece.plugin)
    )
