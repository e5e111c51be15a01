"""What is wrong in one process, and whether another process shows it too."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dshlab.recorder.trace import PluginTime, ProcessTrace, Wait, WaitKind
from dshlab.studies.blame.records import BlameProcess

SymptomKind = Literal["fails", "hangs", "slow", "memory", "network"]
SEVERITY: tuple[SymptomKind, ...] = ("fails", "hangs", "slow", "memory", "network")


class SlowFrom(NamedTuple):
    """When a wait counts as slow. All but the first are quiet times, so load alone is no cause."""

    plugin_ms: float
    plugin_quiet_ms: float
    searched_ms: float  # This much stock time is searched for a plugin that causes it unseen.
    stock_ms: float
    together_ms: float  # Of plugins that are each too quick to be named.


_TURN = SlowFrom(500, 100, 400, 1000, 500)
SLOW_FROM: dict[WaitKind, SlowFrom] = {
    "boot": SlowFrom(1500, 750, 8000, 10_000, 3000),
    "open": SlowFrom(500, 150, 1000, 3000, 1000),
    "cold": _TURN,
    "warm": _TURN,
    "reopen": SlowFrom(*[math.inf] * 5),  # Only whether it works counts.
    "long": SlowFrom(50, 25, 400, 1000, 100),  # For each step.
    "freeze": SlowFrom(1000, 500, 1000, 1000, 2000),
}
HELD_MIB = 200  # A plugin that adds less is not named for memory.
_PEAK_SHARE = 0.3  # The peak depends on when garbage is collected, so less of a change is noise.
_SEARCHED_PEAK_MIB = 550  # Stock DSH stays under 350. Only the peak shows a worker's memory.
_LEAST_SHARE = 0.05  # Of a cost that is spread: a plugin with less is no part of it.
_PEAK_PER_KEPT_MIB = 2  # Of opening a log.
GONE_SHARE = 1 / 2  # Of the suspect's time, which must go when it does.


class Symptom(NamedTuple):
    kind: SymptomKind
    state: WaitKind
    suspect: str | None  # A plugin's key, perhaps a stock one.
    size: float  # Milliseconds, or MiB of memory.
    is_stock: bool = False  # No foreign plugin was seen at it.
    group: tuple[str, ...] = ()  # If several share the cost: all of them, with the suspect last.


def slow_from(wait: Wait) -> SlowFrom:
    if wait.kind != "long":
        return SLOW_FROM[wait.kind]
    limits = zip(SLOW_FROM["long"], _TURN, strict=True)
    return SlowFrom(*(max(each_ms * wait.steps, least_ms) for each_ms, least_ms in limits))


def symptoms(process: BlameProcess) -> list[Symptom]:
    """The worst first."""
    found = [symptom for wait in process.waits.values() for symptom in _of_wait(wait, process)]
    if process.trace.ran_to_the_end and process.trace.foreign:
        found += _of_memory(process)
    return sorted(found, key=lambda s: rank(s.kind, s.size, process.waits[s.state]))


def rank(kind: SymptomKind, size: float, wait: Wait) -> tuple[int, float]:
    """Sorts the worst first, by the cost of one step. Failures keep their order."""
    steps = max(wait.steps, 1) if kind == "slow" else 1
    return SEVERITY.index(kind), 0 if kind == "fails" else -size / steps


def is_relieved(symptom: Symptom, before: BlameProcess, after: BlameProcess) -> bool:
    """Whether a process shows that the symptom has gone. One that did not get so far does not."""
    if symptom.kind == "memory":
        return after.trace.ran_to_the_end and freed_mib(before, after) >= HELD_MIB
    then, now = before.waits[symptom.state], after.waits.get(symptom.state)
    if now is None:
        return False
    if symptom.kind == "fails":
        return now.works or _fails_for_another(then, now, before.trace)
    if not now.works:
        return False
    if symptom.kind == "hangs":
        return now.cost_ms <= (1 - GONE_SHARE) * then.cost_ms or not symptom.is_stock
    if symptom.is_stock:
        limits = slow_from(then)
        needed_ms = max(limits.searched_ms, GONE_SHARE * then.stock_quiet_ms)
        if _has_long_overlap(then):
            needed_ms = max(limits.plugin_ms, GONE_SHARE * then.overlap_ms / then.slowdown)
    else:
        keys = symptom.group or [symptom.suspect or ""]
        needed_ms = GONE_SHARE * sum(share.quiet_ms for share in then.shares if share.key in keys)
    return then.quiet_ms - steps_ratio(then, now) * now.quiet_ms >= needed_ms


def steps_ratio(then: Wait, now: Wait) -> float:
    """Scales a time of `now` to the steps of `then`. A long turn stops early if it is slow."""
    return then.steps / now.steps if then.kind == "long" and then.steps and now.steps else 1


def needs_the_long_turn(first: BlameProcess) -> bool:
    """Whether reruns must play it. It takes as long as all the other waits together."""
    return first.trace.stopped is not None or any(
        symptom.kind == "memory" or symptom.state == "long" for symptom in symptoms(first)
    )


def is_seen_twice(symptom: Symptom, process: BlameProcess) -> bool:
    """A plugin that is slow in two waits, or at step after step, is no hiccup of the machine."""
    if symptom.is_stock:
        return False
    wait = process.waits[symptom.state]
    if symptom.state == "long" and (share := wait.share(symptom.suspect)):
        return share.longest_ms < GONE_SHARE * share.charged_ms
    return sum(s.kind == "slow" and s.suspect == symptom.suspect for s in symptoms(process)) > 1


def _fails_for_another(then: Wait, now: Wait, before: ProcessTrace) -> bool:
    """One plugin's error has gone, and the turn gets further, to the error of another."""
    got_further = then.prestep_ms is None and now.prestep_ms is not None
    return got_further and len({then.thrown_by, now.thrown_by} & set(before.foreign)) == 2


