"""Stall records from a made-up harness whose costs are known, so any verdict can be provoked."""

from dataclasses import dataclass
from random import Random

from dshlab.recorder.trace import ProcessTrace, Wait
from dshlab.studies.stall.analysis.controls import check_controls
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.verdicts import judge_all
from dshlab.studies.stall.measuring import design_for
from dshlab.studies.stall.records import REPORTED_RELEASE, STALL, Finished, Process


@dataclass
class World:
    """By default every prediction is true. Costs are in microseconds a seq."""

    level: str = "full"
    bare_us: float = 0.1
    proxy_us: float = 2
    log_read_us: float = 0  # Inside the window.
    compaction_us: float = 0
    read_us: float = 4.4  # For each node too.
    read_surface_power: float = 1
    quadratic_us: float = 0.004  # For each seq again.
    quadratic_power: float = 2
    stock_surface_power: float = 0
    server_factor: float = 1
    server_seq_power: float = 0
    compact_asks_server: bool = False
    compact_runs_listeners: bool = False
    compact_shrinks_log: bool = False
    compact_helps: bool = True
    migration_factor: float = 0.01
    planted_seen: float = 1
    sham_factor: float = 1
    again_factor: float = 1
    timers_work: bool = True
    noise: float = 0.02

    def rows(self):
        self.design = design_for(self.level)
        self._rng = Random(1)
        rows = [
            self._process(arm, block)
            for block in range(self.design.blocks)
            for arm in self.design.arms
            if block in arm.blocks
        ]
        return [*rows, Finished(1)]

    def observed(self, edit=list):
        rows = edit(self.rows())
        return Observed(self.design, rows)

    def judged(self, edit=list):
        observed = self.observed(edit)
        return judge_all(observed, check_controls(observed))

    def save(self, folder, edit=list):
        rows = edit(self.rows())
        with STALL.create(folder, self.design) as save:
            for row in rows:
                save(row)
        return folder

    def _process(self, arm, block):
        self._timers = {}
        waits = [Wait(kind="boot", ms=700), Wait(kind="open", ms=100), *self._waits(arm)]
        return Process(arm.name, block, ProcessTrace(waits=waits), self._timers)

    def _waits(self, arm):
        seq, unseen = arm.size
        if arm.release != REPORTED_RELEASE:
            seq *= self.migration_factor
        replayed, limit_ms = False, arm.timeout_s * 1000
        server_ms = self._server_ms(arm, seq)
        for step in arm.steps:
            jitter = self._rng.lognormvariate(0, self.noise)
            replayed &= step != "after-restart"
            replay_ms = 0 if replayed else self._replay_ms(arm, seq) * jitter
            replayed = True
            if step == "skip-replay":
                continue
            if step in ("compact", "guard"):
                ms = 2 + replay_ms + self.compact_runs_listeners * self._read_ms(arm, seq, unseen)
                if self.compact_asks_server:
                    ms, server_ms = ms + server_ms, 0
                if ms > limit_ms:
                    yield Wait(kind="compact", ms=limit_ms, outcome="timeout")
                elif step == "guard":
                    yield Wait(kind="compact", ms=ms)
                else:
                    yield Wait(kind="compact", ms=ms + 300, prestep_ms=ms)
                if self.compact_helps:
                    unseen, seq = 2, 100 if self.compact_shrinks_log else seq
                else:
                    replayed = False
            else:
                nodes = 2 if step == "warm" else unseen
                other_ms = (10 + self._read_ms(arm, seq, nodes)) * jitter + server_ms
                server_ms = 0
                turn = self._turn(arm, step, seq, replay_ms, other_ms)
                yield turn
                ms = turn.prestep_ms or limit_ms + 1
            if ms > limit_ms:
                return

    def _turn(self, arm, step, seq, replay_ms, other_ms):
        is_cold = step == "cold"
        read_ms = is_cold * self.log_read_us * seq / 1000
        compaction_ms = is_cold * self.compaction_us * seq / 1000
        compaction_ms += 50 * self.timers_work * (arm.treatment == "low-compaction-threshold")
        ms = replay_ms + other_ms + read_ms + compaction_ms
        ms += self.planted_seen * self.design.rules.planted_ms * (arm.treatment == "planted-delay")
        ms *= self.sham_factor if arm.treatment.endswith("sham") else 1
        ms *= self.again_factor if arm.treatment == "stock-again" else 1
        kind, limit_ms = "warm" if step == "warm" else "cold", arm.timeout_s * 1000
        known = {"kind": kind, "seq": int(seq), "surface_nodes": arm.size.surface_nodes}
        if ms > limit_ms:
            return Wait(**known, ms=limit_ms, lower_bound_ms=limit_ms, outcome="timeout")
        if is_cold and arm.treatment.startswith("meter-bound"):
            self._timers = {"replay_ms": replay_ms, "log_read_ms": read_ms}
            self._timers["log_read_before_ms"] = 90 * self.timers_work
        cpu_ms = 100 if arm.treatment.startswith("remote") else ms
        return Wait(**known, ms=ms + 300, prestep_ms=ms, compaction_ms=compaction_ms, cpu_ms=cpu_ms)

    def _replay_ms(self, arm, seq):
        us = self.bare_us + self.proxy_us * (arm.treatment != "meter-bound")
        us *= (arm.size.surface_nodes / 91) ** self.stock_surface_power
        if arm.treatment == "quadratic-meter-habit":
            us += self.quadratic_us * 45_585 * (seq / 45_585) ** (self.quadratic_power - 1)
        return us * seq / 1000

    def _server_ms(self, arm, seq):
        rules = self.design.rules
        ms = {"remote-call-habit": rules.server_ms, "remote-call-silent": rules.cap_ms}
        return (
            ms.get(arm.treatment, 0) * self.server_factor * (seq / 45_585) ** self.server_seq_power
        )

    def _read_ms(self, arm, seq, nodes):
        if arm.treatment != "read-event-habit":
            return 0
        return self.read_us * seq * 91 * (nodes / 91) ** self.read_surface_power / 1000
