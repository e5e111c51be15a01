"""A reply against the chunks that it was streamed in. Every migration assembles it again."""

from bisect import bisect_right
from typing import Any

import msgspec

from dshlab.diagnosis.refusals import Refusals
from dshlab.diagnosis.shapes import loosened, plain, same

_DELTA_BLOCKS = {
    **dict.fromkeys(("text-delta", "text-chunks"), "text"),
    **dict.fromkeys(("reasoning-delta", "reasoning-chunks"), "reasoning"),
    **dict.fromkeys(("tool-call-delta", "tool-call-chunks"), "tool-call"),
}

# A chunk or a run of them, with its type.
Piece = tuple[str, Any]


class _Attempt(msgspec.Struct, gc=False):
    """The chunks of one request to the model."""

    turn: object
    step: object
    pieces: list[Piece]
    spans: list[range]  # Of their seqs. Another event may lie between two.


class ChunkEvents:
    """Formats v0 and v1, where chunks are events that their message must cite."""

    def __init__(self, refusals: Refusals, cut: int) -> None:
        self.rows: list[Any] = []  # Since the last message, or the last event that ends an attempt.
        self._refusals = refusals
        self._cut = cut
        self._span_ends: list[int] = []  # Starts and stops in turn, of all chunks before `rows`.

    def is_chunk(self, seq: int) -> bool:
        if self.rows and seq >= self.rows[0].seq:
            return any(seq in span for each in _attempts(self.rows) for span in each.spans)
        return bisect_right(self._span_ends, seq) % 2 == 1

    def close(self, step_start: Any, message: Any = None) -> bool:
        """End the attempts so far. Says whether the message cites exactly its own chunks."""
        attempts = _attempts(self.rows)
        self.rows.clear()
        for attempt in attempts:
            for span in attempt.spans:
                self._span_ends += span.start, span.stop
            if attempt.spans[0].start < self._cut < attempt.spans[-1].stop:
                self._refusals.add_at("cut-inside-reply", self._cut, "assistant/chunk")
        is_cited = message is not None and self._is_cited(attempts, message)
        for attempt in attempts[: len(attempts) - is_cited]:
            seq = attempt.spans[-1].stop - 1
            if not (step_start and step_start.seq < seq and _is_of(attempt, step_start.data)):
                self._refusals.add_at("outside-step", seq, "assistant/chunk")
        return is_cited

    def _is_cited(self, attempts: list[_Attempt], message: Any) -> bool:
        cited = message.source_event_seqs
        if attempts and not _is_of(attempts[-1], message.data):
            return False
        if attempts and cited is not None and _cites(cited, attempts[-1].spans):
            if attempts[-1].spans[-1].stop <= self._cut <= message.seq:
                self._refusals.add("cut-inside-reply", message)
            if not _agrees(message.data, attempts[-1].pieces):
                self._refusals.add("reply-differs", message)
            return True
        is_wrong = bool(attempts) if cited is None else plain(cited) != []
        if is_wrong and message.surface_op == "append":
            self._refusals.add("not-its-chunks", message)
        return False


def _is_of(attempt: _Attempt, data: Any) -> bool:
    return bool(attempt.turn == data.turn and attempt.step == data.step)


def _attempts(rows: list[Any]) -> list[_Attempt]:
    attempts: list[_Attempt] = []
    turn = step = None
    is_over = True
    start = stop = -1
    for row in rows:
        data = row.data
        if is_over or data.step != step or data.turn != turn or row.seq != stop:
            if attempts:
                attempts[-1].spans.append(range(start, stop))
            if is_over or data.step != step or data.turn != turn:
                turn, step, is_over = data.turn, data.step, False
                attempts.append(_Attempt(turn, step, pieces := [], []))
            start = stop = row.seq
        if (kind := row.type) == "assistant/chunk":
            data = data.chunk
            is_over = (kind := data.type) == "finish"
            stop += 1
        else:
            stop += len(data.dt) + 1
        pieces.append((kind, data))
    if attempts:
        attempts[-1].spans.append(range(start, stop))
    return attempts