def recurs(symptom: Symptom, again: BlameProcess) -> bool:
    if symptom.kind == "fails":  # An exit does not always leave word of who caused it.
        return any(other[:2] == symptom[:2] for other in symptoms(again))
    return any(
        (other.kind, other.state, other.is_stock) == (symptom.kind, symptom.state, symptom.is_stock)
        and (symptom.is_stock or other.suspect in (symptom.suspect, *symptom.group))
        for other in symptoms(again)
    )


def freed_mib(before: BlameProcess, after: BlameProcess) -> float:
    lower_peak_mib = before.trace.peak_mib - after.trace.peak_mib
    is_clearly_lower = lower_peak_mib >= _PEAK_SHARE * before.trace.peak_mib
    retained_mib = before.trace.retained_mib - after.trace.retained_mib
    return round(
        retained_mib if retained_mib >= HELD_MIB or not is_clearly_lower else lower_peak_mib, 1
    )


def grown_mib(process: BlameProcess) -> Counter[str]:
    """How much resident memory grew while each foreign plugin ran."""
    grown: Counter[str] = Counter()
    for wait in process.trace.waits:
        grown.update({share.key: share.grown_mib for share in wait.foreign})
    return grown


def is_noticed(share: PluginTime, wait: Wait) -> bool:
    """A little at each of many steps adds up in a long turn, and yet nobody would feel it."""
    is_at_once = share.longest_ms >= slow_from(wait).plugin_ms
    return is_at_once or share.charged_ms >= _LEAST_SHARE * (wait.total_ms or 0)


def excused_by_load(wait: Wait, least_quiet_ms: float) -> list[PluginTime]:
    """Plugins that are slow by the clock, and pass only once a busy machine's part is taken out.

    That part is an estimate, so it may clear nobody.
    """
    limit_ms = slow_from(wait).plugin_ms
    return [s for s in wait.foreign if s.charged_ms >= limit_ms and s.quiet_ms < least_quiet_ms]


def _has_long_overlap(wait: Wait) -> bool:
    return wait.overlap_ms / wait.slowdown >= slow_from(wait).plugin_ms


def is_usual(process: BlameProcess, kind: WaitKind) -> bool:
    """Stock code works about as long as this log makes it, so a rerun could convict nobody.

    A plugin that is not seen at work is convicted only if it doubles the stock time.
    """
    wait, usual_ms = process.waits[kind], process.usual_ms.get(kind, 0)
    stock_ms = wait.stock_quiet_ms
    idle_ms = wait.ms - wait.busy_ms - sum(row.wait_ms for row in wait.foreign)
    return (1 - GONE_SHARE) * stock_ms <= usual_ms and idle_ms < GONE_SHARE * stock_ms


