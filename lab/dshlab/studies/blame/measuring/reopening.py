"""Whether DSH still opens the log that a process has left."""

from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.diagnosis.examination import Diagnosis
from dshlab.engine.process import Run, play
from dshlab.engine.script import KeepLog, Script
from dshlab.harness import Setup, build_of
from dshlab.log.errors import LogError
from dshlab.recorder.trace import Wait


def play_and_reopen(setup: Setup, log: Path, script: Script, scratch: Path) -> Run:
    """`scan` is quick, and says when to ask the harness. That has the last word."""
    left = scratch / "left.zstd"
    left.unlink(missing_ok=True)
    if not setup.runs_foreign_code:
        return play(setup, log, script)
    run = play(setup, log, replace(script, steps=(*script.steps, KeepLog(left))))
    if not (left.exists() and run.trace.ran_to_the_end):
        return run
    wait = Wait(kind="reopen", ms=0)
    if _may_be_refused(left, setup):
        again = play(setup, left, replace(script, steps=("open",)))
        opened = again.trace.wait("open")
        if opened is None or not opened.returned:  # That says nothing of the log.
            return run
        wait, run = (
            amend(wait, outcome=opened.outcome),
            replace(run, cause=run.cause or again.cause),
        )
    return replace(run, trace=amend(run.trace, waits=[*run.trace.waits, wait]))


def _may_be_refused(log: Path, setup: Setup) -> bool:
    release = build_of(setup).release.version
    try:
        return any(release in found.refused_by for found in Diagnosis(log).findings)
    except LogError:
        return True
