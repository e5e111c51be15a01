"""Format 1 had a row for each wait, with the facts of its process repeated, and no shares."""

from collections.abc import Iterator

import msgspec

from dshlab.recorder.attribution import attributed
from dshlab.recorder.trace import FAILURE_WORDS, PluginInfo, Wait
from dshlab.records.store import Stored

_KIND_OF_STAGE = {"start": "boot", "load": "open"}  # 0.1.0 called each the cold turn.
_ONLY_PRESTEPS = "Starting DSH, the request and memory: dshlab 0.1.0 did not measure them."


def from_format_1(settings: Stored, rows: list[Stored]) -> tuple[Stored, list[Stored]]:
    processes: dict[object, list[Stored]] = {}
    for row in rows:
        variant = frozenset(row.get("without", ())), row.get("condition")
        processes.setdefault(variant, []).append(row)
    if rows and rows[0]["state"] != "boot":
        settings = settings | {"not_measured": [_ONLY_PRESTEPS]}
    return settings, [_process(group) for group in processes.values()]


def _process(rows: list[Stored]) -> Stored:
    first = rows[0]
    plugins = list({p["key"]: p for row in rows for p in row.get("plugins", ())}.values())
    trace = {key: first.get(key, ()) for key in ("plugins_left_out", "stranded")}
    if first["outcome"] in ("missing", "refused"):
        trace["failure"] = first["error_code"] if first["error_code"] in FAILURE_WORDS else "failed"
    else:
        known = msgspec.convert(plugins, list[PluginInfo])
        trace |= {"plugins": plugins, "waits": msgspec.to_builtins(list(_waits(rows, known)))}
    return {
        "variant": [first.get("without", ()), first.get("condition", "same")],
        "trace": trace,
        "switch": first.get("switch"),
        "release": first.get("release"),
        "usual_ms": {row["state"]: row.get("usual_ms", 0) for row in rows},
        "usual_mib": max(row.get("usual_mib", 0) for row in rows),
    }


def _waits(rows: list[Stored], plugins: list[PluginInfo]) -> Iterator[Wait]:
    if rows[0]["stage"] == "turn":
        yield Wait(kind="open", ms=rows[0]["load_ms"])
    for row in rows:
        timeline, kind = row.get("trace"), _KIND_OF_STAGE.get(row["stage"], row["state"])
        ms = timeline["length_ms"] if timeline else row["prestep_ms"] or row["lower_bound_ms"] or 0
        if kind == "open":
            ms = row["load_ms"] or ms
        slowdown = min(row.get("slowdown", 1), 2 * rows[0].get("slowdown", 1))
        changed = {"kind": kind, "ms": ms, "timeline": timeline, "slowdown": slowdown}
        yield attributed(msgspec.convert(row | changed, Wait), plugins, row.get("loading_ms"))
