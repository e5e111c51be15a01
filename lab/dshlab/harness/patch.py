"""The patch that the lab lays over a profile. It comes last, so nothing can undo it."""

from collections.abc import Mapping
from pathlib import Path

from dshlab.harness.options import Setup, bundled_plugin
from dshlab.harness.packages import plugin_rows

Row = Mapping[str, object]

# The first three send the log or the list of plugins away; the last calls the model for a title.
_DISABLED = (
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
    "session-telemetry-otel",
    "session-title-llm",
)
# A profile may point these at the user's real files or at a real endpoint. Their defaults follow
# the private home and the mock.
_RESET = ("llm-deepseek", "llm-pi-ai", "credentials", "settings", "attachment-local", "spill-local")


def patch_rows(setup: Setup, home: Path, *, compressed: bool) -> list[Row]:
    plugins = (*setup.plugins, bundled_plugin("probe"))
    logs = {"root": str(home / "sessions"), "compression": "zstd" if compressed else "none"}
    search_index = {"path": ":memory:", "openAt": "never"}
    return [
        *({"id": row_id, "config": {}} for row_id in _RESET),
        {"id": "storage-json", "config": {"root": str(home / "storages")}},
        {"id": "session-query-sqlite", "config": search_index},
        *plugin_rows(plugins),
        *setup.patch,
        {"id": "session-persistence-jsonl", "config": logs},
        *({"id": row_id, "disabled": True} for row_id in _DISABLED),
    ]
