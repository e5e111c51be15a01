"""One function over many logs, on several cores when that pays."""

import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dshlab.log.decompression import usable_cores as usable_cores
from dshlab.log.errors import LogError
from dshlab.log.files import stored_bytes
from dshlab.progress import progress

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

ResultT = TypeVar("ResultT")
_Group = list[tuple[int, Path]]  # Each log with its position in the caller's list.

# Below this much work, in compressed bytes, starting processes costs more than it saves.
_POOL_FROM_BYTES = 12_000_000
_OPENING_COST_BYTES = 15_000
_MAX_WORKERS = 32


def map_logs(
    function: Callable[[Path], ResultT], logs: Sequence[Path], workers: int | None = None
) -> list[ResultT]:
    """Results in the order of `logs`. `function` must be picklable and return its errors.

    By default a pool is used only where forking is safe. Elsewhere workers import the caller's
    script again, so the caller must ask for them, from under `if __name__ == "__main__"`.
    A worker that dies is a LogError naming the log it had. No worker outlives this process.
    """
    costs = [stored_bytes(log) + _OPENING_COST_BYTES for log in logs]
    if len(logs) < 2 or sum(costs) < _POOL_FROM_BYTES:
        return [function(log) for log in logs]
    import multiprocessing
    import threading

    can_fork = sys.platform == "linux" and threading.active_count() == 1
    if multiprocessing.current_process().daemon:  # The caller's own pool; it may not nest.
        workers = 1
    elif workers is None:
        workers = usable_cores() if can_fork else 1
    groups = list(_groups(logs, costs, sum(costs) // (16 * workers)))
    if workers > 1:
        done = _in_workers(function, groups, workers, "fork" if can_fork else "spawn")
    else:
        done = ({at: function(log) for at, log in group} for group in groups)
    results: dict[int, ResultT] = {}
    with closing(done), progress("reading logs", len(logs), "log") as bar:
        for of_group in done:
            results |= of_group
            bar.update(len(of_group))
    return [results[at] for at in range(len(logs))]


def _groups(logs: Sequence[Path], costs: list[int], group_cost: int) -> Iterator[_Group]:
    """The largest go first, so that no core is left alone with one at the end."""
    group: _Group = []
    cost = 0
    for at in sorted(range(len(logs)), key=costs.__getitem__, reverse=True):
        group.append((at, logs[at]))
        cost += costs[at]
        if cost >= group_cost:
            yield group
            group, cost = [], 0
    if group:
        yield group


def _in_workers(
    function: Callable[[Path], ResultT], groups: list[_Group], count: int, start_method: str
) -> Generator[dict[int, ResultT], None, None]:
    # The standard pools cannot say which task a dead worker had, and outlive a killed parent.
    from multiprocessing import get_context
    from multiprocessing.connection import wait

    waiting = iter(groups)
    workers: list[_Worker] = []
    try:
        for _ in range(min(count, len(groups), _MAX_WORKERS)):
            workers.append(_Worker(get_context(start_method), function))
        busy = {worker.pipe: worker for worker in workers if worker.give(next(waiting))}
        while busy:
            for pipe in set(wait(list(busy))).intersection(busy):
                worker = busy[pipe]
                results = worker.take()
                if not worker.give(next(waiting, [])):
                    del busy[pipe]
                yield results
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, context: Any, function: Callable[[Path], object]) -> None:
        self.pipe, far_end = context.Pipe()
        self._group: _Group = []
        self._reading = context.RawValue("i")  # A position in the group.
        self._process = context.Process(
            target=_work, args=(function, far_end, self._reading), daemon=True
        )
        with far_end:
            self._process.start()

    def give(self, group: _Group) -> bool:
        self._group, self._reading.value = group, 0
        if group:
            with suppress(OSError):  # If it is dead, `take` says so.
                self.pipe.send(group)
        return bool(group)

    def take(self) -> dict[int, Any]:
        try:
            outcome: dict[int, Any] | Exception = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            cause = (
                f"the process that was reading it ended with status {self._process.exitcode}. "
                "It was killed, or memory ran out. Try this log alone."
            )
            raise LogError(self._group[self._reading.value][1], cause) from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _work(function: Callable[[Path], object], pipe: "Connection", reading: Any) -> None:
    import signal
    import threading

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and stops us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while group := pipe.recv():
            results = {}
            try:
                for reading.value, (at, log) in enumerate(group):
                    results[at] = function(log)
                pipe.send(results)
            except Exception as error:
                import traceback

                error.add_note(f"In a worker, on {log}:\n{traceback.format_exc()}")
                pipe.send(error)


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)
