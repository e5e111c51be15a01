"""From a history of turns to the idle spells in which a guard could have acted."""

from dataclasses import dataclass

import numpy as np

from dshlab.stats.censored_fit import Flags, Floats, Ints
from dshlab.studies.calibration.analysis.guard import IdleSpells
from dshlab.studies.calibration.analysis.history import History

# For a table without clock times: long enough that the cooldown ends between any two turns.
ASSUMED_TURN_SPACING_MS = 300_000.0


@dataclass(frozen=True, slots=True)
class GuardTimeline:
    spells: IdleSpells
    at_load: Flags
    turn: Ints  # The turn that each spell precedes (at load) or follows.
    spells_before: Ints  # For each turn, how many spells come before it.


def build_timeline(history: History) -> GuardTimeline:
    """Give each turn a spell before it if it followed a load, and one after it if it returned."""
    seq, count = history.durations.size, len(history)
    loaded = history.cold | history.fork
    new_process = loaded | history.opens_session
    process = np.cumsum(new_process) - 1
    start_ms, end_ms = _clock(history)
    # A turn ends at the size at which the next begins. When a process died is not in the log, so
    # its last spell is a single look.
    end_seq = np.where(np.roll(history.opens_session, -1), seq, np.roll(seq, -1))
    idle_until_ms = np.where(np.roll(new_process, -1), end_ms, np.roll(start_ms, -1))
    loaded_seq = np.where(loaded | history.warm, seq, 0)[new_process][process]

    exists = np.column_stack([loaded, history.durations.finished])
    turn = np.repeat(np.arange(count), 2)[exists.ravel()]

    def interleave(before: Floats, after: Floats) -> Floats:
        return np.asarray(np.column_stack([before, after])[exists])

    spells = IdleSpells(
        process=process[turn],
        seq=interleave(seq, end_seq),
        loaded_seq=loaded_seq[turn],
        begins_ms=interleave(start_ms, end_ms),
        ends_ms=interleave(start_ms, np.maximum(idle_until_ms, end_ms)),
        heard=np.ones(len(turn), bool),
    )
    at_load = np.broadcast_to([True, False], exists.shape)[exists]
    return GuardTimeline(spells, at_load, turn, np.cumsum(exists.ravel())[::2])


def _clock(history: History) -> tuple[Floats, Floats]:
    """When each turn began and ended. A session that lacks any start time gets an even pace."""
    untimed = np.isin(history.session, history.session[np.isnan(history.start_ms)])
    start_ms = np.where(
        untimed, np.arange(len(history)) * ASSUMED_TURN_SPACING_MS, history.start_ms
    )
    return start_ms, np.where(untimed | np.isnan(history.end_ms), start_ms, history.end_ms)
