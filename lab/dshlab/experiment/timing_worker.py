"""One pyperf worker process: `python -m dshlab.experiment.timing_worker LOG VALUES OPERATION...`.

It prints each operation's values as JSON. The caller interleaves such processes into blocks,
which pyperf's own manager cannot do.
"""

import gc
import io
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path

import pyperf
import zstandard

import dshlab
from dshlab.log.chunks import expand
from dshlab.log.events import Row
from dshlab.log.frames import BLOCK_BYTES

_MIN_VALUE_S = 0.01
_MAX_LOOPS = 2_000
_ONE_VALUE_FROM_S = 0.5  # So long a call averages its own noise.


class _Operations:
    def __init__(self, path: Path, scratch: Path) -> None:
        self._path = path
        self._scratch = scratch
        self._rows: list[Row] = []

    def prepare(self, name: str) -> Callable[[], object]:
        """Do what is not to be timed, and return what is."""
        path = self._path
        match name:
            case "decompress":
                logs = dshlab.find_logs(path)
                return lambda: _decompress(logs)
            case "load":
                return self._load
            case "meter":
                return lambda: dshlab.measure_log(path)
            case "trace":
                return lambda: dshlab.trace(path)
            case "scan":
                return lambda: dshlab.scan(path)
            case "repair":
                return self._repair_a_copy
            case "calibrate":
                return lambda: dshlab.calibrate_from_history(path, self._scratch)
            case "generate":
                recipe = dshlab.Recipe(dshlab.measure_log(path).log_revision, self._version)
                return lambda: dshlab.generate(recipe, self._scratch / "generated.zstd")
        state, _, walk = name.partition("-")
        rows, version = self._rows or self._load(), self._version
        if walk == "expanded":
            rows = self._events
        warm_meter = dshlab.TokenMeter(version)

        def replay() -> object:
            meter = warm_meter if state == "warm" else dshlab.TokenMeter(version)
            meter.sync(rows)
            return meter.measure()

        return replay

    def _repair_a_copy(self) -> None:
        dshlab.repair_log(self._path, output=self._scratch / "mended.zstd")
        (self._scratch / "mended.zstd").unlink()

    @cached_property
    def _version(self) -> int:
        return dshlab.LogReader(self._path).header.version

    def _load(self) -> list[Row]:
        self._rows = []  # Frees the last copy first.
        self._rows = dshlab.LogReader(self._path).load()
        return self._rows

    @cached_property
    def _events(self) -> list[Row]:
        return list(expand(self._rows))


def _decompress(logs: list[Path]) -> None:
    """The floor that every reader pays: zstd alone, in the block size that suits it best."""
    decompressor = zstandard.ZstdDecompressor()
    for log in logs:
        with decompressor.stream_reader(log.open("rb"), read_across_frames=True) as stream:
            while stream.read(BLOCK_BYTES):
                pass


def _warm_up(operation: Callable[[], object]) -> float:
    """Run it once, or twice if it is quick, and return the last time in seconds."""
    for _ in range(2):
        start_s = time.perf_counter()
        operation()
        if (elapsed_s := time.perf_counter() - start_s) > 10 * _MIN_VALUE_S:
            break
    return max(elapsed_s, 1e-7)


def main(log: str, values: str, *names: str) -> None:
    warnings.simplefilter("ignore", dshlab.LabWarning)
    runner = pyperf.Runner()
    args = runner.parse_args(["--worker", "--quiet", "--loops=1", "--warmups=0"])
    values_ms = {}
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        operations = _Operations(Path(log), Path(scratch))
        for name in names:
            operation = operations.prepare(name)
            gc.freeze()  # Else collections would walk the rows held for other operations.
            call_s = _warm_up(operation)
            args.loops = min(_MAX_LOOPS, int(_MIN_VALUE_S / call_s) + 1)
            args.values = 1 if call_s > _ONE_VALUE_FROM_S else int(values)
            values_ms[name] = [s * 1e3 for s in runner.bench_func(name, operation).get_values()]
    print(json.dumps(values_ms))


if __name__ == "__main__":
    main(*sys.argv[1:])
