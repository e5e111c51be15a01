"""What the instruments wrote inside the harness, read back. See `plugins/journal.mjs`."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from dshlab.recorder.sources import Sources
from dshlab.recorder.trace import Reach

Note = dict[str, Any]


class Recording:
    """Times are milliseconds since the process began."""

    def __init__(self, file: Path) -> None:
        self._private_folder = file.parents[1]
        self.notes: dict[str, list[Note]] = defaultdict(list)
        for line in file.read_bytes().splitlines() if file.exists() else ():
            with suppress(ValueError):  # A killed process may leave half a line.
                note = json.loads(line)
                self.notes[note["kind"]].append(note)
        self.marks = {mark["name"]: mark for mark in reversed(self.notes["mark"])}
        self.marks.setdefault("0 begin", {"at_ms": 0.0, "cpu_ms": 0.0, "peak_mib": 0.0})
        self.scripts: dict[str, str] = next((n["urls"] for n in self.notes["scripts"]), {})
        names = {note["id"]: note["name"] for note in self.notes["name"]}
        self.sources = Sources(
            ({**row, "name": names.get(row["id"])} for row in self.notes["plugin"]),
            (
                {**n, "url": self.scripts.get(n.get("script", ""), "")}
                for n in self.notes["replaced"]
            ),
        )
        self.holds: list[tuple[float, int]] = []
        self.throws: list[tuple[float, int]] = []
        calls: dict[int, list[Any]] = {}
        for index, kind, value, at_ms in sorted(
            entry for note in self.notes["entries"] for entry in note["entries"]
        ):
            if kind == "call":
                calls[index] = [value, at_ms, None]
            elif kind != "return":
                (self.holds if kind == "hold" else self.throws).append((at_ms, value))
            elif value in calls:
                calls[value][2] = at_ms
        self.calls = list(calls.values())  # Site, start, and end or None.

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
        seen = [note["at_ms"] for note in (*self.marks.values(), *self.notes["rss"])]
        return self.at_ms("finish") or float(max(*seen, *(at for at, _ in self.holds[-1:]), 0))

    @cached_property
    def nodes(self) -> dict[int, Note]:
        """The profile's call tree: each node's call frame, with its `parent`."""
        listed = [node for note in self.notes["profile"] for node in note["profile"]["nodes"]]
        parents = {child: node["id"] for node in listed for child in node.get("children", ())}
        return {n["id"]: {**n["callFrame"], "parent": parents.get(n["id"])} for n in listed}

    @cached_property
    def _samples(self) -> list[tuple[float, int]]:
        for note in self.notes["profile"]:
            elapsed_us = accumulate(note["profile"]["timeDeltas"])
            times_ms = (note["start_ms"] + us / 1000 for us in elapsed_us)
            return sorted(zip(times_ms, note["profile"]["samples"], strict=True))
        return []

    def samples(self, start_ms: float, end_ms: float) -> list[tuple[float, int]]:
        first, last = (bisect_right(self._samples, (at_ms,)) for at_ms in (start_ms, end_ms))
        return self._samples[first:last]

    def rss_mib(self, start_ms: float, end_ms: float) -> list[tuple[float, int]]:
        """The level at the start, then each change."""
        levels = [(note["at_ms"], note["mib"]) for note in self.notes["rss"]]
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
