"""The calibration chapter of `bench`: a measured example, and a real history."""

import csv
from pathlib import Path

import msgspec

from dshlab.diagnosis.tracing.turn_csv import read_turns_csv
from dshlab.harness import Setup, bundled_plugin
from dshlab.report.trace import Trace
from dshlab.scratch import scratch_folder
from dshlab.studies.calibration.measuring.history import (
    record_history,
    timed_steps,
    trial_of_advice,
)
from dshlab.studies.calibration.measuring.sweep import record_sweep
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    OWN_SESSIONS,
    Budgets,
    HistorySettings,
    TimedStep,
)
from dshlab.synth import Recipe, generate
from dshlab.tables import FIELD_STEPS, FIELD_TURNS

# Short replies keep the log light, so that a turn within the budget still has room for context.
_SESSION = Recipe(600, 4, compactions=0, tool_calls=1, step_deltas=5, result_tokens=1_000)
_SUBJECT = "a generated session whose plugin reads every message before each step"
# Smaller than the defaults, so that the example takes under a minute.
_BUDGETS = Budgets(warn_ms=1_000, danger_ms=2_000)


def field_steps() -> list[TimedStep]:
    _, *rows = csv.reader(FIELD_STEPS.read_text(encoding="utf-8").splitlines())
    cells = [[cell or None for cell in row] for row in rows]
    return msgspec.convert(cells, list[TimedStep], strict=False)


def record_example(folder: Path, quick: bool, own: Trace) -> None:
    """The history is the user's own if there is one, else that of the field logs."""
    if own.turns:
        turns, steps = own.turns, timed_steps(own)
        settings = HistorySettings(DEFAULT_BUDGETS, OWN_SESSIONS, "from your logs")
    else:
        turns, steps = read_turns_csv(FIELD_TURNS), field_steps()
        settings = HistorySettings(DEFAULT_BUDGETS, "the field sessions", "from field logs")
    settings = msgspec.structs.replace(settings, trial=trial_of_advice(turns, steps))
    record_history(turns, folder, settings, steps)
    if quick:
        return
    with scratch_folder() as scratch:
        log = generate(_SESSION, scratch / "session.v4.jsonl.zstd").path
        setup = Setup(plugins=(bundled_plugin("read-event-habit", every_step=True),))
        record_sweep(log, folder, setup, _BUDGETS, subject=_SUBJECT)
