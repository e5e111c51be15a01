"""The steps of a script, each timed from outside the harness. Every wait is defined here."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psutil
from msgspec.structs import replace as amend

from dshlab.engine.script import Call, KeepLog, LongTurn, Script, ScriptStep
from dshlab.harness import (
    Harness,
    HarnessError,
    HarnessExited,
    HarnessTimeout,
    Loaded,
    LogRefused,
    Reply,
    ToolCall,
)
from dshlab.recorder.trace import Wait, WaitKind

# The instruments end a wait themselves. Past this much more, it is the lab that has failed.
_BACKSTOP_S = 120
LONG_TURN_S = 10  # After this long, the model asks for no more steps.


class Stage:
    """One harness as it plays a script, and the waits that it has shown so far."""

    def __init__(self, dsh: Harness, script: Script, *, boot_s: float, open_s: float) -> None:
        self.dsh = dsh
        self.waits: list[Wait] = []
        self.begun_s: list[float] = []  # Of each wait, by `time.perf_counter`.
        self.answers: dict[str, Any] = {}
        self.loaded: Loaded | None = None
        self.error: HarnessError | None = None  # What ended the process.
        self.words: str | None = None  # Of the first error. They may quote any session.
        self._script = script
        self._limits_s: dict[WaitKind, float] = {"boot": boot_s, "open": open_s}
        self._limits_s["compact"] = max(script.timeout_s, script.patience_s)
        self._backstop_s = _BACKSTOP_S if script.instruments else 0
        self._limits_s["long"] = script.timeout_s + LONG_TURN_S
        if script.summary:
            dsh.model.summary = script.summary

    def boot(self) -> None:
        self._timed("boot", self._boot)

    def play(self) -> None:
        """A turn may fail and the next still run. Any other wait that fails is the last."""
        try:
            for step in self._script.steps:
                if self.dsh.pid is None or self.error:
                    break
                self._take(step)
            if self._script.instruments and self.dsh.pid is not None:
                self._linger()
                self.dsh.call("finish", None, self._limits_s["boot"] + _BACKSTOP_S)
        except (HarnessExited, HarnessTimeout) as error:  # Between waits: it is of the earlier one.
            self.waits[-1] = self._ended(self.waits[-1], error)

    def _linger(self) -> None:
        instruments = self._script.instruments
        if instruments and instruments.linger and not self.error:
            how = {"skipsAhead": instruments.skips_ahead}
            self.dsh.call("linger", how, self._limits_s["boot"] + _BACKSTOP_S)

    def _take(self, step: ScriptStep) -> None:
        match step:
            case "open" | "reopen":
                self._timed("open", self._open)
            case "turn":
                since_opening = (w.kind for w in reversed(self.waits) if w.kind != "compact")
                self._timed("cold" if next(since_opening) == "open" else "warm", self._turn)
            case LongTurn():
                self._linger()  # Or what earlier waits left behind would hide in this one.
                self._timed("long", partial(self._long_turn, step))
            case "compact":
                self._timed("compact", self._compact)
            case Call(operation, is_compaction=True):
                self._timed("compact", partial(self._call, operation))
            case Call(operation):
                self.answers[operation] = self.dsh.call(operation, None, self._script.timeout_s)
            case KeepLog(path):
                shutil.copyfile(self.dsh.log_path(), path)

    def _timed(self, kind: WaitKind, run: Callable[[Wait, float], Wait]) -> None:
        limit_s = self._limits_s.get(kind, self._script.timeout_s)
        if self._script.instruments and kind != "boot":
            arm = {"wait": len(self.waits), "kind": kind, "timeoutMs": limit_s * 1000}
            self.dsh.call("arm", arm, self._limits_s["boot"] + _BACKSTOP_S)
        wait, begun_s = Wait(kind=kind, ms=0), time.perf_counter()
        try:
            wait = run(wait, limit_s + self._backstop_s)
        except (HarnessExited, HarnessTimeout, LogRefused) as error:
            wait = self._ended(amend(wait, ms=(error.noticed_s - begun_s) * 1000), error)
        self.begun_s.append(begun_s)
        self.waits.append(amend(wait, ms=round(wait.ms, 3), peak_mib=self.dsh.peak_mib))

    def _ended(self, wait: Wait, error: HarnessError) -> Wait:
        self.error = error
        if isinstance(error, HarnessTimeout):
            return amend(wait, outcome="timeout")
        self.words = self.words or str(error).rpartition("refuses this log: ")[2]
        if isinstance(error, HarnessExited):
            return amend(wait, outcome="crashed", error_code=error.cause)
        return amend(wait, outcome="error")

    def _boot(self, wait: Wait, limit_s: float) -> Wait:
        self.dsh.start_timeout_s = limit_s
        self.dsh.start()
        return amend(wait, ms=self.dsh.boot_ms)

    def _open(self, wait: Wait, limit_s: float) -> Wait:
        self.loaded = loaded = self.dsh.resume(timeout_s=limit_s)
        return amend(wait, ms=loaded.load_ms, seq=loaded.seq, surface_nodes=loaded.surface_nodes)

    def _turn(self, wait: Wait, limit_s: float) -> Wait:
        cpu_before_ms = self._cpu_ms()
        turn = self.dsh.turn(timeout_s=limit_s)
        cpu_ms = self._cpu_ms()
        self.words = self.words or turn.error_message
        # A turn that never ends keeps the user waiting, even if the model was asked.
        ms = turn.request_ms if self.dsh.pid else None
        return amend(
            wait,
            ms=ms or max(turn.total_ms, turn.request_lower_bound_ms or 0),
            outcome=turn.outcome,
            error_code=turn.exit_cause or turn.error_code,
            seq=turn.seq,
            surface_nodes=turn.surface_nodes,
            prestep_ms=turn.prestep_ms,
            lower_bound_ms=turn.lower_bound_ms,
            compaction_ms=turn.compaction_ms,
            total_ms=turn.total_ms,
            steps=turn.steps,
            cpu_ms=cpu_ms and cpu_before_ms and round(cpu_ms - cpu_before_ms, 3),
        )

    def _long_turn(self, shape: LongTurn, wait: Wait, limit_s: float) -> Wait:
        call = ToolCall(self.dsh.call("stand_in", None, limit_s))
        reply = Reply("word" * shape.events_a_reply, tool_calls=(call,))
        self.dsh.model.script(*[reply] * (shape.steps - 1), for_s=LONG_TURN_S)
        wait = self._turn(wait, limit_s)
        return amend(wait, ms=max(wait.ms, wait.total_ms or 0))

    def _compact(self, wait: Wait, limit_s: float) -> Wait:
        result = self.dsh.compact(timeout_s=limit_s)
        outcome = "completed" if result.outcome == "compacted" else result.outcome
        return amend(wait, ms=result.total_ms, outcome=outcome, prestep_ms=result.until_start_ms)

    def _call(self, operation: str, wait: Wait, limit_s: float) -> Wait:
        begun_s = time.perf_counter()
        self.answers[operation] = self.dsh.call(operation, None, limit_s)
        return amend(wait, ms=(time.perf_counter() - begun_s) * 1000)

    def _cpu_ms(self) -> float | None:
        with suppress(psutil.Error):
            if self.dsh.pid is not None:
                launcher = psutil.Process(self.dsh.pid)
                family = [launcher, *launcher.children(recursive=True)]
                return 1000 * float(sum(sum(process.cpu_times()[:2]) for process in family))
        return None
