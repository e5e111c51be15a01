"""What the instruments of `blame` add to a cold preStep, and how long a large answer takes.

python benchmarks/blame_overhead.py [--pairs 15]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dshlab
from dshlab.cli.output import print_table
from dshlab.harness import Harness, Setup, bundled_plugin
from dshlab.stats.bootstrap import median
from dshlab.studies.blame.measuring.run import Subject

RELEASE = "0.1.2rc1"
# Sizes at which each cold preStep takes a second or more.
CASES = {
    "stock": (700_000, ()),
    "read-event-habit": (20_000, (bundled_plugin("read-event-habit"),)),
    "quadratic-meter-habit": (30_000, (bundled_plugin("quadratic-meter-habit"),)),
}


def bare_ms(subject: Subject) -> float:
    with Harness(subject.setup) as dsh:
        dsh.resume(subject.log)
        return dsh.turn().prestep_ms


def instrumented_ms(subject: Subject) -> float:
    (cold,) = subject.observe(["cold"])
    return cold.prestep_ms


def compare(subject: Subject, pairs: int) -> tuple[float, ...]:
    """Median bare time; median added share in per cent, with its 95% interval over pairs."""
    times: dict[object, list[float]] = {bare_ms: [], instrumented_ms: []}
    for pair in range(pairs):
        for arm in (bare_ms, instrumented_ms)[:: -1 if pair % 2 else 1]:
            times[arm].append(arm(subject))
    added = median([100 * (timed / bare - 1) for bare, timed in zip(*times.values(), strict=True)])
    return statistics.median(times[bare_ms]), added.value, added.low, added.high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=15)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for name, (seq, plugins) in CASES.items():
            log = dshlab.generate(dshlab.Recipe(seq), Path(scratch, name)).path
            subject = Subject(log, Setup(release=RELEASE, plugins=plugins), timeout_s=120)
            rows.append((name, seq, *compare(subject, pairs)))
        print_table(("plugins", "seq", "bare ms", "added %", "low", "high"), rows)

        log = dshlab.generate(dshlab.Recipe(500_000), Path(scratch, "large")).path
        command = [sys.executable, "-m", "dshlab", "blame", log, "--out", scratch]
        started_s = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"\n500,000 seq, stock plugins: {time.perf_counter() - started_s:.1f} s")


if __name__ == "__main__":
    main()
