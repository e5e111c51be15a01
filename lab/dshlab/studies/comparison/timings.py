"""The timings of a results folder by name, whichever studies it holds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from dshlab.log.errors import LabError
from dshlab.records.store import SUFFIX, Records
from dshlab.stats.length import Length
from dshlab.studies.blame.records import BLAME
from dshlab.studies.calibration.records import SWEEP, SweepRun
from dshlab.studies.experiment.records import EXPERIMENT, LAB_FAULTS, MEASURES, ProcessRow
from dshlab.studies.growth.analysis.costs import WAITS, added
from dshlab.studies.growth.records import GROWTH
from dshlab.studies.replay.records import REPLAY, ReplayTiming
from dshlab.studies.speed.records import SPEED, SpeedReading
from dshlab.studies.stall import records as stall

LEFT_OUT = "plugins that did not load"
Run = Length | None  # None if it failed, however quickly.
_LEAST_ADDED_MS = 25  # Load alone adds this much, so the ratio of smaller costs means nothing.


@dataclass
class Timings:
    waits: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))
    # What the timings depend on: the machine, the release, the session, the plugins.
    conditions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


def read_timings(directory: Path) -> Timings:
    """Read one run or, from a folder that holds only folders of runs, all of them as repeats."""
    pattern = f"*{SUFFIX}"
    files = list(directory.glob(pattern)) or list(directory.glob(f"*/{pattern}"))
    if not files:
        raise LabError(f"{directory} holds no records ({pattern}).")
    timings = Timings()
    for folder in sorted({file.parent for file in files}):
        for study, waits_of in _READERS:
            if records := study.load(folder):
                timings.conditions["machine"].add(records.machine.describe())
                timings.conditions["dshlab"].add(records.machine.dshlab)
                for name, wait in waits_of(records, timings.conditions):
                    timings.waits[f"{study.study}: {name}"].append(wait)
    return timings


_Named = Iterator[tuple[str, Run]]
_Conditions = dict[str, set[str]]


def _replay(records: Records[Any, Any], _: _Conditions) -> _Named:
    for row in records.of(ReplayTiming):
        yield f"{row.operation} {row.name}", Length(median(row.values_ms))


def _speed(records: Records[Any, Any], _: _Conditions) -> _Named:
    for row in records.of(SpeedReading):
        if row.quantity.endswith("_ms"):
            yield row.quantity.removesuffix("_ms"), Length(row.value)


def _stall(records: Records[Any, Any], _: _Conditions) -> _Named:
    by_process = defaultdict(list)
    for row in records.of(stall.Timing):
        by_process[row.arm, row.step, row.block].append(
            Length.of_turn(row.prestep_ms, row.lower_bound_ms)
        )
    for (arm, step, _block), waits in by_process.items():
        yield (
            _stall_name(step, arm),
            Length(median(w.ms for w in waits), any(w.censored for w in waits)),
        )
    for each in records.of(stall.TimedCompaction):
        yield _stall_name(each.step, each.arm), Length(each.wait_ms, each.timed_out)
    steps_of = {arm.name: arm.steps for arm in records.settings.arms}
    for failure in records.of(stall.FailedArm):
        if failure.cause == "harness-failed":
            yield _stall_name(steps_of[failure.arm][-1], failure.arm), None


def _stall_name(step: str, arm: str) -> str:
    return f"{step} {arm.replace('-sham/', '-control/')}"


def _experiment(records: Records[Any, Any], conditions: _Conditions) -> _Named:
    plan = records.settings
    conditions["session"].update(log.session_id for log in plan.logs)
    conditions["plugins"].update(name for arm in plan.arms for name in arm.plugins)
    for row in records.of(ProcessRow):
        if row.outcome in LAB_FAULTS:
            continue
        conditions["release"].update(filter(None, [row.release]))
        arm = plan.arms[0].name if row.arm == plan.control else row.arm
        if row.plugins_left_out:
            conditions[LEFT_OUT].add(f"{row.plugins_left_out} in {arm}")
        for measure in MEASURES:
            if measure.endswith("_ms"):
                wait = row.reading(measure)
                if wait or row.failed:
                    yield f"{measure.removesuffix('_ms')}, {arm}, {row.log}", wait
                if wait is None:  # The later stages were never reached.
                    break


def _blame(records: Records[Any, Any], conditions: _Conditions) -> _Named:
    conditions["release"].add(records.settings.release)
    conditions["session"].add(records.settings.session_id)
    rows = [row for row in records.rows if row.is_as_given and row.outcome != "missing"]
    timed_out = Length(records.settings.timeout_s * 1e3, censored=True)
    for row in rows:
        conditions["plugins"].update(p.name for p in row.plugins if p.is_foreign)
        conditions[LEFT_OUT].update(row.plugins_left_out)
        is_turn = row.state in ("cold", "warm")
        name = f"{row.state} preStep" if is_turn else row.state
        if row.outcome not in ("completed", "timeout"):
            yield name, None
        elif row.outcome == "timeout" and row.lower_bound_ms is None:
            yield name, timed_out
        elif is_turn:
            yield name, Length.of_turn(row.prestep_ms, row.lower_bound_ms)
        elif row.trace:
            yield name, Length(row.trace.length_ms, censored=row.outcome == "timeout")
    if rows and rows[-1].state in ("boot", "open"):  # It never reached a turn.
        yield "cold preStep", None


def _sweep(records: Records[Any, Any], conditions: _Conditions) -> _Named:
    conditions["release"].add(records.settings.release)
    conditions["session"].add(records.settings.session_id)
    conditions["plugins"].update(records.settings.plugins)
    for row in records.of(SweepRun):
        if row.is_prefix:
            yield f"cold preStep at {row.seq:,} seq", Length(row.net_ms, censored=not row.returned)


def _growth(records: Records[Any, Any], conditions: _Conditions) -> _Named:
    conditions["release"].add(records.settings.release)
    conditions["plugins"].add(records.settings.plugin)
    runs = [run for run in records.rows if run.with_plugin and run.outcome != "missing"]
    for size, wait in product(sorted({run.size for run in runs}), WAITS):
        name = f"added to {wait} at {size.seq:,} seq, {size.surface_nodes:,} nodes"
        for ms in added(records.rows, size, wait).ms:
            yield name, Length(max(ms, _LEAST_ADDED_MS))
        yield from ((name, None) for r in runs if r.size == size and r.outcome != "completed")


_READERS: list[tuple[Any, Any]] = [
    (BLAME, _blame),
    (EXPERIMENT, _experiment),
    (GROWTH, _growth),
    (REPLAY, _replay),
    (stall.STALL, _stall),
    (SWEEP, _sweep),
    (SPEED, _speed),
]
