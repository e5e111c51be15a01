"""One instrumented process: boot, open the session, then run a cold turn and a warm one."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.harness import (
    Harness,
    HarnessError,
    HarnessExited,
    HarnessTimeout,
    HarnessUnavailable,
    LaunchFailed,
    LogRefused,
    OperationFailed,
    Setup,
    bundled_plugin,
)
from dshlab.harness.quoting import code_files, fixed_words
from dshlab.log.errors import LabWarning
from dshlab.studies.blame.analysis.attribution import PRE_STEP
from dshlab.studies.blame.measuring.causes import lab_error_code, mismatch_code
from dshlab.studies.blame.measuring.journal import JOURNAL_NAME, Recording
from dshlab.studies.blame.measuring.waits import Outside, observations
from dshlab.studies.blame.records import REQUESTS, STATES, Observation, Reach, State

SAMPLE_INTERVAL_MS = 4.0
_SHORTEST_PATIENCE_S = 5  # For booting and opening, which take seconds on a busy machine.
_OPEN_ALLOWANCE_S_PER_MB = 2  # Of compressed log: several times what loading takes.
# The instruments end a wait themselves. Past this much more, it is the lab that has failed.
_BACKSTOP_S = 120


@dataclass(frozen=True)
class Seen:
    """All that one process showed."""

    waits: list[Observation]
    error: HarnessError | None  # What ended it. Its words stay out of records, like `cause`.
    cause: str | None
    build: str
    not_measured: tuple[str, ...]
    network_isolated: bool
    missing_preset: str | None = None  # The web app mounted its default in place of this one.
    data_left_out: tuple[str, ...] = ()


def observe(
    log: Path,
    setup: Setup,
    timeout_s: float,
    *,
    without: Sequence[str] = (),
    until: State = "warm",
    linger: bool = True,
    boot_timeout_s: float | None = None,
    open_timeout_s: float | None = None,
    provider: str | None = None,
    skips_ahead: bool = True,
) -> Seen:
    """Run a prepared copy. A hang or a failure is an observation; a fault of the lab is raised.

    `without` has the keys of plugins to disable. `linger` waits for their background work, and
    `skips_ahead` then fires their timers early. `provider` is the one that the mock replaces.
    """
    patience_s = max(timeout_s, _SHORTEST_PATIENCE_S)
    open_s = open_timeout_s or patience_s + _OPEN_ALLOWANCE_S_PER_MB * log.stat().st_size / 1e6
    limits_s = dict.fromkeys(STATES, timeout_s)
    limits_s["boot"], limits_s["open"] = boot_timeout_s or patience_s, open_s
    instruments = bundled_plugin(
        "blame",
        journalName=JOURNAL_NAME,
        intervalUs=int(SAMPLE_INTERVAL_MS * 1000),
        timeoutsMs={state: seconds * 1000 for state, seconds in limits_s.items()},
        without=list(without),
        hasPlugins=bool(setup.plugins or setup.profile or setup.patch),
        provider=provider,
    )
    outside, error, cause = Outside({}), None, None
    # The packaged executables cannot load their own modules once a module hook is set.
    with Harness(replace(setup, preload=(*setup.preload, instruments), stock_node=True)) as dsh:
        try:
            backstops_s = {state: limit_s + _BACKSTOP_S for state, limit_s in limits_s.items()}
            finish = {"linger": linger, "skipsAhead": skips_ahead}
            _drive(dsh, log, backstops_s, until, finish, outside)
        except (HarnessExited, HarnessTimeout, LogRefused) as raised:
            error, cause = raised, str(raised).rpartition("refuses this log: ")[2]
            outside.ending = "error" if isinstance(raised, LogRefused) else "crashed"
            outside.error_code = getattr(raised, "cause", None)
        except OperationFailed as raised:
            reason = fixed_words(str(raised), code_files(setup, dsh.build))
            raise HarnessUnavailable(f"`blame` cannot watch this harness: {reason}.") from None
        journal = Recording(dsh.home / JOURNAL_NAME)
        turns = outside.turns.values()
        cause = next((turn.error_message for turn in turns if turn.error_message), cause)
        if journal.gave_up:
            outside.ending, outside.error_code, error, cause = "timeout", None, None, None
        elif isinstance(error, HarnessTimeout) or any(turn.timed_out for turn in turns):
            raise LaunchFailed("The harness stopped answering, and the lab could not see why.")
        elif journal.notes["broken"]:
            raise HarnessUnavailable("`blame` cannot profile this harness: it has no inspector.")
        elif not _saw_the_turns(journal, outside):
            raise HarnessUnavailable("`blame` cannot time the listeners of this harness.")
        elif cause and setup.runs_foreign_code:
            was_refused = any(refusal.target for refusal in dsh.refusals)
            code = lab_error_code(cause, dsh.home.parent, was_server_refused=was_refused)
            if journal.at_ms("boot end") is None:
                code = code or mismatch_code(cause)
            outside.error_code = code or outside.error_code
        if dsh.plugins_left_out and not cause:
            cause = next(
                (note["message"] for note in journal.notes["load-error"]), dsh.why_left_out
            )
        if cause:
            code_that_ran = list(code_files(setup, dsh.build))
            rows = getattr(error, "rows", ())
            cause = fixed_words(cause, code_that_ran, rows)
            if error:
                error.args = (fixed_words(str(error), code_that_ran, rows),)
        stranded = tuple(note["id"] for note in journal.notes["stranded"])
        waits = [
            amend(wait, plugins_left_out=dsh.plugins_left_out, stranded=stranded)
            for wait in observations(journal, outside)
        ]
        waits = _with_requests_of_children(waits, dsh, outside)
        is_mounted = outside.loaded is None or outside.loaded.preset == dsh.wanted_preset
        seen = Seen(
            waits,
            error,
            cause,
            dsh.build.label,
            tuple(dsh.not_measured),
            dsh.network_isolated,
            None if is_mounted else dsh.wanted_preset,
            dsh.copied.data_left_out,
        )
    if outside.ending != "crashed" or not journal.notes["skipped-ahead"]:
        return seen
    # A plugin's watchdog may have fired before the work that would have cleared it.
    return observe(
        log,
        setup,
        timeout_s,
        without=without,
        until=until,
        boot_timeout_s=boot_timeout_s,
        open_timeout_s=open_timeout_s,
        provider=provider,
        skips_ahead=False,
    )


def _saw_the_turns(journal: Recording, outside: Outside) -> bool:
    """On a build that has changed inside, the instruments could be silent, and all look clear."""
    stepped = [state for state, turn in outside.turns.items() if turn.prestep_ms is not None]
    has_listeners = any(site["label"] == PRE_STEP for site in journal.notes["site"])
    return all(has_listeners and journal.at_ms(f"{state} step/start") for state in stepped)


def _with_requests_of_children(
    waits: list[Observation], dsh: Harness, outside: Outside
) -> list[Observation]:
    """The instruments see only the main thread. The wall sees workers and child processes too."""
    seen = {reach.plugin for wait in waits for reach in wait.reaches if reach.what in REQUESTS}
    keys = {p.row: p.key for p in waits[0].plugins if p.is_foreign and p.key not in seen}
    more: dict[State, list[Reach]] = {wait.state: [] for wait in waits}
    for refusal in dsh.refusals:
        if refusal.target and refusal.row in keys:
            begun = [state for state in more if outside.begun_s.get(state, 0) <= refusal.at_s]
            more[begun[-1]].append(Reach(keys[refusal.row], refusal.target))
    return [amend(wait, reaches=(*wait.reaches, *more[wait.state])) for wait in waits]


def _drive(
    dsh: Harness,
    log: Path,
    limits_s: dict[State, float],
    until: State,
    finish: dict[str, bool],
    outside: Outside,
) -> None:
    dsh.place(log)
    dsh.start_timeout_s = limits_s["boot"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LabWarning)  # The answer lists the plugins left out.
        dsh.start()
    for state in STATES[1 : STATES.index(until) + 1]:
        outside.begun_s[state] = time.perf_counter()
        dsh.call("arm", {"wait": state}, limits_s["boot"])
        if state == "open":
            try:
                outside.loaded = dsh.resume(timeout_s=limits_s[state])
            except LogRefused:
                dsh.call("finish", {"linger": False}, limits_s["boot"])
                raise
            continue
        turn = outside.turns[state] = dsh.turn(timeout_s=limits_s[state])
        if dsh.pid is None:
            outside.ending, outside.error_code = turn.outcome, turn.exit_cause
            return
    dsh.call("finish", finish, limits_s["boot"])
