"""The one reader: typed rows in order, checked for a dense seq."""

import io
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import msgspec

from dshlab.log.decoding import JSON_ERRORS, BadRowError, decode_line, usual_decoder
from dshlab.log.errors import EventError, LabWarning, LogError, SeqBreakError, SeqGapError
from dshlab.log.events import RUN_KINDS, Row
from dshlab.log.text import LogText, split_lines


class LogReader(LogText):
    """Streams a log. The counts and `lone_surrogate_seqs` cover the rows yielded so far."""

    run_kinds: Container[type] = RUN_KINDS  # For a subclass that decodes into its own types.

    def __init__(self, log: Path | str) -> None:
        super().__init__(log)
        self.event_count = self.row_count = 0
        self.lone_surrogate_seqs: list[int] = []
        self.discarded: LogError | None = None  # The damage at which a plain log's tail starts.

    def batches(self) -> Iterator[list[Row]]:
        """Lists of rows, packed runs kept as runs. The good rows come before any error."""
        self.event_count = self.row_count = 0
        self.lone_surrogate_seqs = []
        # An error keeps this frame alive, and Windows cannot replace a file that is open.
        with closing(self.blocks()) as blocks:
            for block in blocks:
                rows, problem = self.decode_block(block)
                damage = self._count_events(rows)
                self.row_count += len(rows)
                if problem and not damage:
                    cause = f"the row at seq {self.event_count} {problem}"
                    damage = LogError(self.path, cause, self.event_count)
                yield rows
                if damage:
                    # The harness drops a plain log's damaged end, unless it has a finished turn.
                    rest = chain(split_lines(block)[len(rows) :], blocks)
                    if self.compressed or any(b'"turn/end"' in text for text in rest):
                        raise damage
                    self.torn_tail, self.discarded = damage.cause, damage
                    return

    def load(self) -> list[Row]:
        """All the rows at once, which holds the whole log in memory."""
        return list(chain.from_iterable(self.batches()))

    def rows_with_lines(self) -> Iterator[tuple[Row, bytes]]:
        """Each row with its bytes, for code that copies most rows as they are."""
        rows = chain.from_iterable(self.batches())
        return zip(rows, LogText(self.path).lines(), strict=False)  # A torn tail has no rows.

    def fold(self, *consumers: Callable[[list[Row]], object]) -> None:
        """Give every batch to each consumer, in one pass."""
        try:
            for rows in self.batches():
                for consume in consumers:
                    consume(rows)
        except EventError as error:
            raise error.in_file(self.path) from None
        except MemoryError:  # One log must not end the reading of a whole home.
            cause = "reading it needs more memory than this process may use"
            raise LogError(self.path, cause, self.event_count) from None

    def torn_tail_warning(self) -> str | None:
        return self.torn_tail and (
            f"{self.path}: the log has a torn tail: {self.torn_tail}. "
            f"Only the {self.event_count:,} complete events were read."
        )

    def warn_if_torn(self) -> None:
        if warning := self.torn_tail_warning():
            warnings.warn(warning, LabWarning, stacklevel=3)

    def usual_decoder(self) -> "msgspec.json.Decoder[Row]":
        return usual_decoder()

    def decode_line(self, line: bytes) -> tuple[Row, bool]:
        """A row that is not usual, and whether it holds a lone surrogate. Raises BadRowError."""
        return decode_line(line)

    def decode_block(self, block: bytes) -> tuple[list[Row], str | None]:
        """The rows up to the first bad one, and what is wrong with that."""
        try:
            return self.usual_decoder().decode_lines(block), None
        except JSON_ERRORS:
            return self.decode_by_line(block)

    def decode_by_line(self, block: bytes) -> tuple[list[Row], str | None]:
        """A tenth slower than one call, but it sees where each line ends."""
        rows: list[Row] = []
        lines = io.BytesIO(block)
        while True:
            try:
                rows += map(self.usual_decoder().decode, lines)
                return rows, None
            except JSON_ERRORS:  # The rows before that line stay in the list.
                end = lines.tell()
                line = block[block.rfind(b"\n", 0, end - 1) + 1 : end].strip()
            if not line:
                self.note_empty_row(self.row_count + len(rows))
                continue
            try:
                row, has_lone_surrogate = self.decode_line(line)
            except BadRowError as error:
                return rows, str(error)
            rows.append(row)
            if has_lone_surrogate:
                self.lone_surrogate_seqs.append(row.seq)

    def note_empty_row(self, rows_before: int) -> None:
        """For a subclass that decodes by line, and minds them."""

    def _count_events(self, rows: list[Row]) -> LogError | None:
        """Advance the count. At a break, cut `rows` short and return the error."""
        seq, run_kinds = self.event_count, self.run_kinds
        for row in rows:
            if row.seq != seq:
                del rows[next(at for at, other in enumerate(rows) if other is row) :]
                self.event_count = seq
                return _seq_break(self.path, seq, row.seq)
            # `next_seq`, without a call for every row.
            seq += len(row.data.dt) + 1 if type(row) in run_kinds else 1  # type: ignore[attr-defined]
        self.event_count = seq
        return None


def _seq_break(path: Path, expected: int, found: int) -> SeqBreakError:
    if found < expected:
        cause = f"seq break: seq {found} is a duplicate, found where {expected} was expected"
        return SeqBreakError(path, cause, expected)
    missing = (
        f"seq {expected} is" if found == expected + 1 else f"seqs {expected} to {found - 1} are"
    )
    return SeqGapError(path, f"seq break: there is a gap, {missing} missing", expected)
