"""The journal of a DSH that the user ran, as a trace. Its waits may overlap."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace as amend

from dshlab.log.errors import LabWarning
from dshlab.recorder.attribution import attributed
from dshlab.recorder.journal import Note, Recording, Window, joined, within, without
from dshlab.recorder.ledger import IDLE, THEIRS
from dshlab.recorder.trace import ProcessTrace, Wait
from dshlab.recorder.windows import timeline_of

FREEZE_FROM_MS = 500
_FREEZE_GAP_MS = 100  # A shorter pause leaves no time to answer the user.
_READS = ("sessionQuery.", "sessionPersistence.")
_PROGRAM = "a program"  # The label of a site.
_MOST_SLOWDOWN = 8  # Past that, it is more likely a slow disk than a busy machine.


def journals_in(folder: Path) -> Iterator[Recording]:
    """One for each process, the oldest first."""
    files = sorted(folder.glob("*.jsonl"), key=lambda path: (len(path.name), path.name))
    for file in (file for file in files if file.suffixes == [".jsonl"]):
        episodes = [
            path for path in files if path.name.startswith(f"{file.stem}.") and path != file
        ]
        journal = Recording(file, sorted(episodes, key=lambda path: int(path.name.split(".")[1])))
        for path in journal.damaged_files:
            left_out = f"{path} has lines that are not JSON in UTF-8, and they are left out."
            warnings.warn(left_out, LabWarning, stacklevel=1)
        if journal.notes["process"]:
            yield journal


def live_trace(journal: Recording) -> ProcessTrace:
    return _Reader(journal).trace()


class _Marked(NamedTuple):
    wait: Wait
    begin_ms: float
    end_ms: float  # Of a turn: its first request.
    last_ms: float


class _Reader:
    def __init__(self, journal: Recording) -> None:
        self._journal, self._plugins = journal, journal.sources.plugins()
        self._theirs = _their_windows(journal)
        self._compactions = _compactions(journal)
        self._segments = _segment_times(journal)
        self._listings = _stock_listings(journal)
        journal.holds = _with_their_holds(journal, self._compactions, self._theirs["tool"])
        self._held = [
            (a, b) for (a, site), (b, _) in pairwise(journal.holds) if site >= len(THEIRS)
        ]

    def trace(self) -> ProcessTrace:
        journal = self._journal
        begins = [mark for mark in journal.notes["mark"] if mark["name"].endswith(" begin")]
        if "the boot" not in journal.instruments_off and "turns" not in journal.instruments_off:
            begins.insert(0, {"name": "0 begin", "wait": "boot", "at_ms": 0.0})
        marked = [self._marked(begin) for begin in begins]
        freezes = self._freezes(marked)
        spans = [(one.begin_ms, one.last_ms) for one in marked]
        shared = joined([*_overlaps(spans), *self._listings], 0)
        # A hold does not tell whose turn it is in, so after a request it goes to the latest one.
        waits = []
        for index, one in enumerate(marked):
            later = spans[index + 1 : bisect_left(spans, (one.last_ms,))]
            holes = [*later, *within(freezes, one.end_ms, one.last_ms)]
            rest = list(without(within(journal.covered, one.end_ms, one.last_ms), holes))
            wait = amend(one.wait, theirs_ms=self._theirs_ms(one, rest))
            waits.append(self._observed(wait, (one.begin_ms, one.end_ms), rest, shared))
        for start_ms, end_ms in freezes:
            is_cut = not journal.notes["ended"] and end_ms > journal.last_ms - 2 * _FREEZE_GAP_MS
            wait = Wait(kind="freeze", ms=0, outcome="timeout" if is_cut else "completed")
            waits.append(self._observed(wait, (start_ms, end_ms), [], shared))
        waits.sort(key=lambda wait: wait.at_ms or 0)
        return ProcessTrace(waits=waits, plugins=self._plugins)

    def _marked(self, begin: Note) -> _Marked:
        journal, number, begin_ms = self._journal, begin["name"].split()[0], begin["at_ms"]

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
        if wait.is_turn:
            step_ms = at_ms("step/start")
            wait = amend(
                wait,
                prestep_ms=step_ms and round(step_ms - begin_ms, 3),
                lower_bound_ms=None if step_ms else round(last_ms - begin_ms, 3),
                compaction_ms=_length_ms(within(self._compactions, begin_ms, end_ms)),
                total_ms=round(last_ms - begin_ms, 3),
            )
        return _Marked(wait, begin_ms, end_ms, last_ms)

    def _theirs_ms(self, turn: _Marked, rest: Sequence[Window]) -> dict[str, float]:
        """Without the time that plugins take meanwhile, as on each streamed event."""
        if not turn.wait.is_turn:
            return {}
        held = [window for each in rest for window in within(self._held, *each)]
        return {
            label: _length_ms(without(within(windows, turn.end_ms, turn.last_ms), held))
            for label, windows in self._theirs.items()
        }

    def _freezes(self, marked: Sequence[_Marked]) -> list[Window]:
        """The page may have DSH list its sessions while the model has a turn."""
        busy = without(_busy_windows(self._journal), ((m.begin_ms, m.last_ms) for m in marked))
        taken = [*((m.begin_ms, m.end_ms) for m in marked), *self._theirs["tool"]]
        found = joined([*busy, *without(self._listings, taken)], 0)
        return [(a, b) for a, b in found if b - a >= FREEZE_FROM_MS]

    def _observed(
        self, wait: Wait, window: Window, rest: Sequence[Window], shared: Sequence[Window]
    ) -> Wait:
        journal, (start_ms, end_ms) = self._journal, window
        last_ms = max([end_ms, *(end for _, end in rest)])
        wait = amend(wait, at_ms=round(start_ms, 3), ms=round(end_ms - start_ms, 3))
        if not within(journal.covered, start_ms, last_ms):
            return wait  # Nothing in it was worth keeping.
        first, *later = (
            amend(timeline_of(journal, *each), is_shared=bool(within(shared, *each)))
            for each in (window, *rest)
        )
        wait = amend(
            wait,
            timeline=first,
            background=later,
            slowdown=self._slowdown(start_ms, last_ms),
            peak_mib=max((mib for _, mib in journal.rss_mib(start_ms, last_ms)), default=None),
        )
        wait = attributed(wait, self._plugins, journal.loading_ms(*window))
        if wait.kind == "boot":  # DSH was at work before the first sample, and load slows that too.
            unseen_ms = min(journal.covered[0][0], wait.ms - wait.busy_ms)
            wait = amend(wait, busy_ms=round(wait.busy_ms + unseen_ms, 3))
        return wait

    def _slowdown(self, start_ms: float, end_ms: float) -> float:
        """Over the seconds around the window, as the CPU clock is read once a second."""
        first = bisect_right(self._segments, start_ms, key=itemgetter(1))
        around = self._segments[first : bisect_left(self._segments, end_ms, key=itemgetter(0))]
        running_ms, cpu_ms = (sum(segment[at] for segment in around) for at in (2, 3))
        return round(min(max(running_ms / max(cpu_ms, 1), 1), _MOST_SLOWDOWN), 2)


def _length_ms(windows: Iterable[Window]) -> float:
    return round(sum((end_ms - start_ms for start_ms, end_ms in windows), 0.0), 3)


def _overlaps(spans: Sequence[Window]) -> Iterator[Window]:
    until_ms = 0.0
    for start_ms, end_ms in spans:
        if start_ms < until_ms:
            yield start_ms, min(end_ms, until_ms)
        until_ms = max(until_ms, end_ms)


def _their_windows(journal: Recording) -> dict[str, list[Window]]:
    windows: dict[str, list[Window]] = {label: [] for label in THEIRS}
    for note in journal.notes["theirs"]:
        own = windows[note["label"]]
        if note["open"]:
            own.append((note["at_ms"], journal.last_ms))
        elif own:
            own[-1] = (own[-1][0], note["at_ms"])
    return windows


def _compactions(journal: Recording) -> list[Window]:
    began_ms: dict[str, float] = {}
    windows = []
    for mark in journal.notes["mark"]:
        number, _, name = mark["name"].partition(" ")
        if name == "compaction/start":
            began_ms[number] = mark["at_ms"]
        elif name in ("compaction/end", "end") and number in began_ms:
            windows.append((began_ms.pop(number), mark["at_ms"]))
    return joined([*windows, *((at_ms, journal.last_ms) for at_ms in began_ms.values())], 0)


def _with_their_holds(
    journal: Recording, compactions: Sequence[Window], tools: Sequence[Window]
) -> list[tuple[float, int]]:
    """A compaction is the model's time, whoever asked for it. A tool's program is the tool's."""
    model, tool = THEIRS.index("model"), THEIRS.index("tool")  # These are the first sites.
    unowned = {
        number
        for number, site in journal.sites.items()
        if site["label"] == _PROGRAM and site["parent"] < 0 and not site.get("owner")
    }
    held = dict(journal.holds)
    holds, site = [], -1
    for at_ms in sorted({*held, *chain(*compactions)}):
        site = held.get(at_ms, site)
        if _covers(compactions, at_ms):
            holds.append((at_ms, model))
        else:
            is_tool = (site < 0 or site in unowned) and _covers(tools, at_ms)
            holds.append((at_ms, tool if is_tool else site))
    return holds


