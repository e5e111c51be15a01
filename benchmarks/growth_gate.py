"""Whether `dshlab growth` gives the right verdict and law, and how long it takes.

python benchmarks/growth_gate.py constant [RUNS]   plugins whose cost does not grow; none may fail
python benchmarks/growth_gate.py growing           a plugin for each law and each place
python benchmarks/growth_gate.py rule              simulated; writes its table in docs/growth.md

Run it on busy cores too, as a CI's are.
"""

import random
import sys
import time
from itertools import cycle, islice
from pathlib import Path

from dshlab import Plugin, bundled_plugin
from dshlab.scratch import scratch_folder
from dshlab.studies.growth.analysis.costs import Added
from dshlab.studies.growth.analysis.rule import standing
from dshlab.studies.growth.entry import growth
from manual import put_table

PLUGIN = Path(__file__).parents[1] / "tests" / "growing-plugin.mjs"
CONSTANT = [
    {"constantMs": 900, "by": "work"},
    {"constantMs": 900, "by": "spin"},
    {"constantMs": 900, "by": "sleep"},
    {"constantMs": 300, "by": "work", "at": "open"},
    {},
    {"constantMs": 300, "by": "work", "at": "turn-end"},
    {"at": "meter"},
    {"constantMs": 300, "by": "sleep", "at": "stream"},
    {"constantMs": 100, "by": "work", "at": "timer"},
    {"constantMs": 50, "by": "work"},
    {"constantMs": 50, "by": "sleep", "at": "tool", "onceMs": 1000},
]
GROWING = [
    {"ms": 200, "law": "seq"},
    {"ms": 200, "law": "seq", "constantMs": 900, "by": "sleep"},
    {"ms": 200, "law": "surface", "at": "open"},
    {"ms": 5000, "law": "both", "at": "turn-end"},
    {"ms": 5000, "law": "quadratic", "at": "timer", "by": "work"},
    {"ms": 1000, "law": "seq", "at": "stream", "by": "sleep"},
    {"ms": 50, "law": "seq", "at": "tool", "by": "sleep"},
    {"ms": 0.5, "law": "seq", "at": "chunk"},
]


def cases(kind, runs):
    if kind == "constant":
        configs = islice(cycle(CONSTANT), int(runs))
        return [(Plugin(PLUGIN, config), "pass", "constant") for config in configs]
    return [
        *((Plugin(PLUGIN, config), "fail", config["law"]) for config in GROWING),
        (Plugin(PLUGIN, {"at": "forget"}), "fail", "seq"),  # It makes stock code count again.
        (bundled_plugin("read-event-habit"), "fail", "both"),
        (bundled_plugin("quadratic-meter-habit"), "fail", "quadratic"),
    ]


def simulated_ends(growth_ms, trials=2000):
    """The share of checks that end in each standing, with a budget of 100 ms."""
    rng, ends = random.Random(0), []
    for _ in range(trials):
        base, large = ([rng.gauss(ms, 40) for _ in range(6)] for ms in (900, 900 + growth_ms))
        looks = (
            standing(*(Added(t, t, [], {}) for t in (base[: max(runs, 2)], large[:runs])), 100)
            for runs in range(1, 7)
        )
        ends.append(next((look for look in looks if look != "open"), "open"))
    return {end: ends.count(end) / trials for end in ("within", "over", "open")}


def write_rule_table():
    lines = ["| True growth | Pass | Fail | Inconclusive |", "|---|---|---|---|"]
    for name, growth_ms in {"None": 0, "The budget": 100, "Twice that": 200}.items():
        shares = (f"{share:.1%}" for share in simulated_ends(growth_ms).values())
        lines.append(f"| {name} | {' | '.join(shares)} |")
    put_table("growth.md", "rule", lines)


def check_plugins(kind, runs=20):
    right, durations_s = 0, []
    for plugin, verdict, law in cases(kind, runs):
        started_s = time.perf_counter()
        with scratch_folder() as folder:
            check = growth(plugin, folder)
        durations_s.append(time.perf_counter() - started_s)
        right += (check.verdict, check.law) == (verdict, law)
        print(
            f"{check.plugin} {plugin.config}: {check.verdict}, {check.law}, {check.growth_ms} ms "
            f"at {check.seq:,} seq, {check.call}, {durations_s[-1]:.0f} s",
            flush=True,
        )
    print(f"{right} of {len(durations_s)} right; the longest took {max(durations_s):.0f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["rule"]:
        write_rule_table()
    else:
        check_plugins(*sys.argv[1:])
