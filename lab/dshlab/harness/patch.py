"""The patch that the lab lays over a profile. It comes last, so nothing can undo it."""

from collections.abc import Mapping
from pathlib import Path

from dshlab.harness.home.packages import plugin_rows
from dshlab.harness.options import Setup, bundled_plugin

Row = Mapping[str, object]

# `plugins/rows.cjs` keeps such rows off under any id. Naming these also saves importing them.
_DISABLED = (
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
    "session-telemetry-otel",
    "session-title-llm",
)
# The harness evaluates this before it applies any row, which is when `plugins/rows.cjs` must start.
_ATTACH = {"__jsExpr": "process[Symbol.for('dshlab.rows')]?.attach(ctx)"}
# A profile may point these at the user's real files or at a real endpoint. Their defaults follow
# the private home and the mock.
_RESET = ("llm-deepseek", "llm-pi-ai", "credentials", "settings", "attachment-local", "spill-local")


def patch_rows(setup: Setup, home: Path) -> list[Row]:
    probe = {"id": "dshlab-probe", "name": bundled_plugin("probe").path.as_uri()}
    search_index = {"path": ":memory:", "openAt": "never"}
    return [
        *({"id": row_id, "config": {}} for row_id in _RESET),
        {"id": "storage-json", "config": {"root": str(home / "storages")}},
        {"id": "session-query-sqlite", "config": search_index},
        *plugin_rows(setup.plugins),
        *setup.patch,
        {"insert": [{**probe, "disabled": _ATTACH}]},
        *({"id": row_id, "disabled": True} for row_id in _DISABLED),
    ]
