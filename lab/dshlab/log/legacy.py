"""Spellings from before the first PyPI release, which v0 logs may still hold."""

from typing import Any

LEGACY_TYPES = {
    "steering/message": "user/message",
    **{f"compact/{part}": f"compaction/{part}" for part in ("start", "summary", "end", "prune")},
}


def upgrade(row: dict[str, Any]) -> dict[str, Any]:
    """The row in today's spelling; the same object if it has no older one."""
    event_type, data = row["type"], row.get("data")
    data = data if isinstance(data, dict) else {}
    if event_type in LEGACY_TYPES:
        return {**row, "type": LEGACY_TYPES[event_type], "data": data.get("message", data)}
    if "message" in data or "content" not in data:
        return row
    if event_type == "assistant/message":
        message = {"content": data["content"]}
    elif event_type == "tool/result":
        message = {"content": [{"type": "tool-result", "content": data["content"]}]}
    else:
        return row
    return {**row, "data": {**data, "message": message}}
