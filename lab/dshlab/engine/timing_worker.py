"""One pyperf worker process: `python -m dshlab.engine.timing_worker LOG VALUES OPERATION...`.

It prints each operation's values as JSON. The caller interleaves such processes into blocks,
which pyperf's own manager cannot do.
"""

import gc
import io
import json
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from functools import partial
from itertools import chain, islice
from pathlib import Path
from time import perf_counter

import pyperf

import dshlab
from dshlab.log.chunks import expand
from dshlab.log.events import Row

TimeFunction = Callable[[int], float]  # From a number of loops to their seconds, as pyperf has it.

_MIN_VALUE_S = 0.004
_MAX_LOOPS = 2_000
_ENOUGH_S = 0.04  # So long a call averages its own noise: it is timed once, without pyperf.
# A larger log is replayed a part at a time. A part is still far larger than the CPU's cache.
_PART_BLOCKS = 192
_PART_EVENTS = 200_000


class _Replays:
    """Loading and replaying one log. Each is timed without the other."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = dshlab.LogReader(path).header.version
        self._whole: dict[bool, list[Row]] = {}  # If it fits in one part: packed, and expanded.
        self._meters: dict[bool, dshlab.TokenMeter] = {}

    def load(self, loops: int) -> float:
        elapsed_s = 0.0
        for _ in range(loops):
            self._whole.clear()
            start_s = perf_counter()
            for _ in self._parts(expanded=False):
                pass
            elapsed_s += perf_counter() - start_s
        return elapsed_s

    def cold(self, expanded: bool, loops: int) -> float:
        elapsed_s = 0.0
        for _ in range(loops):
            meter = self._meters[expanded] = dshlab.TokenMeter(self._version)
            for part in self._parts(expanded):
                elapsed_s += looped(partial(meter.fold, part))(1)
            elapsed_s += looped(meter.measure)(1)
        return elapsed_s

    def warm(self, expanded: bool, loops: int) -> float:
        if expanded not in self._meters:
            self.cold(expanded, 1)
        meter = self._meters[expanded]
        return looped(meter.measure)(loops)

    def _parts(self, expanded: bool) -> Iterator[list[Row]]:
        """One list, filled anew for each part, so that only one part is ever in memory."""
        if expanded in self._whole:
            yield self._whole[expanded]
            return
        source: Iterator[Iterable[Row]] = dshlab.LogReader(self._path).batches()
        if expanded:
            events = expand(chain.from_iterable(self._parts(False)))
            source = iter(lambda: list(islice(events, _PART_EVENTS // _PART_BLOCKS)), [])
        part: list[Row] = []
        number = 0
        for number, batch in enumerate(source):
            if number and not number % _PART_BLOCKS:
                yield part
                part.clear()
            part += batch
        if number < _PART_BLOCKS:
            self._whole[expanded] = part
        yield part


def looped(call: Callable[[], object]) -> TimeFunction:
    def time_loops(loops: int) -> float:
        start_s = perf_counter()
        for _ in range(loops):
            call()
        return perf_counter() - start_s

    return time_loops


def main(log: str, values: str, *names: str) -> None:
    warnings.simplefilter("ignore", dshlab.LabWarning)
    gc.disable()  # Else collections would walk the rows held for other operations.
    runner = pyperf.Runner()
    args = runner.parse_args(["--worker", "--quiet", "--loops=1", "--warmups=1"])
    replays = _Replays(Path(log))
    operations: dict[str, TimeFunction] = {
        "load": replays.load,
        "cold": partial(replays.cold, False),
        "warm": partial(replays.warm, False),
        "cold-expanded": partial(replays.cold, True),
        "warm-expanded": partial(replays.warm, True),
    }
    values_ms = {}
    with redirect_stdout(io.StringIO()):
        for name in names:
            values_s = [first_s := max(operations[name](1), 1e-7)]
            if first_s < _ENOUGH_S:
                args.loops = min(_MAX_LOOPS, int(_MIN_VALUE_S / first_s) + 1)
                args.values = min(int(values), int(_ENOUGH_S / first_s))
                values_s = runner.bench_time_func(name, operations[name]).get_values()
            values_ms[name] = [value_s * 1e3 for value_s in values_s]
    print(json.dumps(values_ms))


if __name__ == "__main__":
    main(*sys.argv[1:])
