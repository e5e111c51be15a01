"""Time every reading and writing command, its library call and the peers, on many shapes of log.

Prints Markdown. Run it on a quiet machine:

  python -m venv peers
  peers/bin/pip install causetrace==0.3.1 'agent-trajviz[zstd]==0.3.0' agentsview==0.46.1
  python benchmarks/speed_table.py --peers peers/bin
"""

import argparse
import compileall
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import dshlab
from dshlab import LogReader, find_logs, measure_log
from dshlab.experiment.timing import DSHLAB, CommandTiming, time_calls, time_command
from dshlab.records.machine import this_machine
from dshlab.text import number
from speed_inputs import INPUTS

OURS = ("meter", "trace", "scan", "repair", "generate", "replay", "calibrate")
PEERS = ("causetrace", "agent-trajviz", "agentsview")
_ONCE_FROM_BYTES = 100e6
_HELD_IN_MEMORY_BYTES = 1e9  # `replay` and the peers hold a log whole, so larger ones skip them.


def our_commands(path: Path, scratch: Path) -> dict[str, list[str | Path]]:
    commands: dict[str, list[str | Path]] = {
        "trace": ["trace", path, "--json"],
        "scan": ["scan", path, "--json"],
        "calibrate": ["calibrate", path, "--out", scratch],
    }
    if path.is_file():
        version, events = LogReader(path).header.version, measure_log(path).log_revision
        commands |= {
            "meter": ["meter", path],
            "repair": ["repair", path, "--output", scratch / "mended.zstd"],
            "generate": [
                "generate",
                f"--seq={events}",
                f"--format=v{version}",
                "-o",
                scratch / "g",
            ],
            "replay": ["replay", path, "--quick"],
        }
    return {name: [*DSHLAB, *words] for name, words in commands.items()}


def peer_commands(path: Path, scratch: Path, peers: Path) -> dict[str, list[str | Path]]:
    commands: dict[str, list[str | Path]] = {"agentsview": ["sync"]}
    if path.is_file():
        header = LogReader(path).header
        commands["agent-trajviz"] = ["--json", path, "--view", "health", "-o", scratch / "view"]
        if header.version == 0:
            commands["causetrace"] = ["enrich-dsh", header.id]
    return {name: [peers / name, *words] for name, words in commands.items()}


def time_input(label: str, peers: Path | None) -> Iterator[Sequence[str]]:
    """One table row for each command that applies to an input."""
    with tempfile.TemporaryDirectory() as home:
        path = INPUTS[label](Path(home))
        file_bytes = sum(log.stat().st_size for log in find_logs(path))
        fits = file_bytes < _HELD_IN_MEMORY_BYTES
        with tempfile.TemporaryDirectory() as scratch:
            commands = our_commands(path, Path(scratch))
            if peers and fits:
                commands |= peer_commands(path, Path(scratch), peers)
            if not fits:
                commands.pop("replay", None)
            if "seq" not in label.rpartition(",")[2]:  # `generate` writes the usual shape only.
                commands.pop("generate", None)
            calls = ["decompress", *("cold" if n == "replay" else n for n in OURS if n in commands)]
            whole: dict[str, list[CommandTiming]] = defaultdict(list)
            call_ms: dict[str, list[float]] = defaultdict(list)
            for _ in range(1 if file_bytes > _ONCE_FROM_BYTES else 3):
                for name, command in commands.items():
                    with tempfile.TemporaryDirectory() as user:  # Peers keep an index in $HOME.
                        quiet = {"DO_NOT_TRACK": "1", "AGENTSVIEW_NO_DAEMON": "1"}
                        env = {**quiet, "DSH_HOME": home, "HOME": user} if name in PEERS else {}
                        whole[name].append(time_command(command, os.environ | env))
                    Path(scratch, "mended.zstd").unlink(missing_ok=True)
                for name, values_ms in time_calls(path, calls, values=1).items():
                    call_ms["replay" if name == "cold" else name] += values_ms
    floor_ms = call_ms["decompress"]
    yield f"**{label}** ({number(file_bytes / 1e6)} MB)", "decompression", number(median(floor_ms))
    for name in (name for name in (*OURS, *PEERS) if name in whole):
        ratios = [ours / floor for ours, floor in zip(call_ms[name], floor_ms, strict=False)]
        library = [number(median(call_ms[name])), f"{median(ratios):.1f}"] if ratios else ["", ""]
        failed = any(run.status not in ((0, 1) if name in OURS else (0,)) for run in whole[name])
        yield (
            *("", f"`{name}`" if name in OURS else f"peer: {name}", *library),
            "failed" if failed else number(median(run.elapsed_ms for run in whole[name])),
            number(max(run.peak_mib or 0 for run in whole[name])),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peers", type=Path, metavar="BIN", help="folder of the peers' commands")
    parser.add_argument("inputs", nargs="*", default=list(INPUTS), help=" | ".join(INPUTS))
    args = parser.parse_args()
    # As pip does for the peers; an editable install may never get to write its bytecode.
    compileall.compile_dir(Path(dshlab.__file__).parent, quiet=1)
    print(f"{this_machine().describe()}\n")
    print("| Input | What | Library call (ms) | x floor | Whole command (ms) | Peak (MiB) |")
    print("|---|---|--:|--:|--:|--:|")
    for label in args.inputs:
        for cells in time_input(label, args.peers and args.peers.resolve()):
            print("|", " | ".join([*cells, "", "", ""][:6]), "|", flush=True)


if __name__ == "__main__":
    main()
