"""How close a twin is to its source in the real harness, and how fast it is made.

python benchmarks/share_fidelity.py accept PATH...   every log under the paths, on each release
python benchmarks/share_fidelity.py wait [LOG...]    the cold wait under the read-event plugin
python benchmarks/share_fidelity.py speed            `share` on logs of 1,000,000 seq

Each writes its line of docs/share.md.
"""

import subprocess
import sys
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median

import psutil

from dshlab import Recipe, Setup, bundled_plugin, find_logs, generate
from dshlab.engine.process import play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Script
from dshlab.harness import RELEASES, Harness, LogRefused, OperationFailed
from dshlab.log.reader import LogReader
from dshlab.log.text import LogText
from dshlab.scratch import scratch_folder
from dshlab.sharing import share
from manual import put_table

WAIT_BLOCKS = 5


def twins(logs, folder):
    return {log: share(log, folder / f"{number}.zip").path for number, log in enumerate(logs)}


def fate(dsh, log):
    """What became of it, its surface nodes and its surface tokens."""
    try:
        nodes = dsh.resume(log).surface_nodes
    except LogRefused:
        return "refused", 0, 0
    try:
        tokens = dsh.measure().surface_tokens
    except OperationFailed:
        tokens = 0
    outcome = dsh.turn().outcome
    dsh.unload()
    return outcome, nodes, tokens


def accept(paths, folder):
    pairs = twins(find_logs(paths), folder)
    alike, total, worst = 0, 0, 0.0
    for release in RELEASES.values():
        readable = [log for log in pairs if LogText(log).header.version <= release.log_format]
        total += len(readable)
        setup = Setup(release=release.version, stock_node=True)
        with Harness(setup) as for_sources, Harness(setup) as for_twins:
            for log in readable:
                source, twin = fate(for_sources, log), fate(for_twins, pairs[log])
                if source[:2] == twin[:2]:
                    alike += 1
                    worst = max(worst, abs(twin[2] - source[2]) / (source[2] or 1))
                else:
                    print(f"  {log}: the source {source}, the twin {twin}")
    return (
        f"in {alike} of {total} pairs of a log and a release, the twin had the same outcome and "
        f"node count. Tokens differed by at most {worst:.1%}."
    )


def wait(paths, folder):
    recipes = [] if paths else [Recipe(15_000), Recipe(400, format=4)]
    logs = [*map(Path, paths), *(generate(r, folder / r.session_id).path for r in recipes)]
    pairs = twins(logs, folder)
    setup = Setup(plugins=[bundled_plugin("read-event-habit")])

    def run(arm, block):
        log, is_twin = arm
        script = Script(steps=("open", "turn"))
        return play(setup, pairs[log] if is_twin else log, script).trace.wait("cold").ms

    waits = defaultdict(list)
    for trial in Scheduler("wait").blocks(list(product(logs, (False, True))), run, WAIT_BLOCKS):
        waits[trial.arm].append(trial.result)
    gaps = []
    for log in logs:
        reader = LogReader(log)
        reader.fold()
        gap = median(waits[log, True]) / median(waits[log, False]) - 1
        gaps.append(f"{gap:+.0%} (v{reader.header.version}, {reader.event_count:,} seq)")
    return (
        f"under the read-event plugin, the twin's cold preStep differed by {' and '.join(gaps)}. "
        f"Each is a median of {WAIT_BLOCKS} runs."
    )


def speed(_, folder):
    seq, times, peak_bytes = 1_000_000, [], 0
    for log_format in (0, 4):
        log = generate(Recipe(seq, log_format), folder / f"{log_format}-{seq}").path
        plain_bytes = sum(map(len, LogText(log).blocks()))
        output = folder / f"{log_format}-{seq}.zip"
        command = [sys.executable, "-m", "dshlab", "share", log, "-o", output]
        started_s = time.perf_counter()
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None:
                peak_bytes = max(peak_bytes, child.memory_info().rss)
                time.sleep(0.02)
        took_s = time.perf_counter() - started_s
        times.append(f"{took_s:.1f} s in v{log_format} ({plain_bytes / 1e6:,.0f} MB)")
    return (
        f"a log of {seq:,} seq took {' and '.join(times)}, "
        f"with at most {peak_bytes / 2**20:.0f} MiB of memory."
    )


if __name__ == "__main__":
    check, *given = sys.argv[1:]
    with scratch_folder() as scratch:
        sentence = {"accept": accept, "wait": wait, "speed": speed}[check](given, scratch)
    print(sentence)
    put_table("share.md", check, [f"- `{check}`: {sentence}"])
