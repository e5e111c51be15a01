"""What stock DSH needs for a log of a given size. It says only whether a rerun is worth its time.

The rates fit generated and field logs of 6 to 36 MB, in each format, on one AMD EPYC core. On a
machine that is over twice as slow, the reruns are made after all.
"""

from msgspec.structs import replace as amend

from dshlab.studies.blame.records import Observation, State

_FIXED_MS = 100
_MS_PER_MB: dict[State, float] = {"open": 15, "cold": 12, "warm": 5}
_MS_PER_SEQ: dict[State, float] = {"open": 0.0011, "cold": 0.0022, "warm": 0.00015}
_MIGRATION_MS_PER_MB = 330
_MIB_PER_MB, _MIB_PER_SEQ = 2.5, 0.00015


def with_usual_cost(wait: Observation, plain_mb: float, *, migrates: bool) -> Observation:
    if wait.state == "boot" or wait.seq is None:
        return wait
    ms = _FIXED_MS + _MS_PER_MB[wait.state] * plain_mb + _MS_PER_SEQ[wait.state] * wait.seq
    if migrates and wait.state == "open":
        ms += _MIGRATION_MS_PER_MB * plain_mb
    mib = _MIB_PER_MB * plain_mb + _MIB_PER_SEQ * wait.seq
    return amend(wait, usual_ms=round(ms), usual_mib=round(mib))
