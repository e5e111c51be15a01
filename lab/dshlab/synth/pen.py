"""Writing events: numbering, the clock, frames, and the surface they build."""

from random import Random
from typing import NamedTuple

from dshlab.log.formats import Format
from dshlab.log.rewriter import FrameWriter
from dshlab.synth.prose import POOL_DELTAS, prose

START_TIME_MS = 1_780_000_000_000
APPEND = b',"surfaceOp":"append"'


class Passage(NamedTuple):
    text: bytes  # JSON-escaped, without the quotes.
    tokens: int


class Pen:
    """Rows are filled into byte templates: encoding dicts would take three times as long."""

    def __init__(self, writer: FrameWriter, log_format: Format, rng: Random) -> None:
        self.format = log_format
        self.rng = rng
        self.prose = prose()
        self.seq = 0
        self.time_ms = START_TIME_MS
        self.rows: list[bytes] = []
        self.surface: list[int] = []
        self.surface_tokens = 0
        self._writer = writer

    def event(self, event_type: bytes, data: bytes, envelope: bytes = b"") -> int:
        seq = self.seq
        self.rows.append(
            b'{"type":"%s","seq":%d,"time":%d,"data":%s%s}\n'
            % (event_type, seq, self.time_ms, data, envelope)
        )
        self.seq = seq + 1
        return seq

    def node(self, event_type: bytes, data: bytes, tokens: int, cited: bytes = b"") -> None:
        envelope = b',"sourceEventSeqs":%s%s' % (cited, APPEND) if cited else APPEND
        self.surface.append(self.event(event_type, data, envelope))
        self.surface_tokens += tokens

    def flush(self) -> None:
        self._writer.write(b"".join(self.rows))
        self.rows.clear()

    def pick_range(self, deltas: int) -> tuple[int, int]:
        start = int(self.rng.random() * POOL_DELTAS)
        return start, start + min(deltas, POOL_DELTAS)

    def passage(self, deltas: float) -> Passage:
        start, end = self.pick_range(int(deltas) + 1)
        return Passage(
            self.prose.text.cut(start, end), (self.prose.utf16_length(start, end) + 3) // 4
        )

    def passage_of(self, tokens: int) -> Passage:
        start, _ = self.pick_range(0)
        lap_length = self.prose.utf16_length(0, POOL_DELTAS)
        laps, rest = divmod(4 * tokens, lap_length)
        end = self.prose.end_after(start, rest)
        text = self.prose.text.cut(start, end)
        if laps:
            text = self.prose.text.cut(start, start + POOL_DELTAS) * laps + text
        return Passage(text, (laps * lap_length + self.prose.utf16_length(start, end) + 3) // 4)

    def new_id(self) -> bytes:
        return b"%013x-%013x" % (int(self.rng.random() * 2**52), int(self.rng.random() * 2**52))
