"""Format 1 had a few figures of each process in place of its trace, and timed only the preStep."""

from dshlab.records.store import Stored

_ONLY_PRESTEPS = "These runs timed only the preStep, which is the first part of the wait."
_NO_THRESHOLD = "dshlab 0.1.0 did not measure a threshold in tokens."


def from_format_1(settings: Stored, rows: list[Stored]) -> tuple[Stored, list[Stored]]:
    settings = settings | {"adaptations": [*settings.get("adaptations", ()), _ONLY_PRESTEPS]}
    rows = [_run(row) if row["kind"] == "run" else row for row in rows]
    if settings.get("outlook"):
        return settings, rows
    # 0.1.0 planned for no size. It climbed a ladder of prefixes, and the top stands for the plan.
    climb = [row for row in rows if row.get("phase") in ("ladder", "before", "search")]
    sizes_seq = [row["shape"]["seq"] for row in climb] or [settings["session_seq"]]
    ends = {min(sizes_seq): "ladder", max(sizes_seq): "planned"}
    for row in climb:
        row["phase"] = ends.get(row["shape"]["seq"], "search")
    unmeasured = {
        "present": _shape({"seq": settings["session_seq"]}),
        "planned": _shape({"seq": max(sizes_seq)}),
        "context_window": 0,
        "window_is_recorded": True,  # Or rather, none was assumed.
        "stock_limit_tokens": 0,
        "line": {"fixed_tokens": 0, "tokens_a_surface_token": 1},
        "pace": dict.fromkeys(
            ("seq_a_turn", "surface_tokens_a_turn", "steps_a_turn", "cold_share", "compaction_ms"),
            0,
        ),
    }
    return settings | {"outlook": unmeasured}, [*rows, {"kind": "note", "text": _NO_THRESHOLD}]


def _shape(row: Stored) -> Stored:
    tokens = {key: row.get(key, 0) for key in ("surface_tokens", "context_tokens")}
    return {"seq": row["seq"], "nodes": row.get("surface_nodes", 0), **tokens}


def _run(row: Stored) -> Stored:
    askers, ms = row.get("network_users", ()), row["prestep_ms"]
    cold = {
        "kind": "cold",
        "ms": ms,
        **({"prestep_ms": ms} if row["returned"] else {"outcome": "timeout", "lower_bound_ms": ms}),
        "compaction_ms": row.get("compaction_ms", 0),
        "reaches": [{"plugin": name, "what": "remote"} for name in askers],
    }
    waits = [{"kind": "open", "ms": row.get("load_ms", 0)}, cold]
    if (warm_ms := row.get("warm_ms")) is not None:
        waits.append({"kind": "warm", "ms": warm_ms, "prestep_ms": warm_ms})
    plugins = [
        {"key": name, "name": name, "row": name, "origin": "profile", "module": ""}
        for name in askers
    ]
    left_out = row.get("plugins_left_out", ())
    trace = {"waits": waits, "plugins": plugins, "plugins_left_out": left_out}
    return row | {"shape": _shape(row), "trace": trace}
