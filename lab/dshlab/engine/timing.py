"""Timing in fresh processes: Python calls on pyperf, and whole commands."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from dshlab.log.errors import LabError

# A child's peak memory starts from its parent's, so a small process stands in between.
_STOPWATCH = """
import os, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
elapsed_ms = (time.perf_counter() - start) * 1e3
peak_mib = "null"
if os.name == "posix":
    import resource
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak_mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
print(f"[{elapsed_ms}, {peak_mib}, {status}]")
"""
DSHLAB = (sys.executable, "-P", "-m", "dshlab")


class CommandTiming(NamedTuple):
    elapsed_ms: float
    peak_mib: float | None  # Of the largest single process. Windows does not report it.
    status: int


def time_calls(log: Path, operations: Sequence[str], values: int) -> dict[str, list[float]]:
    """Each operation's values in ms, from one process. `timing_worker` names the operations."""
    worker = [
        sys.executable,
        "-P",
        "-m",
        "dshlab.engine.timing_worker",
        str(log),
        str(values),
    ]
    return msgspec.json.decode(_output([*worker, *operations]), type=dict[str, list[float]])


def time_command(
    command: Sequence[str | Path], env: Mapping[str, str] | None = None
) -> CommandTiming:
    stopwatch = [sys.executable, "-I", "-S", "-c", _STOPWATCH, *map(str, command)]
    return msgspec.json.decode(_output(stopwatch, env), type=CommandTiming)


def _output(command: Sequence[str], env: Mapping[str, str] | None = None) -> bytes:
    done = subprocess.run(command, capture_output=True, env=env, stdin=subprocess.DEVNULL)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LabError(f"A timing process ended with status {done.returncode}: {last_line}")
    return done.stdout
