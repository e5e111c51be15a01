"""Time each command, its library call and the peers, on small and large inputs of many shapes.

It writes results/speed-table.md, and the headline rows of docs/speed.md. Given the names of some
inputs, it only prints their rows. Run it on a quiet machine with two cores, for six minutes:

  python -m venv peers
  peers/bin/pip install causetrace==0.3.1 'agent-trajviz[zstd]==0.3.0' agentsview==0.46.1
  python benchmarks/speed_table.py --peers peers/bin
"""

import argparse
import compileall
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dshlab
from dshlab.experiment.scheduler import Scheduler
from dshlab.experiment.timing import DSHLAB, time_command
from dshlab.records.machine import this_machine
from dshlab.text import duration, number
from speed_inputs import INPUTS
from speed_jobs import JOBS, command

ROOT = Path(__file__).parents[1]
TIME_LIMIT_S = 320  # No job starts after this.
_BLOCKS = 3
_REPEATED_BELOW_MS = 1_000
_CALLED_BELOW_MS = 4_000  # Past this a command's start-up is lost in the noise.
_ONE_CORE = ", one core"
_PEER = "peer: "


@dataclass
class Timings:
    call_ms: list[float] = field(default_factory=list)
    command_ms: list[float] = field(default_factory=list)
    peak_mib: float | None = None
    failed: bool = False


Table = dict[str, dict[str, Timings]]  # By input and job.


def peer_commands(path: Path, peers: Path) -> dict[str, list[str | Path]]:
    commands: dict[str, list[str | Path]] = {"agentsview": ["sync"]}
    if path.is_file():
        header = dshlab.LogReader(path).header
        commands["agent-trajviz"] = ["--json", path, "--view", "health", "-o", "OUT"]
        if header.version == 0:
            commands["causetrace"] = ["enrich-dsh", header.id]
    return {_PEER + name: [peers / name, *words] for name, words in commands.items()}


def time_input(
    label: str, small: Path, peers: Path | None, scheduler: Scheduler
) -> dict[str, Timings]:
    with TemporaryDirectory() as home:
        given = INPUTS[label]
        path = given.build(Path(home))
        of_peers = peer_commands(path, peers) if peers and given.with_peers else {}
        timings = {name: Timings() for name in (*given.jobs, *of_peers)}

        def run(name: str, _block: int) -> None:
            timed, job = timings[name], JOBS.get(name.removesuffix(_ONE_CORE))
            if timed.failed or sum(timed.command_ms or timed.call_ms) > _REPEATED_BELOW_MS:
                return
            with TemporaryDirectory() as scratch:
                env = os.environ | {"DSH_HOME": home}
                out = Path(scratch, "out.zip")
                if job is None:  # Peers keep an index in $HOME.
                    env |= {"DO_NOT_TRACK": "1", "AGENTSVIEW_NO_DAEMON": "1", "HOME": scratch}
                    words = [out if word == "OUT" else word for word in of_peers[name]]
                    _time_command(timed, words, env, statuses=(0,))
                    return
                if job.words and not name.endswith(_ONE_CORE):
                    _time_command(timed, [*DSHLAB, *command(job, path, out)], env, statuses=(0, 1))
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
        name.removesuffix(_ONE_CORE),
    ]
    if name.endswith(_ONE_CORE):
        if not shutil.which("taskset"):
            return
        worker = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *worker]
    done = subprocess.run([*worker, *paths], env=env, capture_output=True, text=True)
    if done.returncode:
        timed.failed = True
        print(done.stderr, file=sys.stderr)
    else:
        timed.call_ms.append(float(done.stdout))


def floor_ms(timings: dict[str, Timings]) -> float | None:
    floor = timings.get("decompression") or timings.get("bare harness")
    return median(floor.call_ms) if floor and floor.call_ms else None


def table_rows(label: str, timings: dict[str, Timings]) -> Iterator[str]:
    floor = floor_ms(timings)
    for position, (name, timed) in enumerate(timings.items()):
        cells = []
        for values_ms in (timed.call_ms, timed.command_ms):
            if timed.failed or not values_ms:
                cells += ["failed" * timed.failed, ""]
            else:
                time_ms = median(values_ms)
                cells += [number(time_ms), number(time_ms / floor) if floor else ""]
        peak = number(timed.peak_mib) if timed.peak_mib else ""
        yield f"| {' | '.join(['' if position else f'**{label}**', name, *cells, peak])} |"


