"""A worked example of each path, written as records into the results folder of `bench`."""

import tempfile
from pathlib import Path

from dshlab.harness import Setup, bundled_plugin
from dshlab.scanning.turn_csv import read_turns_csv
from dshlab.studies.calibration.measuring.history import record_history
from dshlab.studies.calibration.measuring.planted_history import PlantedHistory
from dshlab.studies.calibration.measuring.sweep import record_sweep
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    HISTORY_STUDY,
    Budgets,
    HistorySettings,
)
from dshlab.synth import Recipe, generate
from dshlab.tables import FIELD_TURNS, PUBLISHED_TURNS

_PLANTED = PlantedHistory(
    sessions=30, turns=120, crossing_seq=20_000, surface_noise=0.5, surface_exponent=1
)
_SESSION = Recipe(seq=15_000, compactions=0)
# Smaller than the defaults, so that the sweep takes a third of the time.
_SMALL_BUDGETS = Budgets(warn_ms=750, danger_ms=3_000)


def record_history_examples(directory: Path) -> None:
    """Three histories, never pooled: one that supports thresholds and two that cannot."""
    examples = {
        "field": (
            read_turns_csv(FIELD_TURNS),
            HistorySettings(DEFAULT_BUDGETS, "the field sessions", "from field logs"),
        ),
        "published": (
            read_turns_csv(PUBLISHED_TURNS),
            HistorySettings(DEFAULT_BUDGETS, "the stall report's session", "published by others"),
        ),
        "simulated": (
            _PLANTED.draw_turns(seed=0, warm_between=4),
            HistorySettings(DEFAULT_BUDGETS, "the simulated sessions", "simulated"),
        ),
    }
    for name, (turns, settings) in examples.items():
        record_history(turns, directory, settings, f"{HISTORY_STUDY}-{name}")


def record_sweep_example(directory: Path, time_limit_s: float = 95) -> None:
    """Sweep a generated session under the readEvent habit. Raises `HarnessUnavailable`."""
    setup = Setup(plugins=(bundled_plugin("read-event-habit"),))
    with tempfile.TemporaryDirectory(prefix="dshlab-example-") as scratch:
        log = Path(scratch, "session.jsonl.zstd")
        generate(_SESSION, log)
        subject = "a generated session with the readEvent plugin"
        record_sweep(log, directory, setup, _SMALL_BUDGETS, time_limit_s, subject)
