"""The events of a compaction between turns, in any format."""

from collections.abc import Mapping, Sequence

from dshlab.log.formats import Format
from dshlab.log.rewriter import Event


def compaction_events(
    log_format: Format,
    seq: int,
    time_ms: int,
    *,
    name: str,
    text: str,
    hidden: Sequence[tuple[int, int]],
    author: Mapping[str, str],
) -> list[Event]:
    """From `seq` on. The third is the message that replaces the `hidden` nodes (seq and price).

    `name` is the id of the compaction and of that message. `author` has `provider` and `model`.
    """
    seqs = [node for node, _ in hidden]
    ends = seqs[0], seqs[-1]
    own, content = {"compactionId": name}, [{"type": "text", "text": text}]
    source = {"kind": "plugin", "plugin": "compact"}
    if log_format.version >= 4:
        source = {"kind": "compact-checkpoint"}
    summary = {
        "summary": content,
        "shadowedRange": {"start": ends[0], "end": ends[1]},
        "shadowedSeqs": seqs,
        "shadowedTokenCount": sum(price for _, price in hidden),
    }
    parts = {
        "compaction/start": {**own, "turn": None},
        "compaction/summary": {**own, **summary, **author},
        "user/message": {"id": name, "role": "user", "content": content, "source": source | own},
        "compaction/end": {**own, "turn": None},
    }
    events: list[Event] = [
        {"type": kind, "seq": at, "time": time_ms, "data": data}
        for at, (kind, data) in enumerate(parts.items(), seq)
    ]
    events[2].update(
        surfaceOp={"op": "replace", **dict(zip(log_format.replace_keys, ends, strict=True))},
        sourceEventSeqs=[seq, seq + 1, *seqs],
    )
    return events
