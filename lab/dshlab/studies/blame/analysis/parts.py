"""The tables of the answer: waits, memory, requests, reruns and remedies."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import msgspec

from dshlab.recorder.trace import REQUESTS, PluginInfo, PluginTime, Running, Wait, WaitKind
from dshlab.studies.blame.analysis.case import WAIT_NAMES, BlameCase
from dshlab.studies.blame.analysis.inquiry import Conclusion, Evidence, remedies_for
from dshlab.studies.blame.analysis.symptoms import GONE_SHARE
from dshlab.studies.blame.records import WAITS, BlameProcess, RunVariant

RemedyName = Literal["disabled", "compacted", "newest"]
_MAX_REQUESTS = 200
_LISTED_FROM_MS = 0.5


class WaitBlame(msgspec.Struct, frozen=True, kw_only=True):
    wait: str
    outcome: str = "not-run"
    ms: float | None = None  # With `background_ms`. A lower bound if the outcome is a timeout.
    culprit: str | None = None
    evidence: Evidence | None = None
    prestep_ms: float | None = None
    background_ms: float = 0  # Work that plugins started in this wait, and ran after it.
    peak_mib: float | None = None
    retained_mib: float | None = None
    plugins: tuple[PluginTime, ...] = ()
    running: Running | None = None
    # A recording has many waits of each kind. The figures above are then of the longest.
    count: int | None = None
    median_ms: float | None = None

    @classmethod
    def of(cls, wait: Wait, **more: Any) -> Self:
        return cls(
            wait=WAIT_NAMES[wait.kind],
            outcome=wait.outcome,
            ms=wait.cost_ms,
            prestep_ms=wait.prestep_ms,
            background_ms=wait.background_ms,
            peak_mib=wait.peak_mib,
            retained_mib=wait.retained_mib,
            plugins=tuple(
                row for row in wait.shares if max(row.charged_ms, row.loading_ms) >= _LISTED_FROM_MS
            ),
            running=wait.running,
            **more,
        )


class MemoryBlame(msgspec.Struct, frozen=True):
    peak_mib: float | None
    retained_mib: float | None = None
    culprit: str | None = None
    culprit_mib: float | None = None  # How much less is needed without it.
    log_mib: float | None = None  # What opening the session adds, without any culprit.
    out_of_memory: bool = False
    keeps_growing_mib: float | None = None  # In a recording: by how much, if it rose all the way.


class RefusedRequest(msgspec.Struct, frozen=True):
    plugin: str | None
    wait: str
    target: str  # local or remote.
    awaited: bool | None  # None if that could not be tried.
    held_ms: float | None  # How long its plugin waited when nothing answered.
    cap_ms: float | None  # The same, if it gave up by itself.


class Intervention(msgspec.Struct, frozen=True):
    """One more process without some plugins. The figures are of its cold turn."""

    without: tuple[str, ...]
    outcome: str
    prestep_ms: float | None
    lower_bound_ms: float | None
    saved_ms: float | None  # At least this much, if the first turn never returned.
    waits_ms: dict[str, float] = {}


class TriedRemedy(msgspec.Struct, frozen=True):
    remedy: RemedyName
    wait: str
    outcome: str  # Also not-run, and plugin-not-loaded.
    ms: float | None = None
    peak_mib: float | None = None
    release: str | None = None
    reason: str | None = None  # Why it was not run, such as not-installed.
    not_loaded: tuple[str, ...] = ()


class LoadedPlugin(msgspec.Struct, frozen=True):
    name: str
    version: str | None
    module: str
    row: str | None
    part_of: str | None
    package: str

    @classmethod
    def of(cls, plugin: PluginInfo) -> Self:
        row = plugin.row if plugin.origin == "profile" and plugin.row else None
        return cls(plugin.name, plugin.version, plugin.module, row, plugin.part_of, plugin.package)


def waits(case: BlameCase) -> Iterator[WaitBlame]:
    for state in WAITS:
        timed = (c for c in case.seen if c.kind != "memory")
        found = next((c for c in timed if c.state == state), None)
        named: dict[str, Any] = (
            {"culprit": case.name(found.culprit), "evidence": found.evidence} if found else {}
        )
        wait = case.first.waits.get(state)
        yield WaitBlame.of(wait, **named) if wait else WaitBlame(wait=WAIT_NAMES[state], **named)


def memory(case: BlameCase) -> MemoryBlame:
    def is_heap(process: BlameProcess) -> bool:
        return any(wait.error_code == "out-of-memory" for wait in process.waits.values())

    about = (
        c for c in case.seen if c.kind == "memory" or (c.kind == "fails" and is_heap(c.seen_in))
    )
    found = next(about, None)
    clean = (found and found.without) or case.first
    booted, opened = (clean.waits[s].retained_mib if s in clean.waits else None for s in WAITS[:2])
    return MemoryBlame(
        peak_mib=case.first.trace.peak_mib or None,
        retained_mib=case.first.trace.retained_mib or None,
        culprit=case.name(found.culprit) if found else None,
        culprit_mib=found.size if found and found.kind == "memory" else None,
        log_mib=round(max(opened - booted, 0), 1) if booted and opened else None,
        out_of_memory=is_heap(case.first),
    )


def requests(case: BlameCase) -> Iterator[RefusedRequest]:
    held_runs = [
        p for p in case.processes if p.variant.condition == "held" and p.trace.ran_to_the_end
    ]
    run_programs = case.first.trace.asked_for("ran", "started")  # Their requests cannot be held.
    for state, wait in case.first.waits.items():
        tested = {key for p in held_runs if state in p.waits for key in p.plugins} - run_programs
        for reach in [r for r in wait.reaches if r.what in REQUESTS][:_MAX_REQUESTS]:
            held = _wait_for_request(case, reach.plugin, state)
            held_ms = round(held.size) if held else None
            yield RefusedRequest(
                plugin=case.name(reach.plugin),
                wait=WAIT_NAMES[state],
                target=reach.what,
                awaited=True if held else False if reach.plugin in tested else None,
                held_ms=held_ms,
                cap_ms=held_ms if held and not held.seen_in.waits[held.state].is_stuck else None,
            )


def _wait_for_request(case: BlameCase, plugin: str | None, state: WaitKind) -> Conclusion | None:
    """A wait in which the plugin asked nothing is for the latest request that it made before."""
    asked_in = [s for s, wait in case.first.waits.items() if plugin in wait.asked_for(*REQUESTS)]

    def origin(waited_in: WaitKind) -> WaitKind:
        earlier = (s for s in reversed(asked_in) if WAITS.index(s) <= WAITS.index(waited_in))
        return next(earlier, next(iter(asked_in), state))

    own = (c for c in case.conclusions if c.kind == "network" and c.culprit == plugin)
    return max((c for c in own if origin(c.state) == state), key=lambda c: c.size, default=None)


def interventions(case: BlameCase) -> Iterator[Intervention]:
    first = case.first.waits.get("cold")
    for process in case.processes:
        if not process.variant.without or process.variant.condition != "same":
            continue
        last = process.waits.get("cold") or next(reversed(process.trace.waits), None)
        prestep_ms = last.prestep_ms if last else None
        before_ms = first and (first.prestep_ms or first.lower_bound_ms)
        yield Intervention(
            without=tuple(case.name(key) or key for key in process.variant.without),
            outcome=last.outcome if last else "missing",
            prestep_ms=prestep_ms,
            lower_bound_ms=last.lower_bound_ms if last else None,
            saved_ms=round(before_ms - prestep_ms, 3) if before_ms and prestep_ms else None,
            waits_ms={WAIT_NAMES[state]: wait.cost_ms for state, wait in process.waits.items()},
        )


def remedies(case: BlameCase) -> Iterator[TriedRemedy]:
    worst = case.worst
    if worst is None or not worst.is_proven:
        return
    names: tuple[RemedyName, ...] = ("disabled", *remedies_for(worst))
    for name in names:
        without = worst.seen_in.variant.without
        process = worst.without if name == "disabled" else case.process(RunVariant(without, name))
        release = process.release if process else None
        if process is None or not process.waits:
            reason = process.trace.failure if process else None
            yield TriedRemedy(
                name, WAIT_NAMES[worst.state], "not-run", release=release, reason=reason
            )
            continue
        state = _wait_that_pays(worst, process)
        wait = process.waits.get(state)
        outcome = (wait or [*process.waits.values()][-1]).outcome
        newly_out = set(process.trace.plugins_left_out) - set(worst.seen_in.trace.plugins_left_out)
        not_loaded: tuple[str, ...] = ()
        if name != "disabled" and (worst.culprit not in process.plugins or newly_out):
            outcome, wait = "plugin-not-loaded", None
            by_row = {plugin.row: plugin.name for plugin in case.plugins.values()}
            left_out = sorted(by_row.get(row, row) for row in newly_out)
            not_loaded = tuple(left_out or [case.name(worst.culprit) or ""])
        ms, peak_mib = wait.cost_ms if wait else None, process.trace.peak_mib or None
        yield TriedRemedy(
            name, WAIT_NAMES[state], outcome, ms, peak_mib, release, not_loaded=not_loaded
        )


def _wait_that_pays(worst: Conclusion, process: BlameProcess) -> WaitKind:
    """The slow wait, unless the culprit's time has only moved to another."""

    def charged_ms(run: BlameProcess, state: WaitKind) -> float:
        return run.waits[state].charged_ms(worst.culprit) if state in run.waits else 0

    if worst.kind != "slow":
        return worst.state
    gained_ms = {s: charged_ms(process, s) - charged_ms(worst.seen_in, s) for s in WAITS}
    has_left = gained_ms[worst.state] <= -GONE_SHARE * worst.size
    heir = max(WAITS, key=gained_ms.__getitem__)
    has_moved = has_left and gained_ms[heir] >= GONE_SHARE * worst.size
    return heir if has_moved else worst.state
