"""The whole lab, end to end."""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

from dshlab.harness import HarnessUnavailable, release_for_format
from dshlab.log.discovery import Paths
from dshlab.log.errors import LabWarning
from dshlab.records.folder import results_folder
from dshlab.report.trace import Trace, trace
from dshlab.studies.calibration.measuring.examples import (
    record_history_examples,
    record_sweep_example,
)
from dshlab.studies.calibration.measuring.history import record_history
from dshlab.studies.calibration.records import DEFAULT_BUDGETS, HistorySettings
from dshlab.studies.poison.measuring import record_poison
from dshlab.studies.replay.entry import SEED, record_replay_study
from dshlab.studies.reporting import Report, build_report
from dshlab.studies.speed.measuring import time_side_by_side
from dshlab.studies.speed.records import SPEED, SpeedSettings
from dshlab.studies.stall.measuring import record_stall
from dshlab.synth.corpora import content_sha256, ladder


def bench(logs: Paths = None, *, quick: bool = False, out: Path | str | None = None) -> Report:
    """Run every study and write one report. `logs` adds your own sessions to the shipped tables."""
    own = trace(logs) if logs else Trace([])  # A bad path should fail now, not minutes in.
    with results_folder(out, "bench") as folder:
        stages: dict[str, Callable[[], object]] = {
            "the replay, in Python": lambda: record_replay_study(folder, quick, logs, own),
            "the stall, in the harness": lambda: record_stall(
                folder, "cheapest" if quick else "full"
            ),
            "thresholds, from history": lambda: _record_histories(folder, own),
        }
        if not quick:
            stages["thresholds, by experiment"] = lambda: record_sweep_example(folder)
            stages["poisoning, in the harness"] = lambda: record_poison(folder)
            stages["the lab's own speed"] = lambda: record_speed(folder)
        print(f"Records go to {folder} as they come.", file=sys.stderr)
        for number, (title, run) in enumerate(stages.items(), 1):
            print(f"[{number}/{len(stages)}] {title}", file=sys.stderr)
            try:
                run()
            except HarnessUnavailable as error:
                warnings.warn(f"left out {title}: {error}", LabWarning, stacklevel=2)
        return build_report(folder)


def _record_histories(folder: Path, own: Trace) -> None:
    record_history_examples(folder)
    if own.turns:
        settings = HistorySettings(DEFAULT_BUDGETS, "your sessions", "from your logs")
        record_history(own.turns, folder, settings)


def record_speed(folder: Path) -> None:
    corpus = ladder()[-1]
    with tempfile.TemporaryDirectory() as scratch:
        log = corpus.build(Path(scratch))
        settings = SpeedSettings(
            blocks=7,
            seed=SEED,
            release=release_for_format(corpus.recipe.format).version,
            events=corpus.recipe.seq,
            file_bytes=log.stat().st_size,
            sha256=content_sha256(log),
        )
        with SPEED.create(folder, settings) as save:
            for row in time_side_by_side(log, settings):
                save(row)
