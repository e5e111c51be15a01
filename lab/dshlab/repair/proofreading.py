"""Reading back each rewritten row before it is stored."""

from dshlab.log.decoding import BadRowError, decode_block, decode_line
from dshlab.log.diagnosis.compatibility import without_chunks
from dshlab.log.diagnosis.findings import Repeats
from dshlab.log.diagnosis.pairing import Pairing
from dshlab.log.errors import EventError
from dshlab.log.events import next_seq
from dshlab.log.text import split_lines


class Proofreader:
    def __init__(self, first_seq: int) -> None:
        self._seq = first_seq
        self._pairing = Pairing(Repeats())

    def read(self, block: bytes) -> None:
        try:
            rows = decode_block(block) or [decode_line(line)[0] for line in split_lines(block)]
        except BadRowError as error:
            raise EventError(self._seq, f"would be followed by a row that {error}") from None
        for row in rows:
            if row.seq != self._seq:
                raise EventError(self._seq, "would be out of order")
            self._seq = next_seq(row)
        self._pairing.feed(without_chunks(rows))

    def finish(self, event_count: int) -> None:
        if self._seq != event_count:
            raise EventError(self._seq, "would be missing")
        if self._pairing.poisoned:
            raise EventError(self._pairing.poisoned[0].results_before_seq, "would stay poisoned")
        if self._pairing.bare_content_seqs:
            raise EventError(self._pairing.bare_content_seqs[0], "would keep its bare content")