def _of_wait(wait: Wait, process: BlameProcess) -> Iterator[Symptom]:
    limits, state = slow_from(wait), wait.kind
    top = next(iter(wait.shares), None)
    if wait.works and top is None:  # The instruments did not cover it.
        return
    if wait.is_stuck:
        yield _with_suspect("hangs", wait, _stuck_in(wait) or (top if top and top.stock else None))
        return
    if not wait.works:
        # A plugin may throw before it has used any time.
        thrower = process.plugins.get(wait.thrown_by or "")
        if thrower and thrower.is_foreign:
            yield Symptom("fails", state, thrower.key, wait.cost_ms)
        else:
            is_heap = wait.error_code == "out-of-memory" and top and not top.stock
            yield _with_suspect("fails", wait, top if is_heap else None)
    yield from list(_of_each_plugin(wait)) or _of_all_plugins(wait)
    stock_ms = wait.stock_quiet_ms
    if wait.works and (stock_ms >= limits.searched_ms or _has_long_overlap(wait)):
        leader = next((row for row in wait.shares if row.stock), None)
        leads = leader and leader.charged_ms >= stock_ms / 3
        yield Symptom("slow", state, leader.key if leader and leads else None, stock_ms, True)


def _of_each_plugin(wait: Wait) -> Iterator[Symptom]:
    limits, state = slow_from(wait), wait.kind
    # Several plugins may each hold a turn a little. A boot always holds them all.
    together = wait.foreign if wait.is_turn else []
    for row in wait.foreign:
        rows = together if together and row is together[0] else [row]
        is_long = sum(one.charged_ms for one in rows) >= limits.plugin_ms
        # A load that DSH ends up idle for was long, even if other work hid its beginning.
        is_long |= row.loading_ms >= limits.plugin_ms and row.wait_ms >= limits.plugin_quiet_ms
        is_own = row.quiet_ms >= limits.plugin_quiet_ms
        if is_long and is_own and row.charged_ms >= limits.plugin_ms / 2:
            yield Symptom("slow", state, row.key, row.charged_ms)


def _of_all_plugins(wait: Wait) -> Iterator[Symptom]:
    total_ms = sum(row.quiet_ms for row in wait.foreign)
    least_ms = min(_LEAST_SHARE, 1 / (2 * len(wait.foreign) or 1)) * total_ms
    rows = [row for row in reversed(wait.foreign) if row.quiet_ms >= least_ms]
    if len(rows) > 1 and total_ms >= slow_from(wait).together_ms:
        keys, ms = tuple(row.key for row in rows), sum(row.charged_ms for row in rows)
        yield Symptom("slow", wait.kind, keys[-1], ms, group=keys)


def _stuck_in(wait: Wait) -> PluginTime | None:
    """The foreign plugin that was at work when the wait was ended, if it had been for long."""
    running = wait.running
    for row in wait.foreign:
        if (
            running
            and row.plugin == running.plugin
            and row.charged_ms >= SLOW_FROM["cold"].plugin_ms
        ):
            return row
    return next((row for row in wait.foreign if row.charged_ms >= wait.cost_ms / 2), None)


def _with_suspect(kind: SymptomKind, wait: Wait, row: PluginTime | None) -> Symptom:
    return Symptom(
        kind, wait.kind, row.key if row else None, wait.cost_ms, row is None or row.stock
    )


def _of_memory(process: BlameProcess) -> Iterator[Symptom]:
    state = max(process.waits.values(), key=lambda wait: wait.peak_mib or 0).kind
    grown = [(key, mib) for key, mib in grown_mib(process).items() if mib >= 0.75 * HELD_MIB]
    yield from (Symptom("memory", state, key, mib) for key, mib in grown)
    log_mib = process.usual_mib
    is_large = (
        process.trace.retained_mib - log_mib >= 1.25 * HELD_MIB
        or process.trace.peak_mib - _PEAK_PER_KEPT_MIB * log_mib >= _SEARCHED_PEAK_MIB
    )
    if is_large and not grown:
        yield Symptom("memory", state, None, HELD_MIB, is_stock=True)