def _cites(cited: Any, spans: list[range]) -> bool:
    """These lists hold a number for nearly every event, so the usual ones are compared as text."""
    if type(cited) is msgspec.Raw and len(spans) == 1:
        span, text = spans[0], bytes(cited)
        as_pair = text[1:2] == b"["
        if text == msgspec.json.encode([[span.start, span.stop - 1]] if as_pair else list(span)):
            return True
    try:
        pairs = msgspec.convert(plain(cited), list[int | tuple[int, int]])
    except msgspec.ValidationError:
        return False
    ranges = [range(p, p + 1) if isinstance(p, int) else range(p[0], p[1] + 1) for p in pairs]
    if not all(ranges) or sum(r.stop - r.start for r in ranges) != sum(map(len, spans)):
        return False
    return [seq for each in ranges for seq in each] == [seq for each in spans for seq in each]


def agrees_with_stream(data: Any) -> bool:
    chunks = [record.chunk if record.type == "chunk" else record for record in data.stream]
    return _agrees(data, [(chunk.type, chunk) for chunk in chunks])


def _agrees(data: Any, pieces: list[Piece]) -> bool:
    """Whether the chunks assemble into the message's content, usage and replay state."""
    try:
        return _assembles_to(data, pieces)
    except (AttributeError, TypeError):  # No release checks a chunk's fields before it uses them.
        return False


def _assembles_to(data: Any, pieces: list[Piece]) -> bool:
    ended: dict[object, Any] = {}  # By index, in the order in which the blocks began.
    usage: Any = None
    finish: Any = None
    for kind, piece in pieces:
        if kind in _DELTA_BLOCKS:
            if piece.index not in ended:
                ended[piece.index] = None
        elif kind == "usage":
            usage = piece.usage
        elif kind == "finish":
            finish = piece
        elif ended.get(piece.index) is None:
            ended[piece.index] = piece.block if kind == "block-end" else None
    is_cut_off = finish is not None and getattr(finish.reason, "kind", None) == "max-tokens"
    replay, stored = finish and finish.replay_state, data.message.source.replay_state
    blocks = [block or _from_deltas(index, pieces) for index, block in ended.items()]
    kept = [block.type != "tool-call" or not is_cut_off for block in blocks]
    if data.interrupted is True:
        texts = [block for block in blocks if block.type in ("text", "reasoning")]
        content = [block for block in texts if plain(block.text).strip()]
    else:
        content = [block for block, keep in zip(blocks, kept, strict=True) if keep]
    return (
        same(content, data.message.content)
        and same(usage, data.usage)
        and (replay is stored is None or same(_replay_for(plain(replay), kept), stored))
    )


def _from_deltas(index: object, pieces: list[Piece]) -> Any:
    """A block whose stream broke off before its `block-end`."""
    own = [(kind, loosened(p)) for kind, p in pieces if getattr(p, "index", None) == index]
    own = [(kind, piece) for kind, piece in own if kind not in ("usage", "finish")]
    block_type = _DELTA_BLOCKS.get(own[0][0]) or own[0][1].block_type
    if block_type != "tool-call":
        text = "".join("".join(p.texts or [p.text or ""]) for _, p in own)
        return loosened({"type": block_type, "text": text})
    calls = [piece for kind, piece in own if _DELTA_BLOCKS.get(kind) == "tool-call"]
    return loosened(
        {
            "type": block_type,
            "id": calls[-1].id if calls else f"call-{index}",
            "name": next((call.name for call in reversed(calls) if call.name), ""),
            "arguments": "".join("".join(c.args or [c.arguments_delta or ""]) for c in calls),
        }
    )


def _replay_for(replay: Any, kept: list[bool]) -> Any:
    """An adapter's state holds an entry for each block, and loses those of dropped blocks."""
    if not isinstance(replay, dict) or not isinstance(entries := replay.get("blocks"), list):
        return replay
    if len(entries) != len(kept):
        return None
    return {**replay, "blocks": [entry for entry, keep in zip(entries, kept, strict=True) if keep]}
