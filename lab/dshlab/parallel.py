"""One function over many logs, on several cores when that pays."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from dshlab.log.files import stored_bytes
from dshlab.progress import progress

ResultT = TypeVar("ResultT")

# Below this much work, in compressed bytes, starting processes costs more than it saves.
_POOL_FROM_BYTES = 12_000_000
_OPENING_COST_BYTES = 15_000


def map_logs(
    function: Callable[[Path], ResultT], logs: Sequence[Path], workers: int | None = None
) -> list[ResultT]:
    """Results in the order of `logs`. `function` must be picklable and return its errors.

    By default a pool is used only where forking is safe. Elsewhere workers import the caller's
    script again, so the caller must ask for them, from under `if __name__ == "__main__"`.
    """
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    if workers is None:
        workers = usable_cores() if can_fork else 1
    costs = [_cost_bytes(log) for log in logs]
    if len(logs) < 2 or sum(costs) < _POOL_FROM_BYTES:
        return [function(log) for log in logs]
    # The largest go first, so that no core is left alone with one at the end.
    order = sorted(range(len(logs)), key=costs.__getitem__, reverse=True)
    groups = list(_groups(order, costs, sum(costs) // (16 * workers)))
    jobs = [(function, [logs[at] for at in group]) for group in groups]
    results: dict[int, ResultT] = {}
    with ExitStack() as stack:
        done: Iterator[list[ResultT]] = map(_run_group, jobs)
        if workers > 1:
            from concurrent.futures import ProcessPoolExecutor
            from multiprocessing import get_context

            context = get_context("fork" if can_fork else "spawn")
            pool = ProcessPoolExecutor(min(workers, len(jobs), 32), context)
            stack.callback(pool.shutdown, cancel_futures=True)
            done = pool.map(_run_group, jobs)
        bar = stack.enter_context(progress("reading logs", len(logs), "log"))
        for group, group_results in zip(groups, done, strict=True):
            results.update(zip(group, group_results, strict=True))
            bar.update(len(group))
    return [results[at] for at in range(len(logs))]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _cost_bytes(log: Path) -> int:
    return stored_bytes(log) + _OPENING_COST_BYTES


def _groups(order: list[int], costs: list[int], group_cost: int) -> Iterator[list[int]]:
    group: list[int] = []
    cost = 0
    for at in order:
        group.append(at)
        cost += costs[at]
        if cost >= group_cost or at == order[-1]:
            yield group
            group, cost = [], 0


def _run_group(job: tuple[Callable[[Path], ResultT], list[Path]]) -> list[ResultT]:
    function, logs = job
    return [function(log) for log in logs]
