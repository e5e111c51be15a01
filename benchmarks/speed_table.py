"""Time each command, its library call and the peers, on small and large inputs of many shapes.

It writes results/speed-table.md, and the headline rows of docs/speed.md. Given the names of some
inputs, it only prints their rows. Run it on a quiet machine with two cores, for eight minutes:

  python -m venv peers
  peers/bin/pip install causetrace==0.3.1 'agent-trajviz[zstd]==0.3.0' agentsview==0.46.1
  python benchmarks/speed_table.py --peers peers/bin

If that folder also holds a command `dsh-replay` (zoahdev/dsh-replay 0.2.0), it is timed too.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import dshlab
from dshlab.engine.scheduler import Scheduler
from dshlab.records.machine import this_machine
from manual import put_table
from speed_inputs import INPUTS
from speed_jobs import JOBS, command
from speed_rows import COLUMNS, ONE_CORE, PEER, Table, Timings, headline_rows, table_rows
from speed_stopwatch import time_command

ROOT = Path(__file__).parents[1]
TIME_LIMIT_S = 450  # No job starts after this, so that the last one ends within eight minutes.
_DSHLAB = Path(sysconfig.get_path("scripts"), "dshlab")  # As installed, like the peers.
_BLOCKS = 3
_EXIT_1_ON_FINDINGS = ("scan", "blame", "growth", "repair (plan)", f"{PEER}dsh-replay")
_REPEATED_BELOW_MS = 1_000
_CALLED_BELOW_MS = 4_000  # Past this a command's start-up is lost in the noise.


def peer_commands(path: Path, peers: Path) -> dict[str, list[str | Path]]:
    commands: dict[str, list[str | Path]] = {"agentsview": ["sync"]}
    if path.is_file():
        header = dshlab.LogReader(path).header
        commands["agent-trajviz"] = ["--json", path, "--view", "health", "-o", "OUT"]
        if header.version == 0:
            commands["causetrace"] = ["enrich-dsh", header.id]
            if (peers / "dsh-replay").exists():
                commands["dsh-replay"] = [path, "--health"]
    return {PEER + name: [peers / name, *words] for name, words in commands.items()}


def time_input(
    label: str, small: Path, peers: Path | None, scheduler: Scheduler
) -> dict[str, Timings]:
    with TemporaryDirectory() as home:
        given = INPUTS[label]
        path = given.build(Path(home))
        of_peers = peer_commands(path, peers) if peers and given.with_peers else {}
        timings = {name: Timings() for name in (*given.jobs, *of_peers)}

        def run(name: str, _block: int) -> None:
            timed, job = timings[name], JOBS.get(name.removesuffix(ONE_CORE))
            if timed.failed or sum(timed.command_ms or timed.call_ms) > _REPEATED_BELOW_MS:
                return
            with TemporaryDirectory() as scratch:
                env = os.environ | {"DSH_HOME": home}
                out = Path(scratch, "out.zip")
                statuses = (0, 1) if name.startswith(_EXIT_1_ON_FINDINGS) else (0,)
                if job is None:  # Peers keep an index in $HOME.
                    env |= {"DO_NOT_TRACK": "1", "AGENTSVIEW_NO_DAEMON": "1", "HOME": scratch}
                    words = [out if word == "OUT" else word for word in of_peers[name]]
                    _time_command(timed, words, env, statuses)
                    return
                if job.words and not name.endswith(ONE_CORE):
                    _time_command(timed, [_DSHLAB, *command(job, path, out)], env, statuses)
                if not timed.failed and max(timed.command_ms, default=0) < _CALLED_BELOW_MS:
                    _time_call(timed, name, [path, scratch, small], env)

        for _ in scheduler.blocks(list(timings), run, _BLOCKS):
            pass
    return timings


def _time_command(
    timed: Timings, words: Sequence[str | Path], env: dict[str, str], statuses: Sequence[int]
) -> None:
    timing = time_command(words, env)
    timed.command_ms.append(timing.elapsed_ms)
    timed.peak_mib = max(timed.peak_mib or 0, timing.peak_mib or 0) or None
    timed.failed = timing.status not in statuses


def _time_call(timed: Timings, name: str, paths: Sequence[Path | str], env: dict[str, str]) -> None:
    worker = [
        sys.executable,
        Path(__file__).with_name("speed_jobs.py"),
        name.removesuffix(ONE_CORE),
    ]
    if name.endswith(ONE_CORE):
        if not shutil.which("taskset"):
            return
        worker = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *worker]
    done = subprocess.run([*worker, *paths], env=env, capture_output=True, text=True)
    if done.returncode:
        timed.failed = True
        print(done.stderr, file=sys.stderr)
    else:
        timed.call_ms.append(float(done.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peers", type=Path, metavar="BIN", help="folder of the peers' commands")
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="\n".join(INPUTS))
    args = parser.parse_args()
    # As pip does for the peers; an editable install may never get to write its bytecode.
    compileall.compile_dir(Path(dshlab.__file__).parent, quiet=1)
    machine = this_machine()
    measured_on = (
        f"Measured on {machine.describe()}, with a load of {machine.load_1min} at the start."
    )
    lines = list(COLUMNS)
    print(*lines, sep="\n")
    table: Table = defaultdict(dict)
    scheduler = Scheduler("timing", time_limit_s=TIME_LIMIT_S)
    with TemporaryDirectory() as scratch:
        small = dshlab.generate(
            dshlab.Recipe(3_000, fault="dangling-call"), Path(scratch, "s")
        ).path
        for label in args.inputs or INPUTS:
            if scheduler.left_s > 0:
                table[label] = time_input(
                    label, small, args.peers and args.peers.resolve(), scheduler
                )
            rows = list(table_rows(label, table[label]))
            print(*rows, sep="\n", flush=True)
            lines += rows
    print(f"\n{measured_on} It took {scheduler.elapsed_s:.0f} s.")
    if args.inputs:
        return
    method = "[The method](../docs/speed.md#method) explains the columns."
    opening = f"# The full speed table\n\n{measured_on} {method}\n"
    (ROOT / "results/speed-table.md").write_text("\n".join([opening, *lines, ""]), encoding="utf-8")
    put_table("speed.md", "headlines", [measured_on, "", *headline_rows(table)])


if __name__ == "__main__":
    main()
