"""Asking an installed harness about itself, without booting it. See `plugins/errands.cjs`."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dshlab.harness.errors import HarnessUnavailable
from dshlab.harness.exits import explain_exit
from dshlab.harness.own_names import without_own_names
from dshlab.harness.walls.sandbox import Sandbox

_TIMEOUT_S = 300


class ErrandFailed(HarnessUnavailable):
    pass


def run_errand(
    command: Sequence[str], name: str, *, writable: Sequence[Path] = (), **params: object
) -> Any:
    with Sandbox() as sandbox:
        file = sandbox.root / "answer.json"
        errand = {"name": name, "params": params, "answer": str(file)}
        sandbox.start([*command, "--version"], {}, {"errand": errand}, writable)
        deadline_s = time.monotonic() + _TIMEOUT_S
        while (status := sandbox.exit_status()) is None:
            if time.monotonic() > deadline_s:
                raise ErrandFailed("it does not answer to --version")
            time.sleep(0.005)
        if status != 0:
            output = without_own_names(sandbox.output(), sandbox.root)
            raise ErrandFailed(str(explain_exit(output, status)).rstrip("."))
        if not file.exists():
            raise ErrandFailed("it is not a Node program, or it ignores NODE_OPTIONS")
        answer = json.loads(file.read_bytes())
    if "error" in answer:
        raise ErrandFailed(answer["error"])
    return answer["result"]
