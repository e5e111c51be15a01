"""One arm, once: a fresh harness, a fresh copy of the log, and the arm's steps in order."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil

from dshlab.harness import Harness, HarnessError, HarnessTimeout, Plugin, Setup, bundled_plugin
from dshlab.studies.stall.records import Arm, Rules, Step, TimedCompaction, Timing, Treatment

_TIMERS = "stall-timers"
_LOW_THRESHOLD = {"id": "compaction-basic", "config": {"thresholdRatio": 0.01, "retainTokens": 500}}


def boot(arm: Arm, log: Path, rules: Rules) -> Harness:
    """A running harness that has not yet opened its copy of the log. The caller closes it."""
    with ExitStack() as on_failure:
        dsh = on_failure.enter_context(Harness(_setup(arm, rules)))
        dsh.place(log)
        dsh.start()
        on_failure.pop_all()
    return dsh


def run_trial(arm: Arm, block: int, dsh: Harness) -> Iterator[Timing | TimedCompaction]:
    """Yield each observation as it is made. A timeout is the last, for it ends the process."""
    load_ms: float | None = dsh.resume().load_ms
    for step in arm.steps:
        if step == "skip-replay":
            dsh.call("skip-replay")
            continue
        if step in ("compact", "guard"):
            yield _compact(dsh, arm, block, step)
        else:
            if step == "after-restart":
                load_ms = dsh.resume().load_ms
            yield _turn(dsh, arm, block, step, load_ms)
            load_ms = None
        if dsh.pid is None:
            return


def _setup(arm: Arm, rules: Rules) -> Setup:
    plugin_of: dict[Treatment, Plugin] = {
        "planted-delay": bundled_plugin("stall-delay", delay_ms=rules.planted_ms),
        "meter-bound": bundled_plugin(_TIMERS, bare=True),
        "meter-bound-sham": bundled_plugin(_TIMERS, bare=False),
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


def _turn(dsh: Harness, arm: Arm, block: int, step: Step, load_ms: float | None) -> Timing:
    cpu_before_ms = _cpu_ms(dsh)
    turn = dsh.turn(timeout_s=arm.timeout_s)
    if turn.outcome not in ("completed", "timeout"):
        raise HarnessError(f"a turn ended as {turn.outcome}: {turn.error_message}")
    has_timers = any(plugin.path.stem == _TIMERS for plugin in dsh.setup.plugins)
    parts = {}
    if step == "cold" and not turn.timed_out:
        parts["cpu_ms"] = _cpu_ms(dsh) - cpu_before_ms
        parts |= dsh.call(_TIMERS) if has_timers else {}
    return Timing(
        arm=arm.name,
        block=block,
        step=step,
        release=arm.release,
        state="warm" if step == "warm" else "cold",
        seq=turn.seq,
        surface_nodes=turn.surface_nodes,
        prestep_ms=_rounded(turn.prestep_ms),
        lower_bound_ms=_rounded(turn.lower_bound_ms),
        compaction_ms=round(turn.compaction_ms, 2),
        load_ms=_rounded(load_ms),
        **{part: round(ms, 2) for part, ms in parts.items()},
    )


def _cpu_ms(dsh: Harness) -> float:
    try:
        launcher = psutil.Process(dsh.pid)
        family = [launcher, *launcher.children(recursive=True)]
        return 1000 * float(sum(sum(process.cpu_times()[:2]) for process in family))
    except psutil.Error as error:
        raise HarnessError(f"the harness's processor time could not be read: {error}") from None


def _compact(dsh: Harness, arm: Arm, block: int, step: Step) -> TimedCompaction:
    if step == "guard":
        try:
            answer = dsh.call("compact-now", timeout_s=arm.timeout_s)
        except HarnessTimeout:
            return TimedCompaction(arm.name, block, step, arm.timeout_s * 1000, timed_out=True)
        if not answer["compacted"]:
            raise HarnessError("the guard found nothing to compact")
        return TimedCompaction(arm.name, block, step, round(answer["total_ms"], 2))
    result = dsh.compact(timeout_s=arm.timeout_s)
    if result.outcome not in ("compacted", "timeout"):
        raise HarnessError(f"/compact ended as {result.outcome}: {result.message}")
    if result.until_start_ms is None:
        return TimedCompaction(arm.name, block, step, round(result.total_ms, 2), timed_out=True)
    return TimedCompaction(arm.name, block, step, round(result.until_start_ms, 2))


def _rounded(ms: float | None) -> float | None:
    return None if ms is None else round(ms, 2)