def headline_rows(table: Table) -> Iterator[str]:
    def ms(label: str, name: str, whole: bool = False) -> float:
        """A missing or failed timing raises, so that no row can claim it."""
        timed = table[label][name]
        return median([] if timed.failed else timed.command_ms if whole else timed.call_ms)

    def times_floor(label: str, *names: str, whole: bool = False) -> list[float]:
        return [ms(label, name, whole) / (floor_ms(table[label]) or 0) for name in names]

    def lead_over_peers() -> list[float]:
        return [
            min(
                ms(label, name, True) / ms(label, "scan", True)
                for label, timings in table.items()
                for name, timed in timings.items()
                if name.startswith(_PEER) and timed.command_ms and not timed.failed
            )
        ]

    reading, v0, v4 = ("meter", "trace", "scan"), "v0, 1M seq", "v4, 1M seq"
    three, floors = "`meter`, `trace`, `scan`", "x floor"
    # What, its figures, their unit, and the most (or, if negative, the least) that is aimed at.
    headlines = [
        (f"{three} of {v0}: library", lambda: times_floor(v0, *reading), floors, 1.4),
        (f"{three} of {v4}: library", lambda: times_floor(v4, *reading), floors, 1.4),
        (
            f"{three} of {v0}: library, one core",
            lambda: times_floor(v0, *(n + _ONE_CORE for n in reading)),
            floors,
            None,
        ),
        (
            f"{three} of v0, 10M seq, against 1M: library",
            lambda: [ms("v0, 10M seq", n) / ms(v0, n) for n in reading],
            "x",
            12,
        ),
        (
            f"{three} of v0, 10k seq: command",
            lambda: [ms("v0, 10k seq", n, True) for n in reading],
            "ms",
            None,
        ),
        (
            f"`scan` of an export of {v0}: library",
            lambda: times_floor(f"export of {v0}", "scan"),
            floors,
            None,
        ),
        (
            "`scan` of a home of 5,343 sessions: command",
            lambda: [ms("v0, 5,343 sessions", "scan", True)],
            "ms",
            None,
        ),
        ("The closest peer, against `dshlab scan`", lead_over_peers, "x", -2),
        (
            f"`repair` of {v4}, damaged early: command",
            lambda: times_floor(f"{v4}, damaged early", "repair", whole=True),
            floors,
            4,
        ),
        (f"`share` of {v0}: command", lambda: times_floor(v0, "share", whole=True), floors, None),
        (f"`replay` of {v0}: command", lambda: times_floor(v0, "replay", whole=True), floors, 20),
        (
            f"`replay` of {v4}: peak memory",
            lambda: [float(table[v4]["replay"].peak_mib)],
            "MiB",
            400,
        ),
        (
            "`blame` of v0, 500k seq: command",
            lambda: [ms("v0, 500k seq, in the harness", "blame", True)],
            "ms",
            None,
        ),
    ]
    yield "| Work | Measured | Aim | Met |\n|---|--:|--:|---|"
    for what, measure, unit, aim in headlines:
        try:
            figures = measure()
        except (LookupError, ValueError, TypeError, ZeroDivisionError):
            yield f"| {what} | not measured | | |"
            continue
        if unit == "ms":
            shown = ", ".join(duration(float(f"{figure:.2g}")) for figure in figures)
        else:
            shown = f"{', '.join(map(number, figures))} {unit}"
        if aim is None:
            yield f"| {what} | {shown} | | |"
        else:
            is_met = max(figures) <= aim if aim > 0 else min(figures) >= -aim
            bound = f"at {'most' if aim > 0 else 'least'} {abs(aim)}"
            yield f"| {what} | {shown} | {bound} | {'yes' if is_met else '**no**'} |"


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
    lines = [
        "| Input | What | Library (ms) | x floor | Command (ms) | x floor | Peak (MiB) |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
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
            rows = list(table_rows(label, table[label])) or [
                f"| **{label}** | out of time | | | | | |"
            ]
            print(*rows, sep="\n", flush=True)
            lines += rows
    print(f"\n{measured_on} It took {scheduler.elapsed_s:.0f} s.")
    if args.inputs:
        return
    method = "[The method](../docs/speed.md#method) explains the columns."
    opening = f"# The full speed table\n\n{measured_on} {method}\n"
    (ROOT / "results/speed-table.md").write_text("\n".join([opening, *lines, ""]), encoding="utf-8")
    page = ROOT / "docs/speed.md"
    headlines = "\n".join(["", measured_on, "", *headline_rows(table), ""])
    between_marks = re.compile(r"(?<=<!-- headlines -->).*(?=<!-- end -->)", re.DOTALL)
    page.write_text(
        between_marks.sub(lambda _: headlines, page.read_text(encoding="utf-8")), encoding="utf-8"
    )


if __name__ == "__main__":
    main()
