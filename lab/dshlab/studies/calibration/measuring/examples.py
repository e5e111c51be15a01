"""The calibration chapter of `bench`: a measured example, and a real history."""

from pathlib import Path

from dshlab.diagnosis.tracing.turn_csv import read_turns_csv
from dshlab.harness import Setup, bundled_plugin
from dshlab.report.trace import Trace
from dshlab.scratch import scratch_folder
from dshlab.studies.calibration.measuring.history import record_history
from dshlab.studies.calibration.measuring.sweep import record_sweep
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    OWN_SESSIONS,
    Budgets,
    HistorySettings,
)
from dshlab.synth import Recipe, generate
from dshlab.tables import FIELD_TURNS

# Short replies keep the log light, so that a turn within the budget still has room for context.
_SESSION = Recipe(600, 4, compactions=0, tool_calls=1, step_deltas=5, result_tokens=1_000)
_SUBJECT = "a generated session whose plugin reads every message before each step"
# Smaller than the defaults, so that the example takes under a minute.
_BUDGETS = Budgets(warn_ms=1_000, danger_ms=2_000)


def record_example(folder: Path, quick: bool, own: Trace) -> None:
    """The history is the user's own if there is one, else that of the field logs."""
    if own.turns:
        turns, settings = (
            own.turns,
            HistorySettings(DEFAULT_BUDGETS, OWN_SESSIONS, "from your logs"),
        )
    else:
        turns = read_turns_csv(FIELD_TURNS)
        settings = HistorySettings(DEFAULT_BUDGETS, "the field sessions", "from field logs")
    record_history(turns, folder, settings)
    if quick:
        return
    with scratch_folder() as scratch:
        log = generate(_SESSION, scratch / "session.v4.jsonl.zstd").path
        setup = Setup(plugins=(bundled_plugin("read-event-habit", every_step=True),))
        record_sweep(log, folder, setup, _BUDGETS, subject=_SUBJECT)
