"""What makes Node run the lab's code before the harness's own."""

import json
from collections.abc import Mapping
from pathlib import Path

from dshlab.harness.options import Setup

_PRELOAD = Path(__file__).parent / "plugins" / "preload.cjs"


def preload_environment(
    setup: Setup, root: Path, profile_folder: Path, env: Mapping[str, str]
) -> dict[str, str]:
    anchor = profile_folder / "dshlab-resolve.mjs"
    anchor.parent.mkdir(parents=True, exist_ok=True)
    anchor.write_text("export const resolve = (name) => import.meta.resolve(name)\n", "utf-8")
    orders = {
        "root": str(root),
        "anchor": str(anchor) if setup.runs_foreign_code else None,
        "modules": [{"path": str(m.path), "config": dict(m.config)} for m in setup.preload],
    }
    # The executables honour --require, but not --import.
    options = f"--require {json.dumps(str(_PRELOAD), ensure_ascii=False)}"
    return {
        "NODE_OPTIONS": f"{options} {env.get('NODE_OPTIONS', '')}".strip(),
        "DSHLAB_PRELOAD": json.dumps(orders),
    }
