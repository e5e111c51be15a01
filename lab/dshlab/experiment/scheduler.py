"""The one scheduler: interleaved blocks, retried starts and a time limit, for any kind of run."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Generic, Literal, TypeVar

from dshlab.harness import (
    HarnessError,
    HarnessUnavailable,
    LaunchFailed,
    LogRefused,
    OperationFailed,
    StartFailed,
)
from dshlab.parallel import usable_cores
from dshlab.progress import progress

ArmT = TypeVar("ArmT")
ResultT = TypeVar("ResultT")

START_ATTEMPTS = 3
_SHORTEST_TIMEOUT_S = 1.0
_MOST_AT_ONCE = 4  # A harness holds about 200 MiB.

MissingKind = Literal["not-launched", "not-started", "not-installed", "refused", "failed"]
_REASONS: dict[MissingKind, str] = {
    "not-launched": "the lab could not launch the harness",
    "not-started": "the harness did not start",
    "not-installed": "the release could not be installed",
    "refused": "the harness refused the log",
    "failed": "the harness failed",
}


@dataclass(frozen=True, slots=True)
class Missing:
    """A run that gave no observation. It says nothing about a size or a plugin's speed."""

    kind: MissingKind
    error: Exception  # Its words may quote the log or name paths: show them, never record them.
    attempts: int = 1

    @property
    def reason(self) -> str:
        """Fit for records."""
        return _REASONS[self.kind]


@dataclass(frozen=True, slots=True)
class Trial(Generic[ArmT, ResultT]):
    arm: ArmT
    block: int
    result: ResultT | Missing


class Scheduler:
    """One study's runs. Its time limit counts from when it is made."""

    def __init__(
        self,
        label: str,
        *,
        seed: int = 0,
        time_limit_s: float | None = None,
        start_attempts: int = START_ATTEMPTS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ran_out_of_time = False  # Whether the limit has cut any blocks short.
        self._label = label
        self._rng = Random(seed)
        self._limit_s = math.inf if time_limit_s is None else time_limit_s
        self._start_attempts = start_attempts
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

    def attempt(self, run: Callable[[], ResultT]) -> ResultT | Missing:
        """Call `run`, again if the harness fails to start. Its other faults are not retried."""
        attempts = 0
        while True:
            attempts += 1
            try:
                return run()
            except StartFailed as error:
                if attempts >= self._start_attempts or self.left_s <= 0:
                    is_ours = isinstance(error, LaunchFailed)
                    return Missing("not-launched" if is_ours else "not-started", error, attempts)
            except HarnessUnavailable as error:
                return Missing("not-installed", error, attempts)
            except LogRefused as error:
                return Missing("refused", error, attempts)
            except (HarnessError, OperationFailed) as error:
                return Missing("failed", error, attempts)

    def together(
        self, runs: Iterable[Callable[[], ResultT]]
    ) -> Generator[ResultT | Missing, None, None]:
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
        cost: Callable[[ArmT], float] = lambda arm: 1,
        stop: Callable[[], bool] = lambda: False,
        prepare: Callable[[Sequence[ArmT]], None] = lambda arms: None,
    ) -> Iterator[Trial[ArmT, ResultT]]:
        """Attempt `run(arm, block)` for each arm of each block, serially, in seeded random order.

        Save each trial as it is yielded. `stop` is asked between blocks, so that they stay whole;
        leave the loop to stop at once. A block that would pass the time limit, going by those
        before it, is not begun. `cost` is an arm's expected share of the time, in any unit.
        `prepare` is given the next few arms, between runs, to do their untimed work `together`.
        """
        plan = [
            sorted((arm for arm in arms if runs_in(arm, block)), key=lambda _: self._rng.random())
            for block in range(blocks)
        ]
        costs = [sum(map(cost, order)) for order in plan]
        began_s = self.elapsed_s
        with progress(self._label, sum(costs), None) as bar:
            for block, order in enumerate(plan):
                if block and stop():
                    return
                expected_s = (self.elapsed_s - began_s) * costs[block] / bar.n if bar.n else 0
                for position, arm in enumerate(order):
                    if self.left_s <= (0 if position else expected_s):
                        self.ran_out_of_time = True
                        return
                    if position % self._at_once == 0:
                        prepare(order[position : position + self._at_once])
                    yield Trial(arm, block, self.attempt(partial(run, arm, block)))
                    bar.update(cost(arm))
