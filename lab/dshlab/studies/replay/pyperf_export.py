"""Timings as a pyperf suite, for `pyperf stats`, `hist` and `compare_to`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyperf

from dshlab.records.machine import Machine


def write_suite(
    path: Path, machine: Machine, runs_ms: Iterable[tuple[str, Sequence[float]]]
) -> None:
    """Each item is a benchmark's name and the values of one process."""
    # pyperf's own metadata would add the host name and paths.
    shared = {"unit": "second", "cpu_model_name": machine.cpu, "cpu_count": machine.cores}
    shared |= {"platform": machine.os, "python_version": machine.python}
    runs = defaultdict(list)
    for name, values_ms in runs_ms:
        seconds = [value / 1e3 for value in values_ms]
        metadata = {"name": name, **shared}
        runs[name].append(pyperf.Run(seconds, metadata=metadata, collect_metadata=False))
    if runs:
        suite = pyperf.BenchmarkSuite([pyperf.Benchmark(each) for each in runs.values()])
        suite.dump(str(path), replace=True)
