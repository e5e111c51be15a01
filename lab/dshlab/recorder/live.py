"""The journal of a DSH that the user ran, as a trace. Its waits may overlap."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.recorder.attribution import attributed
from dshlab.recorder.journal import Note, Recording, Window, joined
from dshlab.recorder.ledger import IDLE, SERVER
from dshlab.recorder.trace import TURNS, ProcessTrace, Wait
from dshlab.recorder.windows import timeline_of

FREEZE_FROM_MS = 500
_FREEZE_GAP_MS = 100  # A shorter pause leaves no time to answer the user.
_LONG_CALL_MS = 1000
_MOST_SLOWDOWN = 8  # Past that, it is more likely a slow disk than a busy machine.


def journals_in(folder: Path) -> Iterator[Recording]:
    """One for each process, the oldest first."""
    files = sorted(folder.glob("*.jsonl"), key=lambda path: (len(path.name), path.name))
    for file in (file for file in files if file.suffixes == [".jsonl"]):
        episodes = [
            path for path in files if path.name.startswith(f"{file.stem}.") and path != file
        ]
        journal = Recording(file, sorted(episodes, key=lambda path: int(path.name.split(".")[1])))
        if journal.notes["process"]:
            yield journal


def live_trace(journal: Recording) -> ProcessTrace:
    theirs = _their_windows(journal)
    begins = [mark for mark in journal.notes["mark"] if mark["name"].endswith(" begin")]
    if "the boot" not in journal.instruments_off and "turns" not in journal.instruments_off:
        begins.insert(0, {"name": "0 begin", "wait": "boot", "at_ms": 0.0})
    waits = [_marked_wait(journal, begin, theirs) for begin in begins]
    taken = [(w.at_ms or 0, (w.at_ms or 0) + (w.total_ms or w.ms)) for w in waits]
    for start_ms, end_ms in without(_busy_windows(journal), taken):
        if end_ms - start_ms >= FREEZE_FROM_MS:
            is_cut = not journal.notes["ended"] and end_ms > journal.last_ms - 2 * _FREEZE_GAP_MS
            wait = Wait(kind="freeze", ms=0, outcome="timeout" if is_cut else "completed")
            waits.append(_observed(journal, wait, (start_ms, end_ms)))
    waits.sort(key=lambda wait: wait.at_ms or 0)
    return ProcessTrace(waits=waits, plugins=journal.sources.plugins())


def without(windows: Sequence[Window], holes: Sequence[Window]) -> Iterator[Window]:
    ordered = joined(holes, 0)
    for start_ms, end_ms in windows:
        inside = [hole for hole in ordered if hole[0] < end_ms and hole[1] > start_ms]
        edges = [start_ms, *(edge for hole in inside for edge in hole), end_ms]
        yield from ((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)


def _marked_wait(journal: Recording, begin: Note, theirs: dict[str, list[Window]]) -> Wait:
    number, begin_ms = begin["name"].split()[0], begin["at_ms"]

    def at_ms(mark: str) -> float | None:
        return journal.at_ms(f"{number} {mark}")

    last_ms = at_ms("end") or max(journal.last_ms, begin_ms)
    is_blind = "listeners" in journal.instruments_off  # It then sees no request.
    end_ms = at_ms("step/start" if is_blind else "request") or last_ms
    wait = Wait(
        kind=begin["wait"],
        ms=0,
        outcome="completed" if at_ms("end") else "timeout",
        session_id=begin.get("session"),
    )
    if wait.kind not in TURNS:
        return _observed(journal, wait, (begin_ms, end_ms))
    step_ms, compaction_ms = at_ms("step/start"), 0.0
    if (compacts_ms := at_ms("compaction/start")) and compacts_ms < end_ms:
        compaction_ms = (at_ms("compaction/end") or end_ms) - compacts_ms
    wait = amend(
        wait,
        prestep_ms=step_ms and round(step_ms - begin_ms, 3),
        lower_bound_ms=None if step_ms else round(last_ms - begin_ms, 3),
        compaction_ms=round(compaction_ms, 3),
        total_ms=round(last_ms - begin_ms, 3),
        theirs_ms={
            label: round(sum(b - a for a, b in _within(windows, end_ms, last_ms)), 3)
            for label, windows in theirs.items()
        },
    )
    return _observed(journal, wait, (begin_ms, end_ms), _within(journal.covered, end_ms, last_ms))


def _observed(journal: Recording, wait: Wait, window: Window, rest: Sequence[Window] = ()) -> Wait:
    start_ms, end_ms = window
    last_ms = max([end_ms, *(end for _, end in rest)])
    wait = amend(wait, at_ms=round(start_ms, 3), ms=round(end_ms - start_ms, 3))
    if not _within(journal.covered, start_ms, last_ms):
        return wait  # Nothing in it was worth keeping.
    wait = amend(
        wait,
        timeline=timeline_of(journal, *window),
        background=[timeline_of(journal, *each) for each in rest],
        slowdown=_slowdown(journal, start_ms, last_ms),
        peak_mib=max((mib for _, mib in journal.rss_mib(start_ms, last_ms)), default=None),
    )
    return attributed(wait, journal.sources.plugins(), journal.loading_ms(*window))


def _within(windows: Sequence[Window], start_ms: float, end_ms: float) -> list[Window]:
    clipped = ((max(a, start_ms), min(b, end_ms)) for a, b in windows)
    return [(a, b) for a, b in clipped if a < b]


def _their_windows(journal: Recording) -> dict[str, list[Window]]:
    windows: dict[str, list[Window]] = {}
    for note in journal.notes["theirs"]:
        own = windows.setdefault(note["label"], [])
        if note["open"]:
            own.append((note["at_ms"], journal.last_ms))
        elif own:
            own[-1] = (own[-1][0], note["at_ms"])
    return windows


def _busy_windows(journal: Recording) -> list[Window]:
    """Where the event loop hardly rests, does not answer, or is in a long service call."""
    stuck = [(n["from_ms"], n["at_ms"]) for n in journal.notes["segment"] if n["cpu_ms"] is None]
    calls = (
        (start_ms, end_ms or journal.last_ms)
        for site, start_ms, end_ms in journal.calls
        if journal.sites.get(site, {}).get("label", SERVER).startswith("session")
    )
    long_calls = [call for call in calls if call[1] - call[0] >= _LONG_CALL_MS]
    busy = list(_running(journal, 0, journal.last_ms))
    frozen = [
        (start_ms, end_ms)
        for start_ms, end_ms in joined(busy, _FREEZE_GAP_MS)
        if end_ms - start_ms >= FREEZE_FROM_MS
        if 2 * sum(b - a for a, b in _running(journal, start_ms, end_ms)) > end_ms - start_ms
    ]
    return joined([*frozen, *stuck, *long_calls], _FREEZE_GAP_MS)


def _running(journal: Recording, start_ms: float, end_ms: float) -> Iterator[Window]:
    for (at_ms, node), (next_ms, _) in pairwise(journal.samples(start_ms, end_ms)):
        if journal.nodes[node]["functionName"] != IDLE:
            yield at_ms, next_ms


def _slowdown(journal: Recording, start_ms: float, end_ms: float) -> float:
    """Over the seconds around the window, as the CPU clock is read once a second."""
    running_ms = cpu_ms = 0.0
    for before, segment in pairwise(journal.notes["segment"]):
        is_around = segment["at_ms"] > start_ms and segment["from_ms"] < end_ms
        is_read = before["at_ms"] == segment["from_ms"] and before["cpu_ms"] and segment["cpu_ms"]
        if is_around and is_read:
            cpu_ms += segment["cpu_ms"] - before["cpu_ms"]
            window = segment["from_ms"], segment["at_ms"]
            running_ms += sum(b - a for a, b in _running(journal, *window))
    return round(min(max(running_ms / max(cpu_ms, 1), 1), _MOST_SLOWDOWN), 2)
