"""The time and peak memory of a whole command."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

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


class CommandTiming(NamedTuple):
    elapsed_ms: float
    peak_mib: float | None  # Of the largest single process. Windows does not report it.
    status: int


def time_command(command: Sequence[str | Path], env: Mapping[str, str]) -> CommandTiming:
    stopwatch = [sys.executable, "-I", "-S", "-c", _STOPWATCH, *command]
    done = subprocess.run(
        stopwatch, capture_output=True, env=env, stdin=subprocess.DEVNULL, check=True
    )
    return msgspec.json.decode(done.stdout, type=CommandTiming)
