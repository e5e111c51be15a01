"""A timeline as a `.cpuprofile`, which Chrome's developer tools and speedscope open."""

from itertools import pairwise
from typing import Any

from dshlab.recorder.timeline import Timeline


def cpuprofile(timeline: Timeline) -> dict[str, Any]:
    nodes: list[dict[str, Any]] = []
    for node_id, frame in enumerate(timeline.frames, 1):
        call_frame = {
            "functionName": frame.function,
            "scriptId": "0",
            "url": frame.file,
            "lineNumber": frame.line - 1,
            "columnNumber": -1,
        }
        nodes.append({"id": node_id, "callFrame": call_frame, "hitCount": 0, "children": []})
        if frame.parent is not None:
            nodes[frame.parent]["children"].append(node_id)
    for sample in timeline.samples:
        nodes[sample.frame]["hitCount"] += 1
    times_us = [0, *(round(sample.at_ms * 1000) for sample in timeline.samples)]
    return {
        "nodes": nodes,
        "startTime": 0,
        "endTime": round(timeline.length_ms * 1000),
        "samples": [sample.frame + 1 for sample in timeline.samples],
        "timeDeltas": [later - earlier for earlier, later in pairwise(times_us)],
    }
