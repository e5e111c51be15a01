"""Streamed chunks: unpacking runs, and the seq lists that cite them."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import msgspec

from dshlab.log.decoding import JSON_ERRORS, decode_raw
from dshlab.log.events import Chunk, ChunkData, EpochMs, PackedRun, Row

Delta = dict[str, Any]

_DELTA_TYPE = {"text-chunks": "text-delta", "reasoning-chunks": "reasoning-delta"}
_SEQ_LIST = msgspec.json.Decoder(list[int | tuple[int, int]])


class _StreamRecord(msgspec.Struct, gc=False):
    time: EpochMs | None = None
    time0: EpochMs | None = None
    dt: list[int] | None = None


_STREAM = msgspec.json.Decoder(list[_StreamRecord])


def run_deltas(run_type: str, run: dict[str, Any]) -> list[Delta]:
    """The chunks that a packed run stands for."""
    if delta_type := _DELTA_TYPE.get(run_type):
        return [{"type": delta_type, "index": run["index"], "text": text} for text in run["texts"]]
    call = {"type": "tool-call-delta", "index": run["index"], "id": run.get("id")}
    if run.get("name") is not None:
        call["name"] = run["name"]
    return [{**call, "argumentsDelta": piece} for piece in run["args"]]


def row_chunks(row: Chunk | PackedRun) -> list[Delta]:
    if isinstance(row, Chunk):
        return [decode_raw(row.data.chunk)]
    members = {"texts": decode_raw(row.data.texts), "args": decode_raw(row.data.args)}
    return run_deltas(row.type, msgspec.structs.asdict(row.data) | members)


def stream_chunks(stream: msgspec.Raw) -> Iterator[Delta]:
    """The chunks in a message's `stream` (v2 and later)."""
    for record in decode_raw(stream):
        if record["type"] == "chunk":
            yield record["chunk"]
        else:
            yield from run_deltas(record["type"], record)


def stream_extent(stream: msgspec.Raw) -> tuple[int, int] | None:
    """The time of a `stream`'s first chunk, and how many it holds; None if it shows neither."""
    try:
        records = _STREAM.decode(stream) if len(stream) else []
    except JSON_ERRORS:
        return None
    if not records or (time := records[0].time or records[0].time0) is None:
        return None
    count = len(records)
    for record in records:
        if record.dt:
            count += len(record.dt)
    return time, count


def expand(rows: Iterable[Row]) -> Iterator[Row]:
    """One row for each event, as the harness holds a log in memory."""
    for row in rows:
        if not isinstance(row, PackedRun):
            yield row
            continue
        times = accumulate(row.data.dt, initial=row.time)
        for seq, (time, delta) in enumerate(zip(times, row_chunks(row), strict=False), row.seq):
            chunk = msgspec.Raw(msgspec.json.encode(delta))
            yield Chunk(seq, time, ChunkData(chunk, turn=row.data.turn, step=row.data.step))


def cited_ranges(source_event_seqs: msgspec.Raw) -> list[range]:
    """Read either dialect: flat seqs, or inclusive `[first, last]` pairs among them."""
    return [
        range(entry, entry + 1) if isinstance(entry, int) else range(entry[0], entry[1] + 1)
        for entry in _SEQ_LIST.decode(source_event_seqs)
    ]


def cites_exactly(source_event_seqs: msgspec.Raw, first: int, last: int) -> bool:
    """Whether the list runs from `first` to `last`, judged by its ends and its length.

    These lists hold a number for nearly every event, so parsing them would double a replay.
    """
    text = memoryview(source_event_seqs)
    if text[1] == ord("["):
        return text == b"[[%d,%d]]" % (first, last)
    head, tail = b"[%d," % first, b",%d]" % last
    length = 1 + (last + 1 - first) * (len(head) - 1)
    for digits in range(len(head) - 2, len(tail) - 2):
        length += last + 1 - 10**digits
    return len(text) == length and text[: len(head)] == head and text[-len(tail) :] == tail
