"""One instrumented process: load the session, then run a cold turn and perhaps a warm one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec.structs import replace as amend

from dshlab.harness import (
    Harness,
    HarnessError,
    HarnessExited,
    HarnessTimeout,
    Setup,
    bundled_plugin,
)
from dshlab.studies.blame.measuring.sources import Sources
from dshlab.studies.blame.measuring.traces import Report, trace_of
from dshlab.studies.blame.records import Observation, PluginInfo, State

SAMPLE_INTERVAL_MS = 2.0
_START_ALLOWANCE_S = 15
_LOAD_ALLOWANCE_S_PER_MB = 2  # Of compressed log: several times what loading takes.
_REPORT_TIMEOUT_S = 30
# Stock rows that do not start without another.
_DEPENDENT_ROWS = {"compaction-basic": ("command-compact",)}


@dataclass(frozen=True)
class Subject:
    log: Path
    setup: Setup
    timeout_s: float

    def observe(
        self, states: Sequence[State], without: Sequence[PluginInfo] = ()
    ) -> Iterator[Observation]:
        """Stops after a turn that ends the process. Raises if it cannot start or load."""
        rows = [row for p in without for row in (p.row, *_DEPENDENT_ROWS.get(p.row, ()))]
        instruments = bundled_plugin("blame", intervalUs=int(SAMPLE_INTERVAL_MS * 1000))
        setup = replace(self.setup, plugins=(instruments, *self.setup.plugins)).without_rows(*rows)
        with Harness(setup) as dsh:
            has_plugins = bool(self.setup.plugins or self.setup.profile)
            for observation in _Run(dsh, self, has_plugins).observe(states):
                yield amend(observation, without=tuple(plugin.key for plugin in without))


class _Run:
    def __init__(self, dsh: Harness, subject: Subject, has_plugins: bool) -> None:
        self._dsh, self._subject, self._has_plugins = dsh, subject, has_plugins
        self._described: dict[str, Any] = {"plugins": [], "replaced": []}
        self._report: Report | None = None
        dsh.on_timeout = self._take_report
        dsh.start_timeout_s = subject.timeout_s + _START_ALLOWANCE_S

    def observe(self, states: Sequence[State]) -> Iterator[Observation]:
        dsh, timeout_s = self._dsh, self._subject.timeout_s
        so_far = Observation(state="cold", stage="start", outcome="timeout")
        try:
            self._arm()
            dsh.call("started", timeout_s=dsh.start_timeout_s, to="sampler")
            so_far = amend(so_far, stage="load")
            megabytes = self._subject.log.stat().st_size / 1e6
            load_timeout_s = max(timeout_s, 5) + _LOAD_ALLOWANCE_S_PER_MB * megabytes
            loaded = dsh.resume(self._subject.log, timeout_s=load_timeout_s)
            for state in states:
                so_far = amend(so_far, state=state, stage="turn", load_ms=loaded.load_ms)
                self._report = None
                if state == "warm":
                    dsh.call("start", timeout_s=timeout_s, to="sampler")
                self._arm()
                yield self._turn(so_far)
                if dsh.pid is None:
                    return
        except HarnessTimeout:
            if self._report is None and so_far.stage == "start":
                raise HarnessTimeout(
                    f"The harness did not start within {dsh.start_timeout_s:g} s. "
                    "A plugin may hang as it loads; try them one at a time with --plugin."
                ) from None
            yield self._with_trace(so_far)
        except HarnessExited:
            if so_far.stage == "start":
                raise
            yield self._with_trace(amend(so_far, outcome="crashed"))

    def _arm(self) -> None:
        self._describe()
        self._dsh.call("arm", timeout_s=max(self._subject.timeout_s, 5))

    def _describe(self) -> None:
        params = {"replacements": self._has_plugins}
        self._described = self._dsh.call("describe", params, max(self._subject.timeout_s, 5))

    def _turn(self, so_far: Observation) -> Observation:
        turn = self._dsh.turn(timeout_s=self._subject.timeout_s)
        if self._dsh.pid is not None:
            self._take_report()
        if self._dsh.pid is not None:
            with suppress(HarnessError):  # A plugin may have replaced methods during the turn.
                self._describe()
        observation = amend(
            so_far,
            outcome=turn.outcome,
            seq=turn.seq,
            surface_nodes=turn.surface_nodes,
            prestep_ms=turn.prestep_ms,
            lower_bound_ms=turn.lower_bound_ms,
            compaction_ms=turn.compaction_ms,
            error_code=turn.error_code,
        )
        return self._with_trace(observation)

    def _take_report(self) -> None:
        if self._report is None:
            with suppress(HarnessError):
                self._report = self._dsh.call("report", timeout_s=_REPORT_TIMEOUT_S, to="sampler")

    def _with_trace(self, observation: Observation) -> Observation:
        report, described = self._report, self._described
        rows = [*(report["plugins"] if report else ()), *described["plugins"]]
        harness_url = (report or described).get("harness_url", "")
        sources = Sources(harness_url, rows, described["replaced"])
        trace = trace_of(report, sources, returned=observation.returned) if report else None
        left_out = self._dsh.plugins_left_out
        return amend(observation, plugins=sources.plugins(), plugins_left_out=left_out, trace=trace)
