"""Timing the meter's replay in a fresh Python process."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from dshlab.log.errors import LabError


def time_calls(log: Path, operations: Sequence[str], values: int) -> dict[str, list[float]]:
    """Each operation's values in ms, from one process. `timing_worker` names the operations."""
    worker = [sys.executable, "-P", "-m", "dshlab.engine.timing_worker", str(log), str(values)]
    done = subprocess.run([*worker, *operations], capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LabError(f"A timing process ended with status {done.returncode}: {last_line}")
    return msgspec.json.decode(done.stdout, type=dict[str, list[float]])
