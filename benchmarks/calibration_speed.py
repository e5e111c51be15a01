"""Time `dshlab calibrate`, whole process and report included, on large simulated histories.

python benchmarks/calibration_speed.py [--turns 100000] [--sessions 2000] [--repeats 3]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dshlab.cli.output import print_table
from dshlab.diagnosis.tracing.table import write_csv
from planted_history import PlantedHistory


def time_calibration(table: Path) -> tuple[float, str]:
    command = [sys.executable, "-m", "dshlab", "calibrate", table, "--json", "--out", table.parent]
    started_s = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - started_s, json.loads(printed)["warn"]["status"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--sessions", type=int, default=2_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    hard = PlantedHistory(args.sessions, args.turns, exponent=2, unknown_share=0.2)
    shapes = {
        "one turn in five cold": (PlantedHistory(args.sessions, args.turns // 5), 4),
        "all cold, a quarter unreturned": (hard, 0),
    }
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "turns.csv")
        for name, (history, warm_between) in shapes.items():
            turns = history.draw_turns(0, warm_between)
            with table.open("w", encoding="utf-8", newline="") as file:
                write_csv(turns, file)
            runs = [time_calibration(table) for _ in range(args.repeats)]
            seconds = statistics.median(elapsed_s for elapsed_s, _ in runs)
            rows.append([name, len(turns), args.sessions, runs[0][1], seconds])
    print_table(["history", "turns", "sessions", "warn", "median (s)"], rows)


if __name__ == "__main__":
    main()
