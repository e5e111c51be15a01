"""Format 1 had a row for each turn and compaction, and timed them only until they began."""

from collections.abc import Iterator

from dshlab.records.store import Stored


def from_format_1(settings: Stored, rows: list[Stored]) -> tuple[Stored, list[Stored]]:
    kept: list[Stored] = []
    processes: dict[tuple[str, int], list[Stored]] = {}
    for row in rows:
        if row["type"] == "Failure":
            trace = {"failure": row["cause"].removeprefix("harness-")}
            kept.append({"type": "Process", "arm": row["arm"], "block": None, "trace": trace})
        elif row["type"] in ("Timing", "Compaction"):
            processes.setdefault((row["arm"], row["block"]), []).append(row)
        else:
            kept.append(row)
    settings = {"read_passes": 1, "presteps_only": True} | settings
    return settings, [*map(_process, processes.values()), *kept]


def _process(rows: list[Stored]) -> Stored:
    first = rows[0]
    return {
        "type": "Process",
        "arm": first["arm"],
        "block": first["block"],
        "trace": {"waits": list(_waits(rows))},
        "timers": {key: first[key] for key in first if key.startswith(("replay_", "log_read_"))},
    }


def _waits(rows: list[Stored]) -> Iterator[Stored]:
    # An opening stood on the turn after it, even if a compaction came between.
    openings = ({"kind": "open", "ms": row["load_ms"]} for row in rows if "load_ms" in row)
    for row in rows:
        is_opening = row is rows[0] or row["step"] == "after-restart"
        if is_opening and (opening := next(openings, None)):
            yield opening
        if row["type"] == "Timing":
            ms, is_stuck = row["prestep_ms"] or row["lower_bound_ms"], row["prestep_ms"] is None
            wait = row | {"kind": row["state"], "ms": ms}
        else:
            ms, is_stuck = row["wait_ms"], row.get("timed_out", False)
            has_started = row["step"] == "compact" and not is_stuck
            wait = {"kind": "compact", "ms": ms, "prestep_ms": ms if has_started else None}
        yield wait | {"outcome": "timeout" if is_stuck else "completed"}
