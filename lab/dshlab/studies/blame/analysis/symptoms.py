"""What is wrong in one process, and whether another process shows it too."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from dshlab.studies.blame.analysis.attribution import PluginTime
from dshlab.studies.blame.analysis.processes import TimedProcess, TimedWait
from dshlab.studies.blame.records import State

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
SLOW_FROM: dict[State, SlowFrom] = {
    "boot": SlowFrom(1500, 750, 8000, 10_000, 3000),
    "open": SlowFrom(500, 150, 1000, 3000, 1000),
    "cold": _TURN,
    "warm": _TURN,
}
HELD_MIB = 200  # A plugin that adds less is not named for memory.
_PEAK_SHARE = 0.3  # The peak depends on when garbage is collected, so less of a change is noise.
_SEARCHED_PEAK_MIB = 550  # Stock DSH stays under 350. Only the peak shows a worker's memory.
_LEAST_SHARE = 0.05  # Of a cost that is spread: a plugin with less is no part of it.
_PEAK_PER_KEPT_MIB = 2  # Of opening a log.
GONE_SHARE = 1 / 2  # Of the suspect's time, which must go when it does.


class Symptom(NamedTuple):
    kind: SymptomKind
    state: State
    suspect: str | None  # A plugin's key, perhaps a stock one.
    size: float  # Milliseconds, or MiB of memory.
    is_stock: bool = False  # No foreign plugin was seen at it.
    group: tuple[str, ...] = ()  # If several share the cost: all of them, with the suspect last.


def symptoms(process: TimedProcess) -> list[Symptom]:
    """The worst first."""
    found = [symptom for wait in process.waits.values() for symptom in _of_wait(wait)]
    if process.ran_to_the_end and process.foreign:
        found += _of_memory(process)
    return sorted(found, key=lambda symptom: rank(symptom.kind, symptom.size))


def rank(kind: SymptomKind, size: float) -> tuple[int, float]:
    """Sorts the worst first. Failures keep their order, however long each took."""
    return SEVERITY.index(kind), 0 if kind == "fails" else -size


def is_relieved(symptom: Symptom, before: TimedProcess, after: TimedProcess) -> bool:
    """Whether a process shows that the symptom has gone. One that did not get so far does not."""
    if symptom.kind == "memory":
        return after.ran_to_the_end and freed_mib(before, after) >= HELD_MIB
    then, now = before.waits[symptom.state], after.waits.get(symptom.state)
    if now is None:
        return False
    if symptom.kind == "fails":
        return now.works or _fails_for_another(then, now)
    if not now.works:
        return False
    if symptom.kind == "hangs":
        return now.ms <= (1 - GONE_SHARE) * then.ms or not symptom.is_stock
    if symptom.is_stock:
        limits = SLOW_FROM[symptom.state]
        needed_ms = max(limits.searched_ms, GONE_SHARE * stock_quiet_ms(then))
        if _has_long_overlap(then):
            needed_ms = max(limits.plugin_ms, GONE_SHARE * then.overlap_quiet_ms)
    else:
        keys = symptom.group or [symptom.suspect or ""]
        needed_ms = GONE_SHARE * sum(then.quiet_ms(then.plugins[key]) for key in keys)
    return then.quiet_ms() - now.quiet_ms() >= needed_ms


def _fails_for_another(then: TimedWait, now: TimedWait) -> bool:
    """One plugin's error has gone, and the turn gets further, to the error of another."""
    foreign = {
        plugin.key for wait in (then, now) for plugin in wait.seen.plugins if plugin.is_foreign
    }
    throwers = {then.whole.thrown_by, now.whole.thrown_by}
    got_further = then.seen.prestep_ms is None and now.seen.prestep_ms is not None
    return got_further and len(throwers & foreign) == 2


def recurs(symptom: Symptom, again: TimedProcess) -> bool:
    if symptom.kind == "fails":  # An exit does not always leave word of who caused it.
        return any(other[:2] == symptom[:2] for other in symptoms(again))
    return any(
        (other.kind, other.state, other.is_stock) == (symptom.kind, symptom.state, symptom.is_stock)
        and (symptom.is_stock or other.suspect in (symptom.suspect, *symptom.group))
        for other in symptoms(again)
    )


def freed_mib(before: TimedProcess, after: TimedProcess) -> float:
    lower_peak_mib = before.peak_mib - after.peak_mib
    is_clearly_lower = lower_peak_mib >= _PEAK_SHARE * before.peak_mib
    retained_mib = before.retained_mib - after.retained_mib
    return round(
        retained_mib if retained_mib >= HELD_MIB or not is_clearly_lower else lower_peak_mib, 1
    )


def stock_quiet_ms(wait: TimedWait) -> float:
    return wait.quiet_ms() - sum(map(wait.quiet_ms, wait.foreign))


