"""What the instruments of `blame` add to long waits, and what a healthy answer costs.

python benchmarks/blame_overhead.py [--part waits healthy] [--seconds 96]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dshlab
from dshlab.cli.output import print_table
from dshlab.engine.failure import Failure
from dshlab.engine.process import play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Instruments, Script
from dshlab.engine.shaping import long_turn_like
from dshlab.harness import Harness, Setup
from dshlab.stats.bootstrap import median

# A fixed amount of work, since a planted time would take as long with the instruments as without.
WORKS_IN_THE_WARM_TURN = """
export function apply(ctx) {
  let readyMs, turns = 0
  ctx.get('appReady').onReady(() => (readyMs = performance.now()))
  ctx.on('dshlab/ready_ms', () => readyMs)
  ctx.on('agent/pre-step', async (_, next) => {
    const rows = Array.from({ length: 1000 }, (_, seq) => ({ seq, text: `row ${seq}` }))
    if (++turns === 2) for (let n = 0; n < 4200; n++) await structuredClone(rows)
    return next()
  })
}
"""
HAS_HARMLESS_TIMERS = """
export function apply(ctx) {
  setTimeout(() => {}, 4500)
  setInterval(() => {}, 3000)
  ctx.on('agent/pre-step', (_, next) => next())
}
"""
LONG_SEQ = 700_000  # In format v0, opening and the cold turn then take over a second each.
HEALTHY = {
    "v0, 10k seq": dshlab.Recipe(10_000),
    "v0, 500k seq": dshlab.Recipe(500_000),
    "v4, 20k seq": dshlab.Recipe(20_000, 4),
}
HEALTHY_PAIRS = 3
PAIR_S = 12  # About what a pair of long waits takes on quiet cores.

Times = dict[str, float]
Timed = Callable[[Path, Setup], Times]


def bare(log: Path, setup: Setup) -> Times:
    with Harness(setup) as dsh:
        dsh.place(log)
        dsh.start()
        times = {"open": dsh.resume().load_ms}
        times |= {"cold": dsh.turn().request_ms, "warm": dsh.turn().request_ms}
        return times | {"boot": dsh.call("ready_ms")}  # On its own clock, as `blame` has it.


def bare_script(log: Path, setup: Setup) -> Times:
    script = Script(steps=(*Script().steps, long_turn_like(dshlab.trace(log).steps)))
    started_s = time.perf_counter()
    play(setup, log, script)
    return {"whole command": 1000 * (time.perf_counter() - started_s)}


def instrumented(log: Path, setup: Setup) -> Times:
    return {w.kind: w.ms for w in play(setup, log, Script(instruments=Instruments())).trace.waits}


def command(log: Path, setup: Setup) -> Times:
    words = [sys.executable, "-m", "dshlab", "blame", log, "--out", log.with_name("out")]
    words += ["--plugin", setup.plugins[0].path]
    started_s = time.perf_counter()
    subprocess.run(words, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    return {"whole command": 1000 * (time.perf_counter() - started_s)}


def ratios(
    base: Timed, timed: Timed, log: Path, setup: Setup, pairs: int, limit_s: float | None = None
) -> Iterator[tuple[object, ...]]:
    """For each wait: its median bare time, and the median ratio with its spread."""
    runs: dict[Timed, list[Times]] = {base: [], timed: []}
    scheduler = Scheduler(log.name, time_limit_s=limit_s)
    for trial in scheduler.blocks(list(runs), lambda arm, _: arm(log, setup), pairs):
        if isinstance(trial.result, Failure):
            raise trial.result.error
        runs[trial.arm].append(trial.result)
    for wait in next(iter(runs[timed]), ()):
        each = [b[wait] / a[wait] for a, b in zip(*runs.values(), strict=False)]
        ratio, bare_ms = median(each), statistics.median(run[wait] for run in runs[base])
        spread = f"{ratio.low:.3f} to {ratio.high:.3f} ({ratio.spread})"
        yield wait, round(bare_ms), f"{ratio.value:.3f}", spread, len(each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parts = ["waits", "healthy"]
    parser.add_argument("--part", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=float, default=96, help="for the pairs of long waits")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        plugin = Path(scratch, "plugin.mjs")
        if "waits" in args.part:
            plugin.write_text(WORKS_IN_THE_WARM_TURN, encoding="utf-8")
            log = dshlab.generate(dshlab.Recipe(LONG_SEQ), Path(scratch, "long")).path
            setup = Setup(release="0.1.2rc1", web=True, plugins=[plugin])
            found = ratios(
                bare, instrumented, log, setup, round(args.seconds / PAIR_S), 1.2 * args.seconds
            )
            rows += [("web, v0, 700k seq", *row) for row in found]
        for name, recipe in HEALTHY.items() if "healthy" in args.part else ():
            plugin.write_text(HAS_HARMLESS_TIMERS, encoding="utf-8")
            log = dshlab.generate(recipe, Path(scratch, name)).path
            setup = Setup(plugins=[plugin], stock_node=True)
            rows += [
                (name, *row) for row in ratios(bare_script, command, log, setup, HEALTHY_PAIRS)
            ]
    print_table(("session", "wait", "bare ms", "times bare", "spread", "pairs"), rows)


if __name__ == "__main__":
    main()
