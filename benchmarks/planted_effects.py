"""Does `dshlab.experiment` recover planted delays, and what does it cost beyond its processes?

python benchmarks/planted_effects.py [--blocks 5] [--out DIR]

Each arm blocks the first turn of its process for a known time. It exits 1 if a delay is missed, or
is measured more than 10% and 25 ms off, or if the arm with no delay is called slower or faster.
It writes its table into docs/experiment.md.
"""

import argparse
import math
import sys
import tempfile
import time

import dshlab
from dshlab.cli.output import print_table, say
from dshlab.records.machine import this_machine
from manual import put_table

PLANTED_MS = (0, 50, 150, 500, 1_500, 5_000)


def planted_arms(delays_ms):
    return {"stock": dshlab.Setup()} | {
        f"{ms} ms": dshlab.Setup(plugins=[dshlab.bundled_plugin("stall-delay", delay_ms=ms)])
        for ms in delays_ms
    }


def is_recovered(effect, planted_ms):
    expected = "slower" if planted_ms else "no clear difference"
    close = abs(effect.difference - planted_ms) <= max(25, planted_ms / 10)
    return effect.verdict == expected and close


def manual_table(effects, blocks):
    errors_ms = {ms: abs(effect.difference - ms) for ms, effect in effects.items() if ms}
    percent = max((100 * error / ms for ms, error in errors_ms.items() if error > 5), default=0)
    machine = this_machine()
    return [
        "| Planted delays | Blocks | Largest error | Measured on |",
        "|---|---|---|---|",
        f"| {min(errors_ms)} to {max(errors_ms):,} ms | {blocks} | 5 ms or {math.ceil(percent)}% "
        f"| {machine.cpu}, {machine.cores} cores |",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=5)
    parser.add_argument("--out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        started_s = time.perf_counter()
        result = dshlab.experiment(
            planted_arms(PLANTED_MS), [dshlab.Recipe(10_000)], args.blocks, args.out or scratch
        )
        elapsed_s = time.perf_counter() - started_s
    effects = {ms: result.effect(f"{ms} ms") for ms in PLANTED_MS}
    put_table("experiment.md", "planted", manual_table(effects, args.blocks))
    print_table(
        ("planted (ms)", "measured", "low", "high", "noise", "verdict", "recovered"),
        [
            (ms, each.difference, each.low, each.high, each.noise, each.verdict, ok)
            for ms, each in effects.items()
            for ok in [is_recovered(each, ms)]
        ],
    )
    others = [each for each in result.effects if each.measure != "cold_ms"]
    claims = sum(each.is_worse or each.is_better for each in others)
    say(f"Differences claimed where nothing was planted: {claims} of {len(others)}.")
    spent = result.to_frame()[["boot_ms", "open_ms", "cold_total_ms", "warm_ms"]]
    in_harness_s = spent.to_numpy().sum() / 1000
    say(f"{elapsed_s:.1f} s in all: {elapsed_s / in_harness_s:.2f} times the harness's own time.")
    return 0 if all(is_recovered(each, ms) for ms, each in effects.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
