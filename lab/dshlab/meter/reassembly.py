"""What the provider sent, put back together from its chunks. Usage was billed for that."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from dshlab.log.chunks import Delta, cited_ranges, row_chunks
from dshlab.log.errors import EventError
from dshlab.log.events import AssistantMessage, Block, Chunk, PackedRun

_BLOCK_TYPE = {"text-delta": "text", "reasoning-delta": "reasoning", "tool-call-delta": "tool-call"}


def cited_chunks(message: AssistantMessage, rows: Sequence[Chunk | PackedRun]) -> Iterator[Delta]:
    """The chunks that a v0 or v1 message cites, out of the rows of its step."""
    uncited = {
        seq: chunk
        for row in rows
        if (row.data.turn, row.data.step) == (message.data.turn, message.data.step)
        for seq, chunk in enumerate(row_chunks(row), row.seq)
    }
    for seq in chain.from_iterable(cited_ranges(message.source_event_seqs)):
        if seq not in uncited:
            problem = f"cites seq {seq}, which is no chunk of its step or is cited twice"
            raise EventError(message.seq, problem)
        yield uncited.pop(seq)


def reassemble(chunks: Iterable[Delta]) -> list[Block]:
    block_types: dict[int, str] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    names: dict[int, str] = {}
    finished: dict[int, Block] = {}
    finish_kind = None
    for chunk in chunks:
        kind = chunk["type"]
        if kind in _BLOCK_TYPE:
            index = chunk["index"]
            block_types.setdefault(index, _BLOCK_TYPE[kind])
            key = "argumentsDelta" if kind == "tool-call-delta" else "text"
            pieces.setdefault((index, key), []).append(chunk[key])
            if chunk.get("name"):
                names[index] = chunk["name"]
        elif kind == "block-start":
            block_types.setdefault(chunk["index"], chunk["blockType"])
        elif kind == "block-end":
            block_types.setdefault(chunk["index"], chunk["block"]["type"])
            finished.setdefault(chunk["index"], chunk["block"])
        elif kind == "finish":
            finish_kind = chunk["reason"]["kind"]
    blocks = [
        finished.get(index)
        or {
            "type": block_type,
            "text": "".join(pieces.get((index, "text"), [])),
            "name": names.get(index, ""),
            "arguments": "".join(pieces.get((index, "argumentsDelta"), [])),
        }
        for index, block_type in block_types.items()
    ]
    # Calls cut off by the token limit are never run, so the message leaves them out.
    return [b for b in blocks if finish_kind != "max-tokens" or b["type"] != "tool-call"]
