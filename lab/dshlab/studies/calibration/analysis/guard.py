"""The compaction guard of dsh-session-rescue 0.2.0, simulated from its rules.

The guard acts only while the agent is idle, and its state dies with the process. So a history is a
list of idle spells, and each process is replayed alone, seeing nothing but its own past.
"""

from dataclasses import dataclass

import numpy as np

from dshlab.stats.censored_fit import Flags, Floats, Ints


@dataclass(frozen=True, slots=True)
class GuardSizes:
    """The three settings in seq, with the plugin's defaults. An array gives one for each spell."""

    warn_seq: float | Floats = 40_000
    danger_seq: float | Floats = 80_000
    min_growth_seq: float | Floats = 20_000


@dataclass(frozen=True, slots=True)
class GuardLimits:
    """The plugin's other settings, with its defaults."""

    cooldown_ms: int = 60_000
    max_attempts: int = 6
    max_busy_streak: int = 5
    poll_ms: int = 30_000
    compaction_timeout_ms: int = 600_000


DEFAULT_LIMITS = GuardLimits()


@dataclass(frozen=True, slots=True)
class IdleSpells:
    """The times at which a guard could act, in order, with each process's spells together."""

    process: Ints
    seq: Floats
    loaded_seq: Floats  # The size at which this process found the session.
    begins_ms: Floats
    ends_ms: Floats
    heard: Flags  # False where the guard does not learn of the spell.
    busy: Flags  # True where the compaction service would answer `busy`.
    compaction_ms: Floats  # How long a compaction begun here would take.


@dataclass(frozen=True, slots=True)
class Firings:
    """What the guard did in each spell."""

    attempts: Ints  # Compactions begun, whether they finished or timed out.
    compacted: Flags


def replay_guard(
    spells: IdleSpells, sizes: GuardSizes, limits: GuardLimits = DEFAULT_LIMITS
) -> Firings:
    """Run the guard over every process.

    Each pass finds the next action of all processes at once. The attempt cap and the busy streak
    bound the number of passes, however long the sessions are.
    """
    count = len(spells.seq)
    firings = Firings(np.zeros(count, np.int64), np.zeros(count, bool))
    state = _State(spells)
    past_warn, past_danger = spells.seq >= sizes.warn_seq, spells.seq >= sizes.danger_seq
    min_growth = np.broadcast_to(sizes.min_growth_seq, count)
    ahead = np.flatnonzero(spells.heard & (past_warn | past_danger))
    while len(ahead):
        process = spells.process[ahead]
        # The guard looks when a spell begins, and then at each poll.
        wait_ms = np.maximum(state.ready_ms[process] - spells.begins_ms[ahead], 0)
        now_ms = spells.begins_ms[ahead] + np.ceil(wait_ms / limits.poll_ms) * limits.poll_ms
        guard = state.cold[process] & past_danger[ahead]
        grown = spells.seq[ahead] - state.base_seq[process] >= min_growth[ahead]
        due = np.flatnonzero((guard | past_warn[ahead] & grown) & (now_ms <= spells.ends_ms[ahead]))
        first = due[np.diff(process[due], prepend=-1) != 0]
        state.act(ahead[first], now_ms[first], limits, firings)

        resumes_at = np.full(len(state.cold), count)  # A process with nothing due is done.
        resumes_at[process[first]] = ahead[first]
        resumes_at[state.attempts >= limits.max_attempts] = count
        resumes_at[state.busy_streak >= limits.max_busy_streak] = count
        ahead = ahead[ahead >= resumes_at[process]]
    return firings


class _State:
    """What the guard remembers, for each process."""

    def __init__(self, spells: IdleSpells) -> None:
        count = int(spells.process.max(initial=-1)) + 1
        self._spells = spells
        self.cold = np.ones(count, bool)
        self.attempts = np.zeros(count, np.int64)
        self.busy_streak = np.zeros(count, np.int64)
        self.ready_ms = np.full(count, -np.inf)
        self.base_seq = np.zeros(count)  # Where growth counts from: last compacted, else loaded.
        self.base_seq[spells.process] = spells.loaded_seq

    def act(self, spell: Ints, now_ms: Floats, limits: GuardLimits, firings: Firings) -> None:
        """Try to compact in the given spells, of which no two share a process."""
        spells, busy = self._spells, self._spells.busy[spell]
        refused = spells.process[spell[busy]]
        self.busy_streak[refused] += 1
        self.ready_ms[refused] = now_ms[busy] + 1  # No cooldown: the very next look may retry.

        spell, now_ms = spell[~busy], now_ms[~busy]
        process = spells.process[spell]
        took_ms = np.minimum(spells.compaction_ms[spell], limits.compaction_timeout_ms)
        self.attempts[process] += 1
        self.busy_streak[process] = 0
        self.cold[process] = False
        self.ready_ms[process] = now_ms + took_ms + limits.cooldown_ms
        firings.attempts[spell] += 1

        done = spell[spells.compaction_ms[spell] <= limits.compaction_timeout_ms]
        self.base_seq[spells.process[done]] = spells.seq[done]
        firings.compacted[done] = True
