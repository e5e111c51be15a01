"""Which processes an answer needs, and what they prove.

One piece of reasoning serves twice. While measuring, asking for a process runs it. In a report, it
is looked up in the records, and a process that is not there proves nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dshlab.recorder.servers import time_held
from dshlab.recorder.trace import REQUESTS, WALL_ERRORS, Wait, WaitKind
from dshlab.studies.blame.analysis.symptoms import (
    GONE_SHARE,
    HELD_MIB,
    SEVERITY,
    Symptom,
    SymptomKind,
    freed_mib,
    grown_mib,
    is_relieved,
    is_seen_twice,
    is_usual,
    rank,
    recurs,
    slow_from,
    steps_ratio,
    symptoms,
)
from dshlab.studies.blame.records import WRONG_GUESS, BlameProcess, RunVariant

REPEATED_BELOW_MS = 2000  # A hiccup of the machine can be this long, so it must be seen twice.
_MAX_CULPRITS = 5

Evidence = Literal[
    "confirmed",  # Suspected from the trace, seen with it, and gone without it.
    "by-elimination",  # The trace pointed elsewhere, but the symptom went with it.
    "paid-either-way",  # The suspect only set off stock work that is done without it too.
    "unconfirmed",
    "untested",
    "observed",  # In a recording of the user's own DSH. Nothing was run without the plugin.
]
# Why a symptom may be the lab's doing, and not the plugin's.
Doubt = Literal["not-repeated", "no-second-run", "confined", "other-build", "unmeasured"]
Ask = Callable[[RunVariant], BlameProcess | None]


@dataclass(frozen=True)
class Conclusion:
    kind: SymptomKind
    state: WaitKind
    culprit: str | None  # A plugin's key.
    size: float  # Milliseconds, or MiB of memory.
    evidence: Evidence
    seen_in: BlameProcess
    without: BlameProcess | None = None
    doubt: Doubt | None = None
    group: tuple[str, ...] = ()  # If several plugins share the cost: all, with the culprit last.

    @property
    def wait(self) -> Wait:
        return self.seen_in.waits[self.state]

    @property
    def is_foreign(self) -> bool:
        plugin = self.seen_in.plugins.get(self.culprit or "")
        return plugin is not None and plugin.is_foreign

    @property
    def is_seen(self) -> bool:
        """It happened to the session as it is, and not because of the lab."""
        return self.doubt is None and self.kind != "network"

    @property
    def is_proven(self) -> bool:
        return self.is_foreign and self.evidence in ("confirmed", "by-elimination")


def inquire(
    first: BlameProcess, ask: Ask, on_verdict: Callable[[Conclusion], object] = lambda found: None
) -> list[Conclusion]:
    """The worst first. Each culprit stays disabled while the next is sought, as it may hide one.

    `on_verdict` gets a proven culprit at once, if no later process can put another before it.
    """
    lead: Conclusion | None = None  # The first that is proven, unless something was seen before.
    found: list[Conclusion] = []
    base, dismissed = first, set()
    while len(base.variant.without) < _MAX_CULPRITS:
        open_symptoms = [
            symptom
            for symptom in symptoms(base)
            if symptom[:3] not in dismissed and not _comes_of_disabling(symptom, first)
        ]
        if not open_symptoms:
            break
        symptom = open_symptoms[0]
        dismissed.add(symptom[:3])
        conclusion = _Question(symptom, base, ask, is_first=not found).answer()
        if conclusion is None:
            continue
        if conclusion.is_proven and not any(earlier.is_seen for earlier in found):
            lead = conclusion
            # Only behind a wait that did not work can something of a worse kind still hide.
            if lead.kind == "fails" or first.trace.stopped is None:
                on_verdict(lead)
        found.append(conclusion)
        without = conclusion.without
        if conclusion.group:  # They stay, since any of them may be the culprit of another wait.
            dismissed |= {other[:3] for other in open_symptoms if other[:2] == symptom[:2]}
        elif conclusion.is_foreign and without and _gets_as_far(without, base):
            found += _also_relieved(conclusion, open_symptoms[1:], without, ask)
            base = without
            dismissed.discard(symptom[:3])
    # Plugins that went for their time may have shared a cost in memory with those that stayed.
    if base is not first and not any(c.kind == "memory" for c in found):
        held = next((symptom for symptom in symptoms(first) if symptom.kind == "memory"), None)
        if held and (shared := _Question(held, first, ask, is_first=False).sharing_memory()):
            found.append(shared)
    # A plugin that failed for want of its server is the first that may wait for it.
    doubted = (c.seen_in for c in found if c.doubt not in (None, "other-build"))
    found += _network_waits(next(doubted, base), ask)

    def order(c: Conclusion) -> tuple[object, ...]:
        is_doubted = not c.is_seen, c.doubt == "not-repeated"
        return *is_doubted, SEVERITY.index(c.kind), c is not lead, rank(c.kind, c.size, c.wait)

    return sorted(map(_unless_guessed, found), key=order)


def _gets_as_far(rerun: BlameProcess, base: BlameProcess) -> bool:
    """A rerun that works may have been spared the long turn."""
    return rerun.trace.stopped is None or len(rerun.waits) >= len(base.waits)


def _unless_guessed(found: Conclusion) -> Conclusion:
    """With an instrument off, time may be charged to the wrong code. Only a rerun can tell."""
    is_by_time = found.is_seen and found.kind in ("slow", "hangs")
    if is_by_time and found.seen_in.trace.instruments_off and not found.is_proven:
        return replace(found, culprit=None, evidence="unconfirmed", doubt="unmeasured", group=())
    return found


def _comes_of_disabling(symptom: Symptom, first: BlameProcess) -> bool:
    """A wait that worked with every plugin, and broke when the lab took one away."""
    worked = symptom.state in first.waits and first.waits[symptom.state].works
    return worked and symptom.kind in ("fails", "hangs")


def remedies_for(conclusion: Conclusion) -> tuple[Literal["compacted", "newest"], ...]:
    """What is worth trying, besides disabling the plugin. `/compact` needs a harness that runs."""
    kind, is_boot = conclusion.kind, conclusion.state == "boot"
    if not conclusion.is_proven or (is_boot and kind == "hangs"):
        return ()
    is_no_matter_of_size = kind == "fails" or (is_boot and kind == "slow")
    return ("newest",) if is_no_matter_of_size else ("compacted", "newest")


@dataclass(frozen=True)
class _Question:
    """Who is behind one symptom?"""

    symptom: Symptom
    base: BlameProcess
    ask: Ask
    is_first: bool

    def answer(self) -> Conclusion | None:
        """None if it turns out to be nothing: stock code at a healthy cost."""
        symptom = self.symptom
        if symptom.is_stock and symptom.kind == "slow" and is_usual(self.base, symptom.state):
            is_slow = symptom.size >= slow_from(self.base.waits[symptom.state]).stock_ms
            return self._concluding(symptom.suspect, "untested", None) if is_slow else None
        conclusion = self._by_search() if symptom.is_stock else self._by_suspect()
        return conclusion and self.doubted(conclusion)

    def doubted(self, conclusion: Conclusion) -> Conclusion:
        if conclusion.kind != "memory" and (doubt := self._doubt(conclusion)):
            return replace(conclusion, evidence="unconfirmed", doubt=doubt)
        return conclusion

    def _by_suspect(self) -> Conclusion | None:
        symptom = self.symptom
        without = self._without(symptom.group or [symptom.suspect or ""])
        if without and self._is_relieved(without):
            return self._concluding(symptom.suspect, "confirmed", without)
        if symptom.kind == "slow" and without and (heir := self._heir(without)):
            is_slow = heir.size >= slow_from(self.base.waits[symptom.state]).stock_ms
            return self._concluding(heir.suspect, "paid-either-way", without) if is_slow else None
        # A second culprit may hide the first one's absence. It is sought next, without the first.
        is_hidden = without and any(
            not s.is_stock for s in symptoms(without) if s[:2] == symptom[:2]
        )
        if not is_hidden and (found := self._eliminating()):
            return found
        if symptom.kind == "memory":
            return self.sharing_memory()
        return self._concluding(symptom.suspect, "unconfirmed" if without else "untested", without)

    def _by_search(self) -> Conclusion | None:
        """Samples miss some causes: a plugin may only make stock code do more, or crash it."""
        symptom = self.symptom
        if found := self._eliminating():
            return found
        if symptom.kind == "memory":
            return self.sharing_memory()
        if (
            symptom.kind == "slow"
            and symptom.size < slow_from(self.base.waits[symptom.state]).stock_ms
        ):
            return None
        is_testable = symptom.suspect and symptom.state in ("cold", "warm") and self.is_first
        without = self._without([symptom.suspect or ""]) if is_testable else None
        if without is None:
            return self._concluding(symptom.suspect, "untested", None)
        evidence: Evidence = "confirmed" if self._is_relieved(without) else "unconfirmed"
        return self._concluding(symptom.suspect, evidence, without)

    def _eliminating(self) -> Conclusion | None:
        def is_cured_without(keys: Sequence[str]) -> bool:
            return (without := self._without(keys)) is not None and self._is_relieved(without)

        key = eliminate(self.base.trace.foreign, is_cured_without)
        return (
            None if key is None else self._concluding(key, "by-elimination", self._without([key]))
        )

    def sharing_memory(self) -> Conclusion | None:
        """No one plugin holds enough to be named, but several together may."""
        grown = grown_mib(self.base)
        group = tuple(sorted(self.base.trace.foreign, key=lambda key: grown[key]))
        without = self._without(group) if len(group) > 1 else None
        if without is None or not without.trace.ran_to_the_end:
            return None
        found = self._concluding(group[-1], "by-elimination", without)
        return replace(found, group=group) if found.size >= 2 * HELD_MIB else None

    def _heir(self, without: BlameProcess) -> Symptom | None:
        """The stock code that took over the suspect's time."""
        state = self.symptom.state
        then, now = self.base.waits[state], without.waits.get(state)
        if now is None or not now.works:
            return None
        gained_ms = steps_ratio(then, now) * now.stock_quiet_ms - then.stock_quiet_ms
        suspect = then.share(self.symptom.suspect)
        if suspect is None or gained_ms < GONE_SHARE * suspect.quiet_ms:
            return None
        leader = next((row.key for row in now.shares if row.stock), None)
        return Symptom("slow", state, leader, then.stock_quiet_ms + gained_ms, is_stock=True)

    def _doubt(self, conclusion: Conclusion) -> Doubt | None:
        symptom, wait = self.symptom, self.base.waits[self.symptom.state]
        row = wait.share(conclusion.culprit)
        was_refused = conclusion.culprit in wait.asked_for(*REQUESTS, "denied", "unwritten")
        if wait.error_code == WRONG_GUESS and conclusion.is_foreign:
            return "other-build"
        if symptom.kind == "fails" and (was_refused or wait.error_code in WALL_ERRORS):
            return "confined"
        # It may only be retrying, or waiting for good on a connection that it asked for earlier.
        askers = (self.base.trace if symptom.kind == "hangs" else wait).asked_for(*REQUESTS)
        if conclusion.culprit in askers and row and not row.is_work:
            return "confined"
        is_brief = symptom.kind == "slow" and conclusion.size < REPEATED_BELOW_MS
        is_brief = is_brief and not is_seen_twice(symptom, self.base)
        is_unexplained = symptom.kind == "hangs" and symptom.is_stock and conclusion.is_foreign
        if symptom.kind == "fails" or is_brief or is_unexplained:
            again = self.ask(RunVariant(self.base.variant.without, "again"))
            if again is not None and not recurs(symptom, again):
                return "not-repeated" if symptom.state in again.waits else "no-second-run"
        return None

    def _without(self, keys: Sequence[str]) -> BlameProcess | None:
        process = self.ask(RunVariant((*self.base.variant.without, *keys)))
        return process if process and process.waits else None

    def _is_relieved(self, without: BlameProcess) -> bool:
        return is_relieved(self.symptom, self.base, without)

    def _concluding(
        self, culprit: str | None, evidence: Evidence, without: BlameProcess | None
    ) -> Conclusion:
        return _conclusion(self.symptom, self.base, culprit, evidence, without)


