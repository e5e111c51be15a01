"""The recorder in a scripted process: loading it, and adding what it saw to the trace."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.engine.script import Instruments
from dshlab.engine.steps import Stage
from dshlab.harness import HarnessUnavailable, LaunchFailed, Plugin, Setup
from dshlab.recorder.attribution import PRE_STEP
from dshlab.recorder.journal import Recording
from dshlab.recorder.trace import REQUESTS, ProcessTrace, Reach, Wait
from dshlab.recorder.waits import instrumented

SAMPLE_INTERVAL_MS = 4.0
CRASHED_AHEAD = "crashed after a timer was fired early"  # Among the answers of a stage.
_JOURNAL_NAME = ".dshlab-journal.jsonl"


def loaded_by(setup: Setup, instruments: Instruments, boot_s: float) -> Setup:
    config = {
        "journalName": _JOURNAL_NAME,
        "intervalUs": int(SAMPLE_INTERVAL_MS * 1000),
        "bootTimeoutMs": boot_s * 1000,
        "without": instruments.without,
        "hasPlugins": bool(setup.plugins or setup.profile or setup.patch),
        "provider": instruments.provider,
    }
    scripted = Plugin(Path(__file__).parent / "plugins/scripted.mjs", config)
    # The packaged executables cannot load their own modules once a module hook is set.
    return replace(setup, preload=(*setup.preload, scripted), stock_node=True)


def read(stage: Stage, trace: ProcessTrace) -> ProcessTrace:
    journal, (*earlier, last) = Recording(stage.dsh.home / _JOURNAL_NAME), trace.waits
    if journal.gave_up:  # From outside, that looks like a crash.
        last = amend(last, outcome="timeout", error_code=None)
        stage.error = None
        stage.words = stage.words if any(not wait.works for wait in earlier) else None
    elif last.is_stuck:
        raise LaunchFailed("The harness stopped answering, and the lab could not see why.")
    elif "stack samples" in journal.instruments_off:
        raise HarnessUnavailable("The lab cannot profile this harness: it has no inspector.")
    if last.outcome == "crashed" and journal.notes["skipped-ahead"]:
        stage.answers[CRASHED_AHEAD] = True
    if trace.plugins_left_out and not stage.words:
        stage.words = next((note["message"] for note in journal.notes["load-error"]), None)
    trace = amend(
        trace,
        waits=list(instrumented(journal, [*earlier, last])),
        plugins=journal.sources.plugins(),
        stranded=tuple(note["id"] for note in journal.notes["stranded"]),
        instruments_off=tuple(sorted({*journal.instruments_off, *_silent(journal, trace.waits)})),
    )
    return _with_requests_of_children(trace, stage)


def forget(stage: Stage) -> None:
    """So that the next process on the same home begins a journal of its own."""
    (stage.dsh.home / _JOURNAL_NAME).unlink(missing_ok=True)


def _silent(journal: Recording, waits: list[Wait]) -> Iterator[str]:
    """On a build that has changed inside, the instruments could be silent, and all look clear."""
    stepped = [n for n, wait in enumerate(waits) if wait.is_turn and wait.prestep_ms is not None]
    if stepped and not any(site["label"] == PRE_STEP for site in journal.notes["site"]):
        yield "listeners"
    if not all(journal.at_ms(f"{number} step/start") for number in stepped):
        yield "turns"


def _with_requests_of_children(trace: ProcessTrace, stage: Stage) -> ProcessTrace:
    """The instruments see only the main thread. The wall sees workers and child processes too."""
    seen = trace.asked_for(*REQUESTS)
    keys = {p.row: p.key for p in trace.plugins if p.is_foreign and p.key not in seen}
    waits = list(trace.waits)
    for refusal in stage.dsh.refusals:
        if refusal.target and refusal.row in keys:
            at = max(bisect_right(stage.begun_s[: len(waits)], refusal.at_s) - 1, 0)
            reach = Reach(keys[refusal.row], refusal.target)
            waits[at] = amend(waits[at], reaches=(*waits[at].reaches, reach))
    return amend(trace, waits=waits)
