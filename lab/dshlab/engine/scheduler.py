"""The one scheduler: interleaved blocks, retried starts and a time limit, for any kind of run."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Generic, TypeVar

from dshlab.engine.failure import START_ATTEMPTS, Failure, attempt
from dshlab.parallel import usable_cores
from dshlab.progress import progress

ArmT = TypeVar("ArmT")
ResultT = TypeVar("ResultT")

_SHORTEST_TIMEOUT_S = 1.0
_MOST_AT_ONCE = 4  # A harness holds about 200 MiB.


@dataclass(frozen=True, slots=True)
class Trial(Generic[ArmT, ResultT]):
    arm: ArmT
    block: int
    result: ResultT | Failure


class Scheduler:
    """One study's runs. Its time limit counts from when it is made."""

    def __init__(
        self,
        label: str,
        *,
        seed: int = 0,
        time_limit_s: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ran_out_of_time = False  # Whether the limit has cut any blocks short.
        self._label = label
        self._rng = Random(seed)
        self._limit_s = math.inf if time_limit_s is None else time_limit_s
        self._clock = clock
        self._at_once = min(_MOST_AT_ONCE, usable_cores() + 1)  # A run also waits a little.
        self._started_s = clock()

    @property
    def elapsed_s(self) -> float:
        return self._clock() - self._started_s

    @property
    def left_s(self) -> float:
        return self._limit_s - self.elapsed_s

    def timeout_s(self, wanted_s: float = math.inf) -> float:
        """A timeout for one operation that keeps within the time limit."""
        return min(wanted_s, max(_SHORTEST_TIMEOUT_S, self.left_s))

    def attempt(self, run: Callable[[], ResultT]) -> ResultT | Failure:
        """Past the time limit, a failed start is not tried again."""
        return attempt(run, START_ATTEMPTS if self.left_s > 0 else 1)

    def together(
        self, runs: Iterable[Callable[[], ResultT]]
    ) -> Generator[ResultT | Failure, None, None]:
        """Attempt work that is not timed, several at once. The results keep the order of `runs`."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(self._at_once) as pool:
            yield from pool.map(self.attempt, runs)

    def blocks(
        self,
        arms: Sequence[ArmT],
        run: Callable[[ArmT, int], ResultT],
        blocks: int,
        *,
        runs_in: Callable[[ArmT, int], bool] = lambda arm, block: True,
        stop: Callable[[], bool] = lambda: False,
        prepare: Callable[[Sequence[ArmT]], None] = lambda arms: None,
    ) -> Iterator[Trial[ArmT, ResultT]]:
        """Attempt `run(arm, block)` for each arm of each block, serially, in seeded random order.

        Save each trial as it is yielded. `stop` is asked between blocks, so that they stay whole;
        leave the loop to stop at once. A block that would pass the time limit, going by those
        before it, is not begun.
        `prepare` is given the next few arms, between runs, to do their untimed work `together`.
        """
        plan = [
            sorted((arm for arm in arms if runs_in(arm, block)), key=lambda _: self._rng.random())
            for block in range(blocks)
        ]
        began_s = self.elapsed_s
        with progress(self._label, sum(map(len, plan)), None) as bar:
            for block, order in enumerate(plan):
                if block and stop():
                    return
                expected_s = (self.elapsed_s - began_s) * len(order) / bar.n if bar.n else 0
                for position, arm in enumerate(order):
                    if self.left_s <= (0 if position else expected_s):
                        self.ran_out_of_time = True
                        return
                    if position % self._at_once == 0:
                        prepare(order[position : position + self._at_once])
                    yield Trial(arm, block, self.attempt(partial(run, arm, block)))
                    bar.update()
