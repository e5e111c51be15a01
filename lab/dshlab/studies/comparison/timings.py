"""The timings and memory of a results folder by name, whichever studies it holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from dshlab.log.errors import LabError
from dshlab.recorder.trace import ProcessTrace
from dshlab.records.store import SUFFIX, RecordFile, Records
from dshlab.stats.length import Length, length_of_repeats
from dshlab.studies.blame import records as blame
from dshlab.studies.calibration import records as calibration
from dshlab.studies.experiment import records as experiment
from dshlab.studies.growth import records as growth
from dshlab.studies.replay.records import REPLAY, ReplayTiming
from dshlab.studies.speed.records import SPEED, SpeedReading
from dshlab.studies.stall import records as stall

LEFT_OUT = "plugins that did not load"
_Compared = Callable[[Records[Any, Any]], Iterator[tuple[str, ProcessTrace]]]
_STUDIES: list[tuple[RecordFile[Any, Any], _Compared]] = [
    (blame.BLAME, blame.compared),
    (experiment.EXPERIMENT, experiment.compared),
    (growth.GROWTH, growth.compared),
    (stall.STALL, stall.compared),
    (calibration.SWEEP, calibration.compared),
]
# The fields of a study's settings that say what ran.
_CONDITION_OF_SETTING = {
    "release": "release",
    "releases": "release",
    "session_id": "session",
    "session_ids": "session",
    "plugins": "plugins",
}


class Reading(NamedTuple):
    """One quantity of one process."""

    length: Length | None  # None if it failed, however quickly.
    shares: Mapping[str, float] | None = None  # By plugin, if the instruments were on.
    background_ms: float = 0  # The part of it that came after the wait.
    is_memory: bool = False  # Then its figures are in MiB.


@dataclass
class Timings:
    readings: dict[str, list[Reading]] = field(default_factory=lambda: defaultdict(list))
    # What the timings depend on: the machine, the release, the session, the plugins.
    conditions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def load(self, study: RecordFile[Any, Any], folder: Path) -> Records[Any, Any] | None:
        if records := study.load(folder):
            self.conditions["machine"].add(records.machine.describe())
            self.conditions["dshlab"].add(records.machine.dshlab)
            for setting, condition in _CONDITION_OF_SETTING.items():
                value = getattr(records.settings, setting, None) or ()
                self.conditions[condition].update([value] if isinstance(value, str) else value)
        return records

    def add(self, study: str, process: str, trace: ProcessTrace) -> None:
        self.conditions["plugins"].update(p.name for p in trace.plugins if p.is_foreign)
        self.conditions[LEFT_OUT].update(trace.plugins_left_out)
        for quantity, reading in (*_waits(trace), *_memory(trace)):
            self.readings[f"{study}: {quantity}" + f", {process}" * bool(process)].append(reading)


def read_timings(directory: Path) -> Timings:
    """Read one run or, from a folder that holds only folders of runs, all of them as repeats."""
    pattern = f"*{SUFFIX}"
    files = list(directory.glob(pattern)) or list(directory.glob(f"*/{pattern}"))
    if not files:
        raise LabError(f"{directory} holds no records ({pattern}).")
    timings = Timings()
    for folder in sorted({file.parent for file in files}):
        for study, compared in _STUDIES:
            if records := timings.load(study, folder):
                for process, trace in compared(records):
                    timings.add(study.study, process, trace)
        for study in (REPLAY, SPEED):
            if records := timings.load(study, folder):
                for name, ms in _python_calls(records):
                    timings.readings[f"{study.study}: {name}"].append(Reading(Length(ms)))
    return timings


def _waits(trace: ProcessTrace) -> Iterator[tuple[str, Reading]]:
    """Waits of one kind in a row are repeats. If that kind comes again later, it is numbered."""
    is_instrumented = any(wait.shares for wait in trace.waits)
    seen: Counter[str] = Counter()
    for kind, repeats in groupby(trace.waits, key=lambda wait: wait.kind):
        waits = list(repeats)
        seen[kind] += 1
        name = kind if seen[kind] == 1 else f"{kind} {seen[kind]}"
        shares: dict[str, float] = defaultdict(float)
        for share in (share for wait in waits for share in wait.shares):
            shares[share.plugin] += share.charged_ms / len(waits)
        later_ms = median(wait.background_ms for wait in waits)
        yield name, Reading(length_of_repeats(waits), shares if is_instrumented else None, later_ms)


def _memory(trace: ProcessTrace) -> Iterator[tuple[str, Reading]]:
    grown: dict[str, float] = defaultdict(float)
    for share in (share for wait in trace.waits for share in wait.shares):
        grown[share.plugin] += share.grown_mib
    for quantity, mib in (("peak memory", trace.peak_mib), ("retained memory", trace.retained_mib)):
        if mib and not trace.stopped:  # A process that was cut short may have needed more.
            yield quantity, Reading(Length(mib), grown or None, is_memory=True)


def _python_calls(records: Records[Any, Any]) -> Iterator[tuple[str, float]]:
    for row in records.of(ReplayTiming):
        yield f"{row.operation} {row.name}", median(row.values_ms)
    for reading in records.of(SpeedReading):
        if reading.quantity.endswith("_ms"):
            yield reading.quantity.removesuffix("_ms"), reading.value
