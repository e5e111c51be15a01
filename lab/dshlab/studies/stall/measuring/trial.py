"""An arm as the engine takes it: a setup and a script."""

from collections.abc import Iterator

from dshlab.engine.script import Call, Script, ScriptStep
from dshlab.harness import Plugin, Setup, bundled_plugin
from dshlab.studies.stall.records import Arm, Rules, Step, Treatment

TIMERS = "stall-timers"
_LOW_THRESHOLD = {"id": "compaction-basic", "config": {"thresholdRatio": 0.01, "retainTokens": 500}}
_PLAYED_AS: dict[Step, tuple[ScriptStep, ...]] = {
    "cold": ("turn",),
    "warm": ("turn",),
    "after-compact": ("turn",),
    "after-restart": ("reopen", "turn"),
    "compact": ("compact",),
    "guard": (Call("compact-now", is_compaction=True),),
    "skip-replay": (Call("skip-replay"),),
}


def script_of(arm: Arm) -> Script:
    return Script(steps=("open", *_steps(arm)), timeout_s=arm.timeout_s)


def _steps(arm: Arm) -> Iterator[ScriptStep]:
    for step in arm.steps:
        yield from _PLAYED_AS[step]
        if step == "cold" and arm.treatment in ("meter-bound", "meter-bound-sham"):
            yield Call(TIMERS)


def setup_of(arm: Arm, rules: Rules) -> Setup:
    plugin_of: dict[Treatment, Plugin] = {
        "planted-delay": bundled_plugin("stall-delay", delay_ms=rules.planted_ms),
        "meter-bound": bundled_plugin(TIMERS, bare=True),
        "meter-bound-sham": bundled_plugin(TIMERS, bare=False),
        "read-event-habit": bundled_plugin("read-event-habit"),
        "read-event-sham": bundled_plugin("read-event-habit", sham=True),
        "quadratic-meter-habit": bundled_plugin("quadratic-meter-habit"),
        "quadratic-meter-sham": bundled_plugin("quadratic-meter-habit", sham=True),
        "remote-call-habit": bundled_plugin("remote-call-habit", answer_ms=rules.server_ms),
        "remote-call-silent": bundled_plugin("remote-call-habit", cap_ms=rules.cap_ms),
        "remote-call-sham": bundled_plugin("remote-call-habit", sham=True),
    }
    plugins = [plugin_of[arm.treatment]] if arm.treatment in plugin_of else []
    if {"guard", "skip-replay"} & set(arm.steps):
        plugins.append(bundled_plugin("stall-actions"))
    patch = (_LOW_THRESHOLD,) if arm.treatment == "low-compaction-threshold" else ()
    return Setup(release=arm.release, plugins=tuple(plugins), patch=patch)