def _covers(windows: Sequence[Window], at_ms: float) -> bool:
    after = bisect_right(windows, at_ms, key=itemgetter(0))
    return after > 0 and at_ms < windows[after - 1][1]


def _stock_listings(journal: Recording) -> list[Window]:
    """Long reads of stored sessions that no plugin asked for. The page waits for those."""

    @cache
    def is_foreign(number: int) -> bool:
        site = journal.sites.get(number)
        return site is not None and (
            journal.sources.is_foreign(site.get("owner") or site.get("entry"))
            or is_foreign(site["parent"])
        )

    long_reads = [
        (is_foreign(site), (start_ms, end_ms or journal.last_ms))
        for site, start_ms, end_ms in journal.calls
        if (end_ms or journal.last_ms) - start_ms >= FREEZE_FROM_MS
        if journal.sites.get(site, {}).get("label", "").startswith(_READS)
    ]
    asked_for = joined(window for is_asked, window in long_reads if is_asked)
    # Stock code that serves a plugin's call makes calls of its own.
    own = (window for _, window in long_reads if not _covers(asked_for, window[0]))
    return joined(own, _FREEZE_GAP_MS)


def _busy_windows(journal: Recording) -> list[Window]:
    """Where the event loop hardly rests, or does not answer."""
    stuck = [(n["from_ms"], n["at_ms"]) for n in journal.notes["segment"] if n["cpu_ms"] is None]
    frozen = [
        (start_ms, end_ms)
        for start_ms, end_ms in joined(_running(journal, 0, journal.last_ms), _FREEZE_GAP_MS)
        if end_ms - start_ms >= FREEZE_FROM_MS
        if 2 * _length_ms(_running(journal, start_ms, end_ms)) > end_ms - start_ms
    ]
    return joined([*frozen, *stuck], _FREEZE_GAP_MS)


def _running(journal: Recording, start_ms: float, end_ms: float) -> Iterator[Window]:
    for (at_ms, node), (next_ms, _) in pairwise(journal.samples(start_ms, end_ms)):
        if journal.nodes[node]["functionName"] != IDLE:
            yield at_ms, next_ms


def _segment_times(journal: Recording) -> list[tuple[float, float, float, float]]:
    """The start, end, running time and CPU time of each stretch between two readings of the CPU."""
    read = [note for note in journal.notes["segment"] if note["cpu_ms"]]
    return [
        (*window, _length_ms(_running(journal, *window)), after["cpu_ms"] - before["cpu_ms"])
        for before, after in pairwise(read)
        if within(journal.covered, *(window := (before["at_ms"], after["at_ms"]))) == [window]
    ]
