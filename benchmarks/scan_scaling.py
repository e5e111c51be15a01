"""The CPU time of `scan` on one core, as faults multiply.

python benchmarks/scan_scaling.py
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dshlab
from dshlab.cli.output import print_table
from dshlab.scratch import scratch_folder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from handmade import write_frames
from repair_sessions import Session


def cpu_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times) * 1000


def prunes(session: Session, amount: int) -> None:
    """All results come first, so that each prune meets a long surface."""
    for seq in [session.tool_turn("a").surface[-1] for _ in range(amount)]:
        session.prune(seq)


def poisoned_turns(session: Session, amount: int) -> None:
    for _ in range(amount):
        session.poisoned_turn()


def poisoned_and_compacted_turns(session: Session, amount: int) -> None:
    for _ in range(amount):
        session.poisoned_turn().compact()


def sources_that_migration_refuses(session: Session, amount: int) -> None:
    for _ in range(amount):
        seq = session.whole_turn().surface[-2]
        session.rows[seq]["data"]["source"] = {"kind": "plugin"}


def main() -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with scratch_folder() as folder:
        rows = []
        faults = (
            prunes,
            poisoned_turns,
            poisoned_and_compacted_turns,
            sources_that_migration_refuses,
        )
        for build in faults:
            times = []
            for amount in (1_000, 10_000):
                build(session := Session(), amount)
                header, *lines = session.lines()
                write_frames(folder / "log", [header, b"".join(lines)])
                times.append(cpu_ms(partial(dshlab.scan, folder / "log")))
            rows.append([build.__name__.replace("_", " "), *times, round(times[1] / times[0], 1)])
        print_table(["v0 log with", "1,000: ms", "10,000: ms", "ratio"], rows)


if __name__ == "__main__":
    main()
