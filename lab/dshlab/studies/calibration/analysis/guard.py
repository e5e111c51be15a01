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


def replay_guard(
    spells: IdleSpells,
    sizes: GuardSizes,
    compaction_ms: float,
    limits: GuardLimits = DEFAULT_LIMITS,
) -> Ints:
    """How many times the guard compacts in each spell, if every compaction succeeds.

    Each pass finds the next action of all processes at once, so the attempt cap bounds the passes.
    """
    count, processes = len(spells.seq), int(spells.process.max(initial=-1)) + 1
    compactions = np.zeros(count, np.int64)
    ready_ms = np.full(processes, -np.inf)
    base_seq = np.zeros(processes)  # Where growth counts from: last compacted, else loaded.
    base_seq[spells.process] = spells.loaded_seq
    past_warn, past_danger = spells.seq >= sizes.warn_seq, spells.seq >= sizes.danger_seq
    min_growth = np.broadcast_to(sizes.min_growth_seq, count)
    ahead = np.flatnonzero(spells.heard & (past_warn | past_danger))
    for attempt in range(limits.max_attempts):
        process = spells.process[ahead]
        # The guard looks when a spell begins, and then at each poll.
        wait_ms = np.maximum(ready_ms[process] - spells.begins_ms[ahead], 0)
        now_ms = spells.begins_ms[ahead] + np.ceil(wait_ms / limits.poll_ms) * limits.poll_ms
        grown = spells.seq[ahead] - base_seq[process] >= min_growth[ahead]
        wanted = past_warn[ahead] & grown | past_danger[ahead] & (attempt == 0)
        due = np.flatnonzero(wanted & (now_ms <= spells.ends_ms[ahead]))
        first = due[np.diff(process[due], prepend=-1) != 0]
        spell, acting = ahead[first], process[first]
        compactions[spell] += 1
        ready_ms[acting] = now_ms[first] + compaction_ms + limits.cooldown_ms
        base_seq[acting] = spells.seq[spell]

        resumes_at = np.full(processes, count)  # A process with nothing due is done.
        resumes_at[acting] = spell
        ahead = ahead[ahead >= resumes_at[process]]
    return compactions
