"""Time `trace` against decompression alone, on a generated log of a million seqs in v0 and v4.

The target is 1.5 times, on a quiet machine with two cores. The logs are kept in the folder:

  python benchmarks/speed_trace.py FOLDER
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dshlab
from speed_floor import decompress_only
from speed_inputs import INPUTS


def wall_and_cpu_s(job: Callable[[], object]) -> tuple[float, float]:
    wall_s, cpu_s = time.perf_counter(), time.thread_time()
    job()
    return time.perf_counter() - wall_s, time.thread_time() - cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the fastest counts")
    args = parser.parse_args()
    for version in ("v0", "v4"):
        home = args.folder / version
        log = next(home.rglob("*.zstd"), None) or INPUTS[f"{version}, 1M seq"].build(home)
        jobs = partial(decompress_only, [log]), partial(dshlab.trace, log)
        runs = [[wall_and_cpu_s(job) for job in jobs] for _ in range(args.runs)]
        (floor_s, floor_cpu_s), (trace_s, trace_cpu_s) = map(min, zip(*runs, strict=True))
        print(
            f"{version}: {trace_s:.3f} s against {floor_s:.3f} s, {trace_s / floor_s:.2f} x "
            f"({trace_cpu_s / floor_cpu_s:.2f} x in CPU time of the main thread)",
            flush=True,
        )


if __name__ == "__main__":
    main()
