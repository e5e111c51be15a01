"""What stock DSH needs for a log of a given size. It says only whether a rerun is worth its time.

The rates fit generated and field logs of 6 to 36 MB, in each format, on one AMD EPYC core. On a
machine that is over twice as slow, the reruns are made after all.
"""

from msgspec.structs import replace as amend

from dshlab.recorder.trace import WaitKind
from dshlab.studies.blame.records import BlameProcess

_FIXED_MS = 100
_MS_PER_MB: dict[WaitKind, float] = {"open": 15, "cold": 12, "warm": 5}
_MS_PER_SEQ: dict[WaitKind, float] = {"open": 0.0011, "cold": 0.0022, "warm": 0.00015}
_MIGRATION_MS_PER_MB = 330
_MIB_PER_MB, _MIB_PER_SEQ = 2.5, 0.00015


def with_usual_cost(process: BlameProcess, plain_mb: float, *, migrates: bool) -> BlameProcess:
    seq = max((wait.seq or 0 for wait in process.trace.waits), default=0)
    ms = {k: _FIXED_MS + _MS_PER_MB[k] * plain_mb + _MS_PER_SEQ[k] * seq for k in _MS_PER_MB}
    ms["open"] += _MIGRATION_MS_PER_MB * plain_mb * migrates
    mib = _MIB_PER_MB * plain_mb + _MIB_PER_SEQ * seq
    return amend(process, usual_ms={kind: round(ms[kind]) for kind in ms}, usual_mib=round(mib))
