"""A window of the journal as a timeline, stripped of paths."""

from bisect import bisect_right
from functools import cache

from dshlab.recorder.hot_lines import function_of, hot_lines
from dshlab.recorder.journal import Note, Recording
from dshlab.recorder.sources import short_name, wellformed
from dshlab.recorder.timeline import Frame, Hold, ServiceCall, Site, StackSample, Timeline


def timeline_of(
    journal: Recording,
    start_ms: float,
    end_ms: float,
    *,
    prestep: tuple[float, float] | None = None,
    thrower: int | None = None,
) -> Timeline:
    """It holds only the sites and frames that it uses."""
    sites: list[Site] = []

    @cache
    def kept(number: int | None) -> int | None:
        if number is None or (note := journal.sites.get(number)) is None:
            return None
        sites.append(_site(note, kept(note["parent"]), journal))
        return len(sites) - 1

    def since_start(at_ms: float) -> float:
        return round(max(at_ms - start_ms, 0), 3)

    first, last = (bisect_right(journal.holds, (at_ms,)) for at_ms in (start_ms, end_ms))
    holds = [(start_ms, journal.holds[first - 1][1] if first else -1), *journal.holds[first:last]]
    frames, samples = _profile_between(journal, start_ms, end_ms)
    return Timeline(
        length_ms=since_start(end_ms),
        holds=[Hold(kept(site), since_start(at_ms)) for at_ms, site in holds],
        calls=[
            ServiceCall(kept(site) or 0, since_start(began), ended and since_start(ended))
            for site, began, ended in journal.calls_between(start_ms, end_ms)
            if site in journal.sites
        ],
        thrower=kept(thrower),
        sites=sites,
        frames=frames,
        samples=samples,
        calls_truncated=any(note["at_ms"] < end_ms for note in journal.notes["overflow"]),
        prestep=prestep and (since_start(prestep[0]), since_start(prestep[1])),
        rss_mib=[(since_start(at_ms), mib) for at_ms, mib in journal.rss_mib(start_ms, end_ms)],
    )


def _site(note: Note, parent: int | None, journal: Recording) -> Site:
    url, sources = note.get("url"), journal.sources
    return Site(
        label=wellformed(note["label"]),
        parent=parent,
        plugin=sources.known(note.get("owner") or note.get("entry")) or sources.owner(url),
        is_listener=note.get("listener", False),
        location=f"{short_name(url)}:{note['line']}" if url else None,
    )


def _profile_between(
    journal: Recording, start_ms: float, end_ms: float
) -> tuple[list[Frame], list[StackSample]]:
    frames: list[Frame] = []
    index_of: dict[int | None, int | None] = {None: None}

    def keep(leaf: int) -> int:
        unseen: list[int] = []
        node: int | None = leaf
        while node is not None and node not in index_of:
            unseen.append(node)
            node = journal.nodes[node]["parent"]
        for node in reversed(unseen):
            found = journal.nodes[node]
            frames.append(_frame(found, index_of[found["parent"]], journal))
            index_of[node] = len(frames) - 1
        return index_of[leaf] or 0

    samples = [
        StackSample(keep(node), round(at_ms - start_ms, 3))
        for at_ms, node in journal.samples(start_ms, end_ms)
    ]
    return frames, samples


def _frame(node: Note, parent: int | None, journal: Recording) -> Frame:
    function, url = node["functionName"], node["url"]
    if function.startswith("RegExp: "):  # The pattern follows, and may be built from a message.
        function = "RegExp"
    plugin = journal.sources.owner(url)
    url, line = hot_lines(journal).get(function_of(node), (url, node["lineNumber"]))
    return Frame(parent, wellformed(function), wellformed(short_name(url)), line + 1, plugin)