def _conclusion(
    symptom: Symptom,
    base: BlameProcess,
    culprit: str | None,
    evidence: Evidence,
    without: BlameProcess | None,
) -> Conclusion:
    kind, state, _, size, *_ = symptom
    if kind == "memory" and without:
        size = freed_mib(base, without)
    elif kind == "slow" and without and evidence == "by-elimination":
        then, now = base.waits[state], without.waits[state]
        size = then.cost_ms - steps_ratio(then, now) * now.cost_ms
    group = symptom.group if culprit == symptom.suspect and evidence != "by-elimination" else ()
    return Conclusion(kind, state, culprit, size, evidence, base, without, group=group)


def eliminate(keys: Sequence[str], is_cured_without: Callable[[Sequence[str]], bool]) -> str | None:
    """Halve the suspects until one is left whose removal alone is a cure."""
    if not keys or not is_cured_without(keys):
        return None
    while len(keys) > 1:
        half = len(keys) // 2
        keys = keys[:half] if is_cured_without(keys[:half]) else keys[half:]
    return keys[0] if is_cured_without(keys) else None


def _also_relieved(
    found: Conclusion, others: Sequence[Symptom], without: BlameProcess, ask: Ask
) -> Iterator[Conclusion]:
    """A culprit's other symptoms, which the same rerun has tested."""
    base, is_unseen = found.seen_in, found.evidence == "by-elimination"
    for other in others:
        is_suspected = other.suspect == found.culprit
        is_its = is_suspected or (other.is_stock and (is_unseen or other.kind == "memory"))
        if is_its and is_relieved(other, base, without):
            evidence: Evidence = "confirmed" if is_suspected else "by-elimination"
            also = _conclusion(other, base, found.culprit, evidence, without)
            yield _Question(other, base, ask, is_first=False).doubted(also)


def _network_waits(base: BlameProcess, ask: Ask) -> Iterator[Conclusion]:
    """Rerun with requests left unanswered. A plugin that then waits for good hides the rest."""
    askers, without = (
        base.trace.asked_for(*REQUESTS) & set(base.trace.foreign),
        base.variant.without,
    )
    while askers and (held := ask(RunVariant(without, "held"))) and held.waits:
        stuck = None
        for state, wait in held.waits.items():
            for key, held_ms in time_held(base.waits.get(state), wait, askers).items():
                yield Conclusion("network", state, key, held_ms, "untested", held)
                stuck = key if wait.is_stuck else stuck
        if stuck is None:
            return
        askers, without = askers - {stuck}, (*without, stuck)
