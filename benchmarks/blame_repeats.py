"""Run `blame` again and again on profiles of yours, and count its verdicts.

python benchmarks/blame_repeats.py PROFILE_FOLDER ... [--runs 30] [--release R]

On healthy plugins, no run may say `hangs` or `fails`, or confirm a culprit. Keep the cores busy
with other work to try that under load.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import dshlab
from dshlab.cli.output import say
from dshlab.harness import RELEASES, Setup


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("profiles", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--release", choices=RELEASES, default="0.1.2rc1")
    args = parser.parse_args()
    verdicts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        recipe = dshlab.Recipe(10_000, RELEASES[args.release].log_format)
        log = dshlab.generate(recipe, Path(scratch, "log.zstd")).path
        for profile in args.profiles:
            say(str(profile))
            for _ in range(args.runs):
                started_s = time.perf_counter()
                setup = Setup(release=args.release, profile=profile)
                result = dshlab.blame(log, Path(scratch, "out"), setup=setup, remedies=False)
                verdicts[result.verdict, result.evidence] += 1
                waits = " ".join(f"{wait.ms or 0:.0f}" for wait in result.waits)
                took = f"{time.perf_counter() - started_s:.0f} s, load {os.getloadavg()[0]:.1f}"
                say(f"  {result.verdict} ({took}; waits {waits} ms): {result.summary}")
                for sentence in filter(None, (result.cause, *result.explanation)):
                    say(f"      {sentence}")
    for (verdict, evidence), runs in verdicts.items():
        say(f"{runs} {verdict}, {evidence}")
    accused = {"hangs", "fails", "confirmed", "by-elimination"}
    return 1 if any(accused & set(pair) for pair in verdicts) else 0


if __name__ == "__main__":
    raise SystemExit(main())