def _has_long_overlap(wait: TimedWait) -> bool:
    return wait.overlap_quiet_ms >= SLOW_FROM[wait.state].plugin_ms


def is_usual(wait: TimedWait) -> bool:
    """Stock code works about as long as this log makes it, so a rerun could convict nobody.

    A plugin that is not seen at work is convicted only if it doubles the stock time.
    """
    stock_ms = stock_quiet_ms(wait)
    idle_ms = wait.idle_ms - sum(row.wait_ms for row in wait.foreign)
    return (1 - GONE_SHARE) * stock_ms <= wait.seen.usual_ms and idle_ms < GONE_SHARE * stock_ms


def _of_wait(wait: TimedWait) -> Iterator[Symptom]:
    limits, state = SLOW_FROM[wait.state], wait.state
    top = next(iter(wait.plugins.values()), None)
    if wait.is_stuck:
        yield _with_suspect("hangs", wait, _stuck_in(wait) or (top if top and top.stock else None))
        return
    if not wait.works:
        # A plugin may throw before it has used any time.
        thrower = next((p for p in wait.seen.plugins if p.key == wait.whole.thrown_by), None)
        if thrower and thrower.is_foreign:
            yield Symptom("fails", state, thrower.key, wait.ms)
        else:
            is_heap = wait.seen.error_code == "out-of-memory" and top and not top.stock
            yield _with_suspect("fails", wait, top if is_heap else None)
    yield from list(_of_each_plugin(wait)) or _of_all_plugins(wait)
    stock_ms = stock_quiet_ms(wait)
    if wait.works and (stock_ms >= limits.searched_ms or _has_long_overlap(wait)):
        leader = next((row for row in wait.plugins.values() if row.stock), None)
        leads = leader and leader.charged_ms >= stock_ms / 3
        yield Symptom("slow", state, leader.key if leader and leads else None, stock_ms, True)


def _of_each_plugin(wait: TimedWait) -> Iterator[Symptom]:
    limits, state = SLOW_FROM[wait.state], wait.state
    # Several plugins may each hold a turn a little. A boot always holds them all.
    together = wait.foreign if wait.seen.stage == "turn" else []
    for row in wait.foreign:
        rows = together if together and row is together[0] else [row]
        is_long = sum(one.charged_ms for one in rows) >= limits.plugin_ms
        # A load that DSH ends up idle for was long, even if other work hid its beginning.
        is_long |= row.loading_ms >= limits.plugin_ms and row.wait_ms >= limits.plugin_quiet_ms
        is_own = wait.quiet_ms(row) >= limits.plugin_quiet_ms
        if is_long and is_own and row.charged_ms >= limits.plugin_ms / 2:
            yield Symptom("slow", state, row.key, row.charged_ms)


def _of_all_plugins(wait: TimedWait) -> Iterator[Symptom]:
    total_ms = sum(map(wait.quiet_ms, wait.foreign))
    least_ms = min(_LEAST_SHARE, 1 / (2 * len(wait.foreign) or 1)) * total_ms
    rows = [row for row in reversed(wait.foreign) if wait.quiet_ms(row) >= least_ms]
    if len(rows) > 1 and total_ms >= SLOW_FROM[wait.state].together_ms:
        keys, ms = tuple(row.key for row in rows), sum(row.charged_ms for row in rows)
        yield Symptom("slow", wait.state, keys[-1], ms, group=keys)


def _stuck_in(wait: TimedWait) -> PluginTime | None:
    """The foreign plugin that was at work when the wait was ended, if it had been for long."""
    running = wait.whole.running
    for row in wait.foreign:
        if (
            running
            and row.plugin == running.plugin
            and row.charged_ms >= SLOW_FROM["cold"].plugin_ms
        ):
            return row
    return next((row for row in wait.foreign if row.charged_ms >= wait.ms / 2), None)


def _with_suspect(kind: SymptomKind, wait: TimedWait, row: PluginTime | None) -> Symptom:
    return Symptom(kind, wait.state, row.key if row else None, wait.ms, row is None or row.stock)


def _of_memory(process: TimedProcess) -> Iterator[Symptom]:
    state = max(process.waits.values(), key=lambda wait: wait.seen.peak_mib or 0).state
    grown = [(key, mib) for key, mib in process.growth_mib().items() if mib >= 0.75 * HELD_MIB]
    yield from (Symptom("memory", state, key, mib) for key, mib in grown)
    log_mib = max(wait.seen.usual_mib for wait in process.waits.values())
    is_large = (
        process.retained_mib - log_mib >= 1.25 * HELD_MIB
        or process.peak_mib - _PEAK_PER_KEPT_MIB * log_mib >= _SEARCHED_PEAK_MIB
    )
    if is_large and not grown:
        yield Symptom("memory", state, None, HELD_MIB, is_stock=True)
