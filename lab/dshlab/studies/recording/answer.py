"""What a recording shows, as an answer of `blame`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from statistics import median

from dshlab.recorder.ledger import SERVER
from dshlab.recorder.trace import CallTime, Wait, WaitKind, not_measured
from dshlab.studies.blame.analysis.advice import to_update
from dshlab.studies.blame.analysis.case import WAIT_NAMES
from dshlab.studies.blame.analysis.edits import edits_for, switch_of
from dshlab.studies.blame.analysis.parts import LoadedPlugin, MemoryBlame, WaitBlame
from dshlab.studies.blame.analysis.reasons import BlameVerdict
from dshlab.studies.blame.analysis.result import Blame, Stall, TurnTime
from dshlab.studies.blame.analysis.symptoms import SLOW_FROM, excused_by_load, is_noticed
from dshlab.studies.blame.analysis.words import largest_costs
from dshlab.studies.recording.records import ObservedProcess
from dshlab.studies.recording.stalls import FoundStall, find_stalls, steady_growth_mib
from dshlab.text import count, duration, listed, mebibytes, shell_word

_WHERE: dict[WaitKind, str] = {
    "boot": "at start-up",
    "open": "while a session opened",
    "cold": "in a cold turn",
    "warm": "in a warm turn",
    "freeze": "outside any turn",
}
_MOST_STALLS = 200
_PIECE_MS = SLOW_FROM["warm"].plugin_ms / 2  # One alone would not be felt.


def answer(processes: Sequence[ObservedProcess]) -> Blame:
    stalls = find_stalls(processes)
    worst = next(iter(stalls), None)
    waits = [wait for process in processes for wait in process.trace.waits]
    grown_mib = max((steady_growth_mib(p.memory) or 0 for p in processes), default=0)
    off = sorted({name for process in processes for name in process.instruments_off})
    plugins = {p.key: p for process in processes for p in process.trace.plugins if p.is_foreign}
    packages = {key: plugin.package for key, plugin in plugins.items()}
    doubts = [*_doubts(grown_mib, off), *(() if worst else _unsettled(waits, packages))]
    verdict: BlameVerdict = "inconclusive" if doubts else "clear"
    if worst:
        verdict = "hangs" if worst.never_ended else "slow"
    sentences = [*_sentences(stalls), *doubts] or [_all_clear(processes, waits)]
    if time := _turn_time(waits):
        sentences.append(
            f"Turns took {duration(time.total_ms)}: the model {duration(time.model_ms)}, "
            f"tools {duration(time.tools_ms)}, plugins {duration(time.plugins_ms)}."
        )
    culprit = worst.plugin if worst else None
    if culprit is None:
        sentences += largest_costs(waits, packages)
    profile = (worst.process if worst else processes[-1]).profile
    # One home's files are to be edited, so only the culprits of one profile count.
    own = [(s.plugin, s.process) for s in stalls if s.plugin and s.process.profile == profile]
    edits = edits_for(
        (plugin.package, process.switches[plugin.key])
        for plugin, process in own
        if plugin.key in process.switches
    )
    switch = switch_of(culprit.package if culprit else None, edits)
    culprits = [*dict.fromkeys(plugin.package for plugin, _ in own)]
    unmeasured = [*off, *["turns"] * (time is None), "the browser", "programs that plugins start"]
    peak_mib = max((r.rss_mib for p in processes for r in p.memory), default=0)
    return Blame(
        verdict=verdict,
        culprit=culprit.name if culprit else None,
        package=culprit.package if culprit else None,
        culprit_is_stock=worst is not None and culprit is None and bool(worst.wait.busy_ms),
        evidence="observed",
        summary=sentences[0],
        explanation=tuple(sentences[1:]),
        advice=tuple(_advice(worst, culprits, profile, waits, grown_mib)),
        not_covered=tuple(_not_covered(waits)),
        unmeasured=f"Not measured: {listed(dict.fromkeys(unmeasured))}.",
        edits=edits,
        patch=switch.patch if switch else None,
        patch_edit=switch,
        patch_instruction=switch.instruction_for(None) if switch else None,
        stalls=tuple(map(_stall, stalls[:_MOST_STALLS])),
        turn_time=time,
        waits=tuple(_longest(kind, waits, stalls) for kind in _WHERE),
        memory=MemoryBlame(
            peak_mib=max([peak_mib, *(wait.peak_mib or 0 for wait in waits)]) or None,
            keeps_growing_mib=grown_mib or None,
        ),
        session_id=worst.wait.session_id if worst else None,
        profile=profile,
        plugins=tuple(map(LoadedPlugin.of, plugins.values())),
        plugins_loaded=tuple(plugin.name for plugin in plugins.values()),
    )


def started(stall: FoundStall) -> datetime:
    epoch_ms = stall.process.started_epoch_ms + (stall.wait.at_ms or 0)
    return datetime.fromtimestamp(epoch_ms / 1000, UTC)


def _stall(found: FoundStall) -> Stall:
    plugin, call = found.plugin, _costliest_call(found)
    return Stall(
        kind=WAIT_NAMES[found.wait.kind],
        ms=found.ms,
        culprit=plugin.name if plugin else None,
        package=plugin.package if plugin else None,
        started=started(found).isoformat(timespec="seconds"),
        ended=not found.never_ended,
        where=found.share.where if found.share else None,
        call=call.call if call else None,
        session_id=found.wait.session_id,
    )


def _costliest_call(stall: FoundStall) -> CallTime | None:
    calls = stall.share.calls if stall.share else stall.wait.stock_calls
    return next((call for call in calls if call.ms >= stall.ms / 4), None)


def _sentences(stalls: Sequence[FoundStall]) -> Iterator[str]:
    """The worst stall of each culprit."""
    by_culprit: dict[str | None, list[FoundStall]] = {}
    for stall in stalls:
        by_culprit.setdefault(stall.plugin.package if stall.plugin else None, []).append(stall)
    for package, (stall, *others) in by_culprit.items():
        time = "over " * stall.never_ended + duration(stall.ms)
        who = package or ("DSH itself" if stall.wait.busy_ms else "Something that was not seen")
        is_work = stall.share is not None and stall.share.is_work
        did = "kept DSH busy" if is_work and stall.wait.kind == "freeze" else "kept you waiting"
        sentence = f"{who} {did} for {time} {_WHERE[stall.wait.kind]}"
        if stall.share and stall.share.where:
            sentence += f", in {stall.share.where}"
        if call := _costliest_call(stall):
            noun = "request" if call.call == SERVER else "call"
            sentence += f", with {count(call.count, noun)} to {call.call}"
        if stall.share and stall.wait.is_turn and stall.share.longest_ms < _PIECE_MS:
            sentence += f", in pieces of up to {duration(stall.share.longest_ms)}"
        more = f" It did so {count(len(others), 'more time')}." if others else ""
        yield f"{sentence}.{more}"


def _doubts(grown_mib: float, instruments_off: list[str]) -> Iterator[str]:
    if grown_mib:
        yield f"Memory keeps growing: it rose steadily by {mebibytes(grown_mib)}."
    if instruments_off:
        yield not_measured(instruments_off)


def _unsettled(waits: Sequence[Wait], packages: Mapping[str, str]) -> Iterator[str]:
    """Why a recording with no stall is still not clear."""
    excused = [
        (share, wait)
        for wait in waits
        for share in excused_by_load(wait, SLOW_FROM[wait.kind].plugin_ms)
        if is_noticed(share, wait)
    ]
    if excused:
        share, wait = max(excused, key=lambda pair: pair[0].charged_ms)
        yield (
            f"{packages.get(share.key, share.plugin)} kept you waiting for "
            f"{duration(share.charged_ms)} {_WHERE[wait.kind]}, but the machine was busy."
        )
    if not any(wait.is_turn for wait in waits):
        has_failed = bool(waits) and all(wait.kind == "boot" and not wait.works for wait in waits)
        yield "DSH did not finish starting." if has_failed else "No turn was recorded."


def _all_clear(processes: Sequence[ObservedProcess], waits: Sequence[Wait]) -> str:
    length = duration(sum(process.length_ms for process in processes))
    turns = count(sum(wait.is_turn for wait in waits), "turn")
    return f"Neither a plugin nor DSH kept you waiting, in {length} with {turns}."


def _advice(
    worst: FoundStall | None,
    culprits: Sequence[str],
    profile: str | None,
    waits: Sequence[Wait],
    grown_mib: float,
) -> Iterator[str]:
    def on_a_copy(session_id: str | None) -> str:
        session = f" {shell_word(session_id)}" if session_id else ""
        return f"`dshlab blame{session}{f' --profile {shell_word(profile)}' if profile else ''}`"

    if worst and culprits:
        yield f"{to_update(culprits)} This was observed, and not tested."
        asks_a_server = any(c.call == SERVER for share in worst.wait.foreign for c in share.calls)
        if profile and worst.wait.kind != "freeze" and not asks_a_server:
            yield f"To confirm it on a copy, run {on_a_copy(worst.wait.session_id)}."
    elif worst and (call := _costliest_call(worst)) and "list" in call.call:
        yield "DSH reads every session of your home for that. Moving old ones away may help."
    if grown_mib:
        sessions = Counter(wait.session_id for wait in waits if wait.session_id)
        most_used = max(sessions, key=sessions.__getitem__, default=None)
        yield f"To see if a plugin keeps that memory, run {on_a_copy(most_used)}."
    if waits and not worst and not any(wait.works for wait in waits):
        yield f"To see if a plugin stops DSH, run {on_a_copy(None)}."


def _not_covered(waits: Sequence[Wait]) -> Iterator[str]:
    if not any(wait.is_turn for wait in waits):
        yield "Turns: none ran while DSH was recorded."
    yield "What happens in the browser, and in programs that plugins start."


def _turn_time(waits: Sequence[Wait]) -> TurnTime | None:
    turns = [wait for wait in waits if wait.is_turn]
    if not turns:
        return None
    theirs: Counter[str] = Counter()
    for turn in turns:
        theirs.update(turn.theirs_ms)
    return TurnTime(
        turns=len(turns),
        total_ms=round(sum(turn.total_ms or 0 for turn in turns), 3),
        model_ms=round(theirs["model"] + sum(turn.compaction_ms for turn in turns), 3),
        tools_ms=round(theirs["tool"], 3),
        approval_ms=round(theirs["user"], 3),
        plugins_ms=round(sum(s.charged_ms for turn in turns for s in turn.foreign), 3),
    )


def _longest(kind: WaitKind, waits: Sequence[Wait], stalls: Sequence[FoundStall]) -> WaitBlame:
    own = [wait for wait in waits if wait.kind == kind]
    if not own:
        return WaitBlame(wait=WAIT_NAMES[kind])
    wait = max(own, key=lambda one: one.cost_ms)
    plugin = next((s.plugin for s in stalls if s.wait.kind == kind and s.plugin), None)
    return WaitBlame.of(
        wait,
        culprit=plugin.name if plugin else None,
        evidence="observed" if plugin else None,
        count=len(own),
        median_ms=round(median(one.cost_ms for one in own), 3),
    )
