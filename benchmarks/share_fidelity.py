"""How close a twin is to its source in the real harness, and how fast it is made.

python benchmarks/share_fidelity.py accept PATH...   every log under the paths, on each release
python benchmarks/share_fidelity.py wait [LOG...]    the cold wait under the read-event plugin
python benchmarks/share_fidelity.py speed            `share` on logs of 100,000 and 1,000,000 seq
"""

import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from statistics import median

import psutil

from dshlab import Recipe, Setup, bundled_plugin, find_logs, generate
from dshlab.engine.process import play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Script
from dshlab.harness import RELEASES, Harness, LogRefused, OperationFailed
from dshlab.log.text import LogText
from dshlab.scratch import scratch_folder
from dshlab.sharing import share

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
    for release in RELEASES.values():
        readable = [log for log in pairs if LogText(log).header.version <= release.log_format]
        outcomes, worst = Counter(), 0.0
        setup = Setup(release=release.version, stock_node=True)
        with Harness(setup) as for_sources, Harness(setup) as for_twins:
            for log in readable:
                source, twin = fate(for_sources, log), fate(for_twins, pairs[log])
                if source[:2] == twin[:2]:
                    outcomes[f"both {source[0]}"] += 1
                    worst = max(worst, abs(twin[2] - source[2]) / (source[2] or 1))
                else:
                    outcomes["different"] += 1
                    print(f"  {log}: the source {source}, the twin {twin}")
        print(f"{release.version}: {dict(outcomes)}; surface tokens differ by at most {worst:.2%}")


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
    for log in logs:
        source_ms, twin_ms = median(waits[log, False]), median(waits[log, True])
        print(
            f"{LogText(log).header.id}: source {source_ms:,.0f} ms, twin {twin_ms:,.0f} ms, "
            f"{twin_ms / source_ms - 1:+.1%} (medians of {WAIT_BLOCKS})"
        )


def speed(_, folder):
    for log_format, seq in product((0, 4), (100_000, 1_000_000)):
        log = generate(Recipe(seq, log_format), folder / f"{log_format}-{seq}").path
        started_s = time.process_time()
        plain_bytes = sum(map(len, LogText(log).blocks()))
        floor_s = time.process_time() - started_s
        output = folder / f"{log_format}-{seq}.zip"
        command = [sys.executable, "-m", "dshlab", "share", log, "-o", output]
        started_s, peak_bytes = time.perf_counter(), 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None:
                peak_bytes = max(peak_bytes, child.memory_info().rss)
                time.sleep(0.02)
        print(
            f"v{log_format}, {seq:,} seq, {plain_bytes / 1e6:,.0f} MB: "
            f"{time.perf_counter() - started_s:.1f} s (decompressing: {floor_s:.2f} s), "
            f"{peak_bytes / 2**20:.0f} MiB, a zip of {output.stat().st_size / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    with scratch_folder() as scratch:
        {"accept": accept, "wait": wait, "speed": speed}[sys.argv[1]](sys.argv[2:], scratch)
