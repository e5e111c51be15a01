"""A log that ends before the last event that DSH's projection cache has seen in it."""

from pathlib import Path

import msgspec

from dshlab.diagnosis.findings import Finding, finding
from dshlab.log.decoding import JSON_ERRORS, without_lone_surrogates
from dshlab.log.homes import home_holding
from dshlab.log.reader import LogReader
from dshlab.text import count

_CLOSERS = 2  # A `step/end` and a `turn/end`.


class _Identity(msgspec.Struct, rename="camel"):
    created_at: float
    cwd: str | None = None
    format_version: int = 0  # A migration renumbers the events.


class _Projection(msgspec.Struct):
    seq: int  # Of the last event that it has seen.


class _Record(msgspec.Struct):
    identity: _Identity
    rows: dict[str, _Projection]


class _Cache(msgspec.Struct):
    record: _Record


def lost_events(log: LogReader, *, is_in_turn: bool, waiting_calls: int) -> list[Finding]:
    """For a log that has been read to its end. A repair deletes the cache, so it leaves none."""
    header, home = log.header, home_holding(log.path)
    if not home or log.discarded or log.path.absolute().parts[-2] != header.id:
        return []
    try:
        text = Path(home, f"storages/session_projcache/sessions/{header.id}.json").read_bytes()
        record = msgspec.json.decode(without_lone_surrogates(text), type=_Cache).record
        has_grown = log.path.stat().st_size != log.file_bytes  # DSH writes the log first.
    except (OSError, *JSON_ERRORS):
        return []
    if has_grown or record.identity != _Identity(header.created_at, header.cwd, header.version):
        return []
    lost = max((row.seq + 1 for row in record.rows.values()), default=0) - log.event_count
    # DSH closes an open turn in memory to show it, and may cache that.
    if lost <= (_CLOSERS + waiting_calls if is_in_turn else 0):
        return []
    message = (
        f"The log is {count(lost, 'event')} shorter than DSH's projection cache says. Its end was "
        "lost, or an older copy was put in its place. Only a backup can bring those events back."
    )
    return [finding("lost-events", log.event_count, message)]
