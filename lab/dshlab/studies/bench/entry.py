"""Running every study in turn, so that a stage that fails costs only its own chapter."""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace as amend

from dshlab.engine.failure import Failure, attempt
from dshlab.log.discovery import Paths
from dshlab.log.errors import LabError, LabWarning
from dshlab.records.folder import results_folder
from dshlab.records.store import SUFFIX
from dshlab.report.trace import Trace, trace
from dshlab.studies.bench.records import BENCH, SET_ASIDE, BenchPlan, StageEnd
from dshlab.studies.calibration.measuring.examples import record_example
from dshlab.studies.poison.measuring import record_poison
from dshlab.studies.replay.entry import record_replay_study
from dshlab.studies.reporting import Report, build_report
from dshlab.studies.results import read_results
from dshlab.studies.stall.measuring import record_stall
from dshlab.text import rough_duration


class _Stage(NamedTuple):
    study: str
    title: str
    usual_s: float  # On two quiet cores. It serves only to show the time left.
    run: Callable[[], object]


def bench(logs: Paths = None, *, quick: bool = False, out: Path | str | None = None) -> Report:
    """Run every study and write one report. `logs` adds your own sessions to the shipped tables.

    If a study fails, the rest still run, and a warning and the report say so.
    """
    own = trace(logs) if logs else Trace([])  # A bad path should fail now, not minutes in.
    with results_folder(out, "bench") as folder:
        stages = _stages(folder, quick, logs, own)
        print(f"Records go to {folder} as they come.", file=sys.stderr)
        with BENCH.create(folder, BenchPlan(quick, {s.study: s.title for s in stages})) as save:
            _run_all(stages, save)
            try:
                return build_report(folder)
            except Exception:  # A stage that failed may have left records that make no sense.
                for stage in stages:
                    if _set_aside_if_broken(folder, stage):
                        save(StageEnd(stage.study, "unreported"))
                return build_report(folder)


def failed_studies(directory: Path) -> list[str]:
    """A harness that cannot be installed leaves a stage out, and does not fail it."""
    ends = BENCH.require(directory).rows
    return [end.study for end in ends if end.outcome != "done" and end.failure != "not-installed"]


def _stages(folder: Path, quick: bool, logs: Paths, own: Trace) -> list[_Stage]:
    stages = [
        _Stage(
            "replay",
            "The replay study",
            8 if quick else 30,
            lambda: record_replay_study(folder, quick, logs, own),
        ),
        _Stage(
            "stall",
            "The stall study",
            21 if quick else 360,
            lambda: record_stall(folder, "cheapest" if quick else "full"),
        ),
        _Stage(
            "calibration",
            "The calibration",
            1 if quick else 30,
            lambda: record_example(folder, quick, own),
        ),
    ]
    if not quick:
        stages.append(_Stage("poison", "The poisoning study", 35, lambda: record_poison(folder)))
    return stages


def _run_all(stages: list[_Stage], save: Callable[[StageEnd], None]) -> None:
    spent_s = usual_spent_s = 0.0
    for index, stage in enumerate(stages):
        pace = spent_s / usual_spent_s if usual_spent_s else 1
        left = rough_duration(pace * sum(later.usual_s for later in stages[index:]))
        number = f"[{index + 1}/{len(stages)}]"
        print(f"{number} {stage.title}. About {left} left in all.", file=sys.stderr)
        started_s = time.monotonic()
        end = _run(stage)
        elapsed_s = time.monotonic() - started_s
        save(amend(end, elapsed_s=round(elapsed_s, 1)))
        if end.outcome == "done":
            spent_s, usual_spent_s = spent_s + elapsed_s, usual_spent_s + stage.usual_s


def _run(stage: _Stage) -> StageEnd:
    try:
        result = attempt(stage.run, attempts=1)
    except Exception as error:  # Minutes of other results must not be lost to one fault.
        _warn(f"{stage.title} failed", error)
        return StageEnd(stage.study, "failed")
    if isinstance(result, Failure):
        _warn(f"{stage.title} is left out", result.error)
        return StageEnd(stage.study, "failed", failure=result.kind)
    return StageEnd(stage.study, "done")


def _set_aside_if_broken(folder: Path, stage: _Stage) -> bool:
    files = list(folder.glob(f"{stage.study}*{SUFFIX}"))
    try:
        for figure in read_results(folder, stage.study).figures.values() if files else ():
            figure._repr_svg_()
    except Exception as error:
        _warn(f"{stage.title} could not be shown", error)
        for file in files:
            file.replace(file.with_name(file.name + SET_ASIDE))
        return True
    return False


def _warn(what: str, error: Exception) -> None:
    cause = str(error) if isinstance(error, LabError) else repr(error)
    warnings.warn(f"{what}: {cause}", LabWarning, stacklevel=5)
