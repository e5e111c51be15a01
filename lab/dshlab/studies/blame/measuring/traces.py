"""The sampler's report, cut to the window and stripped of paths."""

from itertools import accumulate
from typing import Any

from dshlab.studies.blame.measuring.sources import Sources, short_name, wellformed
from dshlab.studies.blame.records import Frame, Hold, ServiceCall, Site, StackSample, TurnTrace

Report = dict[str, Any]


def trace_of(report: Report, sources: Sources, *, returned: bool) -> TurnTrace:
    marks = report["marks"]
    start_ms = marks["turn/start"] or marks["armed"]
    end_ms = (returned and (marks["step/start"] or marks["turn/end"])) or report["now_ms"]

    def since_start(at_ms: float) -> float:
        return round(max(at_ms - start_ms, 0), 3)

    earlier = [site for site, at_ms in report["holds"] if at_ms <= start_ms]
    holds = [(earlier[-1] if earlier else -1, start_ms)]
    holds += [(site, at_ms) for site, at_ms in report["holds"] if start_ms < at_ms < end_ms]
    frames, samples = _profile_between(report, start_ms, end_ms, sources)
    return TurnTrace(
        length_ms=since_start(end_ms),
        sites=[_site(site, sources) for site in report["sites"]],
        holds=[Hold(site if site >= 0 else None, since_start(at_ms)) for site, at_ms in holds],
        calls=[
            ServiceCall(site, since_start(began), None if ended is None else since_start(ended))
            for site, began, ended in report["calls"]
            if began < end_ms and (ended is None or ended > start_ms)
        ],
        frames=frames,
        samples=samples,
        thrower=marks["thrower"],
        calls_truncated=marks["overflowed"] is not None,
    )


def _site(site: Report, sources: Sources) -> Site:
    url = site.get("url")
    return Site(
        label=wellformed(site["label"]),
        parent=site["parent"] if site["parent"] >= 0 else None,
        plugin=sources.listener_owner(url, site.get("entry")),
        is_listener=site.get("listener", False),
        location=f"{short_name(url)}:{site['line']}" if url else None,
    )


def _profile_between(
    report: Report, start_ms: float, end_ms: float, sources: Sources
) -> tuple[list[Frame], list[StackSample]]:
    profile = report.get("profile")
    if profile is None:
        return [], []
    nodes = {node["id"]: node["callFrame"] for node in profile["nodes"]}
    parents = {child: node["id"] for node in profile["nodes"] for child in node.get("children", ())}
    frames: list[Frame] = []
    index_of: dict[int | None, int | None] = {None: None}

    def keep(leaf: int) -> int:
        unseen: list[int] = []
        node: int | None = leaf
        while node is not None and node not in index_of:
            unseen.append(node)
            node = parents.get(node)
        for node in reversed(unseen):
            frames.append(_frame(nodes[node], index_of[parents.get(node)], sources))
            index_of[node] = len(frames) - 1
        return index_of[leaf] or 0

    offset_ms = report["profile_start_ms"] - start_ms
    times_ms = (offset_ms + elapsed_us / 1000 for elapsed_us in accumulate(profile["timeDeltas"]))
    samples = [
        StackSample(keep(node), round(at_ms, 3))
        for at_ms, node in sorted(zip(times_ms, profile["samples"], strict=True))
        if 0 <= at_ms <= end_ms - start_ms
    ]
    return frames, samples


def _frame(call_frame: Report, parent: int | None, sources: Sources) -> Frame:
    function, url = call_frame["functionName"], call_frame["url"]
    if function.startswith("RegExp: "):  # The pattern follows, and may be built from a message.
        function = "RegExp"
    line = call_frame["lineNumber"] + 1
    return Frame(parent, wellformed(function), short_name(url), line, sources.owner(url))
