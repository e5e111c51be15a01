"""One reply of the model: its streamed chunks, then the message that they add up to."""

import msgspec

from dshlab.synth import shape
from dshlab.synth.pen import Pen
from dshlab.synth.prose import POOL_DELTAS

SOURCE = b'{"kind":"model","provider":"deepseek-official","model":"deepseek-v4-flash"}'
TOOL_NAME = b"read"
_MIN_PACKED = 3
_REASONING_SHARE, _TEXT_SHARE = 0.4, 0.22  # Of a reply that calls tools.
_ARGUMENTS_OPEN, _ARGUMENTS_CLOSE = rb"{\"path\":\"", rb"\"}"
_ARGUMENTS_FRAME_LENGTH = 11


def framing_chunks(calls: int) -> int:
    """The fewest chunks of a reply: usage and finish, and each block's start, delta and end."""
    return 2 + 3 * max(1, calls)


class GeneratedReply:
    def __init__(self, pen: Pen, step: bytes, streamed: bool) -> None:
        self.calls: list[tuple[bytes, bytes]] = []  # Id and arguments.
        self._pen = pen
        self._step = step
        self._streamed = streamed
        self._as_events = pen.format.chunks_are_events
        self._blocks: list[bytes] = []
        self._stream: list[bytes] = []
        self._tokens = 4

    def write(self, chunks: int, calls: int, header_tokens: int) -> None:
        """Write a reply of `chunks` chunks in all; at least `framing_chunks(calls)`."""
        pen = self._pen
        first_seq = pen.seq
        pen.time_ms += 400 + int(pen.rng.random() * 1_500)
        for block_type, deltas in _split_into_blocks(chunks, calls):
            self._write_block(block_type, deltas)
        context = header_tokens + pen.surface_tokens * 9 // 8
        usage = b'{"inputTokens":%d,"outputTokens":%d,"cacheReadTokens":%d}' % (
            context % 512,
            self._tokens,
            context - context % 512,
        )
        self._chunk(b'{"type":"usage","usage":%s}' % usage)
        self._chunk(
            b'{"type":"finish","reason":{"kind":"%s"}}' % (b"tool-calls" if calls else b"stop")
        )
        stream = b"" if self._as_events else b',"stream":[%s]' % b",".join(self._stream)
        data = b'{%s,"message":{"role":"assistant","content":[%s],"source":%s,"id":"%s"},' % (
            self._step,
            b",".join(self._blocks),
            SOURCE,
            pen.new_id(),
        )
        cited = msgspec.json.encode(list(range(first_seq, pen.seq))) if pen.seq > first_seq else b""
        pen.node(
            b"assistant/message", b'%s"usage":%s%s}' % (data, usage, stream), self._tokens, cited
        )

    def _write_block(self, block_type: bytes, deltas: int) -> None:
        pen = self._pen
        index = len(self._blocks)
        start, end = pen.pick_range(deltas)
        text, length = pen.prose.text.cut(start, end), pen.prose.utf16_length(start, end)
        call = b""
        if block_type == b"tool-call":
            call_id = b"call_%02d_%x" % (len(self.calls), int(pen.rng.random() * 2**52))
            text = _ARGUMENTS_OPEN + text + _ARGUMENTS_CLOSE
            length += _ARGUMENTS_FRAME_LENGTH
            self.calls.append((call_id, text))
            call = b'"id":"%s","name":"%s",' % (call_id, TOOL_NAME)
            block = b'{"type":"tool-call",%s"arguments":"%s"}' % (call, text)
            self._tokens += 1
        else:
            block = b'{"type":"%s","text":"%s"}' % (block_type, text)
        self._tokens += (length + 3) // 4 + 4
        self._blocks.append(block)
        self._chunk(b'{"type":"block-start","index":%d,"blockType":"%s"}' % (index, block_type))
        if self._streamed:
            self._write_deltas(block_type, index, call, start, end)
        self._chunk(b'{"type":"block-end","index":%d,"block":%s}' % (index, block))

    def _write_deltas(self, block_type: bytes, index: int, call: bytes, at: int, end: int) -> None:
        pen = self._pen
        text = pen.prose
        first = at

        def pieces(start: int, stop: int) -> bytes:
            cut = text.pieces.cut(start, stop)
            if call and start == first:
                cut = _ARGUMENTS_OPEN + cut
            return cut + _ARGUMENTS_CLOSE if call and stop == end else cut

        members = b'%s"args"' % call if call else b'"texts"'
        run = b'"index":%d,"dt":[%%s],%s:["%%s"]}' % (index, members)
        if not self._as_events:
            fields = (pen.time_ms, text.gaps.cut(at, end - 1), pieces(at, end))
            self._stream.append(
                (b'{"type":"%s-chunks","time0":%%d,%s' % (block_type, run)) % fields
            )
            pen.time_ms += text.elapsed_ms[end] - text.elapsed_ms[at]
            return
        row = b'{"type":"%s-chunks","seq0":%%d,"time0":%%d,"data":{%s,%s}\n' % (
            block_type,
            self._step,
            run,
        )
        member = b'%s"argumentsDelta"' % call if call else b'"text"'
        delta = b'{"type":"%s-delta","index":%d,%s:"%%s"}' % (block_type, index, member)
        # The harness writes on a timer, so each stretch of deltas is a frame.
        while at < end:
            stop = min(end, at + shape.RUN_DELTAS.draw(pen.rng))
            if stop - at < _MIN_PACKED:
                for single in range(at, stop):
                    self._chunk(delta % pieces(single, single + 1))
            else:
                gaps = text.gaps.cut(at, stop - 1)
                pen.rows.append(row % (pen.seq, pen.time_ms, gaps, pieces(at, stop)))
                pen.seq += stop - at
            pen.time_ms += text.elapsed_ms[stop] - text.elapsed_ms[at]
            at = stop
            if at < end:
                pen.flush()

    def _chunk(self, chunk: bytes) -> None:
        if not self._as_events:
            self._stream.append(
                b'{"type":"chunk","time":%d,"chunk":%s}' % (self._pen.time_ms, chunk)
            )
        elif self._streamed:
            self._pen.event(b"assistant/chunk", b'{%s,"chunk":%s}' % (self._step, chunk))


def _split_into_blocks(chunks: int, calls: int) -> list[tuple[bytes, int]]:
    """Block types and their deltas. Every block also takes a start and an end chunk."""
    left = chunks - 2
    blocks = []
    shares = [(b"reasoning", _REASONING_SHARE)] + [(b"text", _TEXT_SHARE)] * bool(calls)
    for block_type, share in shares:
        size = min(int(chunks * share), POOL_DELTAS)
        if size >= 8 and left - size >= 3 * max(1, calls):
            blocks.append((block_type, size - 2))
            left -= size
    last = max(1, calls)
    while left > last * POOL_DELTAS:  # A block is at most one lap of the text pool.
        blocks.append((b"text", POOL_DELTAS // 2 - 2))
        left -= POOL_DELTAS // 2
    block_type = b"tool-call" if calls else b"text"
    return blocks + [(block_type, (left + n) // last - 2) for n in range(last)]
