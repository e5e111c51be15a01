"""Format 1 had a column for each wait of a process, and no trace."""

from dshlab.records.store import Stored

_LAB_FAULTS = ("not-installed", "not-launched", "not-migrated")
# The wait at which a process stopped, and how. It had no times then.
_NOT_OPENED = {
    "not-started": ("boot", "crashed"),
    "refused": ("open", "error"),
    "failed": ("open", "crashed"),
}


def from_format_1(settings: Stored, rows: list[Stored]) -> tuple[Stored, list[Stored]]:
    releases = sorted({row["release"] for row in rows if row.get("release")})
    return settings | {"releases": releases}, [
        row | {"trace": _trace(row)} if row["type"] == "process" else row for row in rows
    ]


def _trace(row: Stored) -> Stored:
    outcome = row["outcome"]
    if outcome in _LAB_FAULTS:
        return {"failure": outcome}
    if outcome in _NOT_OPENED:
        kind, outcome = _NOT_OPENED[outcome]
        return {"waits": [{"kind": kind, "ms": 0, "outcome": outcome}]}
    parts = {
        "boot": {},
        "open": {"seq": row["seq"], "surface_nodes": row["surface_nodes"]},
        "cold": {"prestep_ms": row["cold_prestep_ms"], "total_ms": row["cold_total_ms"]},
        "warm": {"prestep_ms": row["warm_ms"]},  # One wait, the median, and not split into parts.
    }
    timed = sum(row[f"{kind}_ms"] is not None for kind in parts)
    begun = timed + (outcome not in ("completed", "timeout"))  # A failed turn had no time.
    waits = [{"kind": kind, "ms": row[f"{kind}_ms"] or 0} | parts[kind] for kind in parts][:begun]
    waits[-1] |= {"outcome": outcome, "peak_mib": row["peak_mib"]}
    left_out = ["unnamed"] * row["plugins_left_out"]
    return {"waits": waits, "plugins_left_out": left_out, "refusals": row["refusals"]}
