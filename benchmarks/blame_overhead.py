"""What the instruments of `blame` add to long waits, and what a healthy answer costs.

python benchmarks/blame_overhead.py [--pairs 9]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import dshlab
from dshlab.cli.output import print_table
from dshlab.experiment.scheduler import Missing, Scheduler
from dshlab.harness import Harness, Setup, bundled_plugin
from dshlab.stats.bootstrap import median, spread_name
from dshlab.studies.blame.measuring.run import observe

STOCK = Setup(release="0.1.2rc1", stock_node=True)
# Sizes at which each cold turn takes a second or more.
CASES = {
    "stock": (700_000, ()),
    "read-event-habit": (14_000, (bundled_plugin("read-event-habit"),)),
    "quadratic-meter-habit": (30_000, (bundled_plugin("quadratic-meter-habit"),)),
}
LONG_MS = 800

Times = dict[str, float]


def bare(log: Path, setup: Setup) -> Times:
    started_s = time.perf_counter()
    with Harness(setup) as dsh:
        dsh.place(log)
        dsh.start()
        times = {"boot": dsh.boot_ms, "open": dsh.resume().load_ms}
        times |= {"cold": dsh.turn().request_ms, "warm": dsh.turn().request_ms}
    return times | {"all": 1000 * (time.perf_counter() - started_s)}


def instrumented(log: Path, setup: Setup) -> Times:
    return {wait.state: wait.trace.length_ms for wait in observe(log, setup, 120).waits}


def command(log: Path, _: Setup) -> Times:
    words = [sys.executable, "-m", "dshlab", "blame", log, "--out", log.with_name("out")]
    started_s = time.perf_counter()
    subprocess.run(words, check=True, capture_output=True)
    return {"all": 1000 * (time.perf_counter() - started_s)}


def ratios(
    timed: Callable[[Path, Setup], Times], log: Path, setup: Setup, pairs: int
) -> Iterator[tuple[object, ...]]:
    """For each long wait: its median bare time, and the median ratio with its spread."""
    runs: dict[object, list[Times]] = {bare: [], timed: []}
    for trial in Scheduler(log.name).blocks(list(runs), lambda arm, _: arm(log, setup), pairs):
        if isinstance(trial.result, Missing):
            raise trial.result.error
        runs[trial.arm].append(trial.result)
    for wait in runs[timed][0]:
        if (bare_ms := statistics.median(run[wait] for run in runs[bare])) >= LONG_MS:
            ratio = median([b[wait] / a[wait] for a, b in zip(*runs.values(), strict=True)])
            yield wait, bare_ms, ratio.value, ratio.low, ratio.high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=9)
    parser.add_argument("--case", nargs="*", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        log = dshlab.generate(dshlab.Recipe(10_000), Path(scratch, "healthy")).path
        rows = [("the whole command", *row) for row in ratios(command, log, STOCK, args.pairs)]
        for name in args.case:
            seq, plugins = CASES[name]
            log = dshlab.generate(dshlab.Recipe(seq), Path(scratch, name)).path
            setup = replace(STOCK, plugins=plugins)
            rows += [(name, *row) for row in ratios(instrumented, log, setup, args.pairs)]
    print_table(("case", "wait", "bare ms", "times bare", spread_name(args.pairs), ""), rows)


if __name__ == "__main__":
    main()
