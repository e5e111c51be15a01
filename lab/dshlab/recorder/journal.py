"""What the instruments wrote inside the harness, read back. See `plugins/journal.mjs`."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, chain
from operator import itemgetter
from pathlib import Path
from typing import Any

from dshlab.recorder.ledger import IDLE
from dshlab.recorder.sources import Sources
from dshlab.recorder.trace import Reach

Note = dict[str, Any]
Window = tuple[float, float]
_TOUCHING_MS = 5
_BUCKET_MS = 5000


class Recording:
    """Times are milliseconds since the process began."""

    def __init__(self, file: Path, episodes: Sequence[Path] = ()) -> None:
        """A live recording has its samples and holds in `episodes`, with gaps between them."""
        self._private_folder = file.parents[1]
        self.notes: dict[str, list[Note]] = defaultdict(list)
        self.damaged_files: set[Path] = set()
        for path in (file, *episodes):
            for note in _notes_in(path, self.damaged_files):
                self.notes[note["kind"]].append(note)
        self.sites = {note["id"]: note for note in self.notes["site"]}
        self.instruments_off = sorted({note["instrument"] for note in self.notes["off"]})
        self.marks = {mark["name"]: mark for mark in reversed(self.notes["mark"])}
        self.marks.setdefault("0 begin", {"at_ms": 0.0, "cpu_ms": 0.0, "peak_mib": 0.0})
        self.scripts: dict[str, str] = {
            node["scriptId"]: node["url"] for node in self.nodes.values()
        }
        for note in self.notes["scripts"]:
            self.scripts |= note["urls"]
        names = {note["id"]: note["name"] for note in self.notes["name"]}
        self.sources = Sources(
            ({**row, "name": names.get(row["id"])} for row in self.notes["plugin"]),
            (
                {**n, "url": self.scripts.get(n.get("script", ""), "")}
                for n in self.notes["replaced"]
            ),
        )
        self.throws = [(note["at_ms"], note["site"]) for note in self.notes["threw"]]
        self.covered = joined((n["from_ms"], n["at_ms"]) for n in self.notes["segment"])
        self.holds, self.calls = self._entries()

    def _entries(self) -> tuple[list[tuple[float, int]], list[list[Any]]]:
        """The holds, and each call's site, start, and end or None. Neither outlasts an episode."""
        gaps_ms = [end_ms for _, end_ms in self.covered]
        holds = [(at_ms, -1) for at_ms in gaps_ms]
        calls: dict[int, list[Any]] = {}
        for note in self.notes["entries"]:
            for index, kind, value, at_ms in note["entries"]:
                at_ms = max(at_ms, note.get("from_ms", 0))
                if kind == "hold":
                    holds.append((at_ms, value))
                elif kind == "call":
                    gap = bisect_right(gaps_ms, at_ms)
                    end_ms = gaps_ms[gap] if gap < len(gaps_ms) - 1 else None
                    calls.setdefault(index, [value, at_ms, end_ms])
                elif value in calls:
                    calls[value][2] = at_ms
        return sorted(holds, key=itemgetter(0)), sorted(calls.values(), key=itemgetter(1))

    def calls_between(self, start_ms: float, end_ms: float) -> list[list[Any]]:
        near = {at for bucket in self._buckets(start_ms, end_ms) for at in self._calls_in[bucket]}
        calls = map(self.calls.__getitem__, sorted(near))
        return [c for c in calls if c[1] < end_ms and (c[2] is None or c[2] > start_ms)]

    @cached_property
    def _calls_in(self) -> dict[int, list[int]]:
        """By stretch of time, since a call may stay open for hours."""
        buckets: dict[int, list[int]] = defaultdict(list)
        for index, (_, start_ms, end_ms) in enumerate(self.calls):
            for bucket in self._buckets(start_ms, self.last_ms if end_ms is None else end_ms):
                buckets[bucket].append(index)
        return buckets

    def _buckets(self, start_ms: float, end_ms: float) -> range:
        first, last = (int(min(at_ms, self.last_ms) // _BUCKET_MS) for at_ms in (start_ms, end_ms))
        return range(first, last + 1)

    def at_ms(self, mark: str) -> float | None:
        return self.marks[mark]["at_ms"] if mark in self.marks else None

    @property
    def gave_up(self) -> bool:
        return bool(self.notes["gave-up"])

    @cached_property
    def last_ms(self) -> float:
        """When it finished, was stopped, or was last seen alive."""
        if self.gave_up:
            return float(self.notes["gave-up"][0]["at_ms"])
        notes = (*self.marks.values(), *self.notes["rss"], *self.notes["memory"])
        notes += tuple(note for note in self.notes["ended"] if "at_ms" in note)
        seen = [note["at_ms"] for note in (*notes, *self.notes["segment"])]
        return self.at_ms("finish") or float(max(*seen, *(at for at, _ in self.holds[-1:]), 0))

    @cached_property
    def nodes(self) -> dict[int, Note]:
        """The call trees of all profiles as one: each node's call frame, with its `parent`."""
        return self._profile[0]

    @cached_property
    def _profile(self) -> tuple[dict[int, Note], list[tuple[float, int]]]:
        numbers: dict[tuple[object, ...], int] = {}
        nodes: dict[int, Note] = {}

        def merged(frame: Note, parent: int | None) -> int:
            identity = (parent, frame["functionName"], frame["url"], frame["lineNumber"])
            number = numbers.setdefault(identity, len(numbers))
            nodes.setdefault(number, {**frame, "parent": parent})
            return number

        samples: list[tuple[float, int]] = []
        for note in self.notes["profile"]:
            parents: dict[int, int] = {}
            own: dict[int, int] = {}
            for node in note["profile"]["nodes"]:  # A parent comes before its children.
                own[node["id"]] = merged(node["callFrame"], parents.get(node["id"]))
                parents |= dict.fromkeys(node.get("children", ()), own[node["id"]])
            elapsed_us = accumulate(note["profile"]["timeDeltas"])
            times_ms = (note["start_ms"] + us / 1000 for us in elapsed_us)
            samples += zip(times_ms, map(own.__getitem__, note["profile"]["samples"]), strict=True)
        # What no profile covers must not pass for the nearest sample's work.
        profiled = [(n["start_ms"], n["end_ms"]) for n in self.notes["profile"] if "end_ms" in n]
        for start_ms, end_ms in joined(profiled):
            idle = merged(_unsampled(IDLE), merged(_unsampled("(root)"), None))
            samples += [(start_ms, idle), (end_ms, idle)]
        return nodes, sorted(samples)

    def samples(self, start_ms: float, end_ms: float) -> list[tuple[float, int]]:
        first, last = (bisect_right(self._profile[1], (at_ms,)) for at_ms in (start_ms, end_ms))
        return self._profile[1][first:last]

    @cached_property
    def _rss_mib(self) -> list[tuple[float, int]]:
        return sorted((note["at_ms"], note["mib"]) for note in self.notes["rss"])

    def rss_mib(self, start_ms: float, end_ms: float) -> list[tuple[float, int]]:
        """The level at the start, then each change."""
        levels = self._rss_mib
        first, last = (bisect_right(levels, (at_ms,)) for at_ms in (start_ms, end_ms))
        return levels[max(first - 1, 0) : last]

    def loading_ms(self, start_ms: float, end_ms: float) -> dict[str, float]:
        by_plugin: defaultdict[str, float] = defaultdict(float)
        for note in self.notes["loaded"]:
            if start_ms <= note["at_ms"] <= end_ms:
                by_plugin[note["id"]] += note["at_ms"] - note["from_ms"]
        return {key: round(ms, 3) for key, ms in by_plugin.items()}

    @cached_property
    def _looks(self) -> list[Note]:
        return [n for n in self.notes["looked"] if n["how"] != "home" or self._is_left(n["way"])]

    def _is_left(self, way: str) -> bool:
        """Whether the user's home folder has data there that the copy was not given."""
        real, copy = Path.home() / way, self._private_folder / "user" / way
        with suppress(OSError, ValueError):
            is_data = any(real.iterdir()) if real.is_dir() else real.parent != Path.home()
            is_in_dsh_home = copy.resolve().is_relative_to(self._private_folder / "dsh")
            return is_data and real.exists() and not is_in_dsh_home
        return False

    def reaches(self, start_ms: float, end_ms: float) -> Iterator[Reach]:
        for note in (*self.notes["refused"], *self.notes["denied"], *self._looks):
            urls = note["urls"] or [self.scripts.get(note.get("script", ""))]
            on_stack = filter(self.sources.is_foreign, map(self.sources.owner, urls))
            plugin = note.get("owner") or next(on_stack, None)
            if start_ms <= note["at_ms"] < end_ms and (plugin or note["kind"] == "refused"):
                yield Reach(plugin, note.get("target") or note["how"])


def joined(windows: Iterable[Window], gap_ms: float = _TOUCHING_MS) -> list[Window]:
    """In order, with those that lie within `gap_ms` of each other as one."""
    whole: list[Window] = []
    for start_ms, end_ms in sorted(windows):
        if whole and start_ms <= whole[-1][1] + gap_ms:
            whole[-1] = (whole[-1][0], max(end_ms, whole[-1][1]))
        else:
            whole.append((start_ms, end_ms))
    return whole


def within(windows: Sequence[Window], start_ms: float, end_ms: float) -> list[Window]:
    """The parts in that stretch of windows that are in order and apart."""
    first = bisect_right(windows, start_ms, key=itemgetter(1))
    last = bisect_right(windows, end_ms, key=itemgetter(0))
    clipped = ((max(a, start_ms), min(b, end_ms)) for a, b in windows[first:last])
    return [(a, b) for a, b in clipped if a < b]


def without(windows: Iterable[Window], holes: Iterable[Window]) -> Iterator[Window]:
    ordered = joined(holes, 0)
    for start_ms, end_ms in windows:
        edges = [start_ms, *chain(*within(ordered, start_ms, end_ms)), end_ms]
        yield from ((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)


def _notes_in(file: Path, damaged_files: set[Path]) -> Iterator[Note]:
    """A process that still runs may remove a file, and one that was killed leaves half a line."""
    with suppress(FileNotFoundError):
        for line in file.read_bytes().splitlines(keepends=True):
            try:
                yield json.loads(line.decode("utf-8-sig"), parse_constant=int)  # NaN is no JSON.
            except ValueError:
                if line.strip() and line.endswith(b"\n"):
                    damaged_files.add(file)


def _unsampled(function: str) -> Note:
    return {"functionName": function, "url": "", "lineNumber": -1, "scriptId": "0"}
