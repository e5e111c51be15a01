"""The fold over a log's rows, and the measurement taken from its state."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from dshlab.display import Tabular
from dshlab.log import events
from dshlab.log.chunks import cites_exactly, stream_chunks
from dshlab.log.decoding import decode_raw
from dshlab.log.errors import EventError
from dshlab.log.events import (
    CHUNK_KINDS,
    SURFACE_KINDS,
    AssistantMessage,
    RequestHeader,
    Row,
    StepEnd,
    StepStart,
    ToolResult,
)
from dshlab.log.formats import FORMATS
from dshlab.log.reader import LogReader
from dshlab.log.surface import Surface
from dshlab.meter import attachments, pricing
from dshlab.meter.pricing import FEE, content_tokens
from dshlab.meter.reassembly import cited_chunks, reassemble

BaselineKind = Literal["none", "estimated", "usage"]
Watchers = Mapping[type[Row], Callable[[Any], None]]

# What pricing raises on JSON of the wrong shape. Checking each block first would slow the fold.
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
_MALFORMED = "holds a malformed message, chunk or request header, which cannot be priced"


class Measurement(Tabular, msgspec.Struct, frozen=True):
    """What `tokenMeter.measure` returns."""

    log_revision: int
    total_tokens: int
    surface_tokens: int
    node_count: int
    baseline_kind: BaselineKind
    baseline_tokens: int
    surface_delta_tokens: int


class _Anchor(msgspec.Struct, gc=False):
    """The latest reply. Only it counts, so its chunks are not decoded until a measurement."""

    message: AssistantMessage
    header: RequestHeader | None
    tokens_before: int
    attached_before: attachments.Attached
    node_tokens: int
    chunk_rows: list[Any]
    provider_tokens: int | None = None


class TokenMeter:
    """One session's meter. Rows may be packed runs or single events; the result is the same."""

    def __init__(self, format_version: int, home: Path | None = None) -> None:
        """`home` is the DSH home, whose path counts in the price of an image or a file."""
        self._home = home or Path.home() / ".dsh"
        self._attached: attachments.Attached = {}
        self._attached_at_step_start: attachments.Attached = {}
        self._format = FORMATS[format_version]
        self._rows_folded = 0
        self._event_count = 0
        self._surface = Surface()
        self._tokens_of: dict[int, int] = {}
        self._surface_tokens = 0
        self._header: RequestHeader | None = None
        self._step: events.StepRef | None = None
        self._tokens_at_step_start = 0
        self._chunk_rows: list[Any] = []
        self._last_non_chunk: Row | None = None
        self._anchor: _Anchor | None = None
        self._read_headers: dict[int | bytes, tuple[int, object]] = {}  # By seq and by text.

    def sync(self, log: Sequence[Row]) -> None:
        """Catch up with a growing list of all the session's rows, reading only the new ones."""
        self.fold(log[self._rows_folded :] if self._rows_folded else log)

    def fold(self, new_rows: Sequence[Row], watchers: Watchers | None = None) -> None:
        """Take in the rows that follow those already folded.

        A watcher is called at each row of its kind, and may measure. It cannot watch messages,
        chunks or steps.
        """
        # One loop with few calls, since it must keep up with decompression.
        watchers, log_format, tokens_of = watchers or {}, self._format, self._tokens_of
        at_step_start, append = log_format.anchor_at_step_start, self._surface.append
        found: list[events.Block] = []
        row: Any
        try:
            for row in new_rows:
                kind = type(row)
                if kind in CHUNK_KINDS:
                    self._chunk_rows.append(row)
                    continue
                if kind is ToolResult:
                    seq, surface_op = row.seq, row.surface_op
                    tokens = content_tokens(row.data.message.content, log_format, found) + FEE
                elif kind is AssistantMessage:
                    seq, surface_op, data, step = row.seq, row.surface_op, row.data, self._step
                    content = data.message.content
                    tokens = content_tokens(content, log_format, found) + FEE if content else 0
                    if step is None or step.turn != data.turn or step.step != data.step:
                        raise EventError(seq, "is an assistant message outside its step")
                    self._anchor = _Anchor(
                        row,
                        self._header,
                        self._tokens_at_step_start if at_step_start else self._surface_tokens,
                        self._attached_at_step_start if at_step_start else self._attached,
                        tokens,
                        self._chunk_rows,
                    )
                    if len(row.source_event_seqs):
                        self._check_citation(self._anchor)
                elif kind in SURFACE_KINDS:
                    seq, surface_op = row.seq, row.surface_op
                    tokens = self._price_other_message(row, found)
                else:
                    if kind is StepStart:
                        if self._step is not None:
                            raise EventError(row.seq, "starts a step while another is open")
                        self._step = row.data
                        self._tokens_at_step_start = self._surface_tokens
                        self._attached_at_step_start = self._attached
                        self._chunk_rows = []
                    elif kind is StepEnd:
                        if row.data != self._step:
                            raise EventError(row.seq, "ends a step that is not open")
                        self._step = None
                    elif kind in watchers:
                        watchers[kind](row)
                    elif kind is RequestHeader:
                        self._header = row
                    elif self._attached and row.type == "image/offload":
                        targets = decode_raw(row.data)["targets"]
                        self._attached = attachments.with_offloaded(self._attached, targets)
                    self._last_non_chunk = row
                    continue
                if surface_op == "append":
                    append(seq)
                else:
                    self._replace(surface_op, seq)
                tokens_of[seq] = tokens
                self._surface_tokens += tokens
                if found:
                    self._attached, found = {**self._attached, seq: found}, []
                self._last_non_chunk = row
        except _WRONG_SHAPE:
            raise EventError(row.seq, _MALFORMED) from None
        if new_rows:
            self._rows_folded += len(new_rows)
            self._event_count = events.next_seq(new_rows[-1])

    @property
    def is_in_step(self) -> bool:
        return self._step is not None

    def nodes(self) -> list[tuple[int, int]]:
        """The seq and price of each surface node, in the model's order."""
        extra = self._extra_tokens(self._attached)
        return [(seq, self._tokens_of[seq] + extra.get(seq, 0)) for seq in self._surface]

    def estimates(self, first: int, last: int) -> list[int]:
        """The price of each node in a range, without what the model adds for images and files."""
        return [self._tokens_of[seq] for seq in self._surface.span(first, last)]

    def measure(self, *, reassembled: bool = True) -> Measurement:
        """Without `reassembled`, the latest reply is priced as its message, which is much faster.

        The two differ only if a plugin changed that reply after it was streamed.
        """
        surface = self._surface_tokens
        if self._attached:
            surface += sum(self._extra_tokens(self._attached).values())
        kind: BaselineKind = "estimated" if self._header or surface else "none"
        header_tokens, header_identity = self._read_header(self._header)
        baseline, delta = header_tokens + surface, 0
        anchor = self._anchor
        if anchor and (
            anchor.header is self._header or self._read_header(anchor.header)[1] == header_identity
        ):
            usage = anchor.message.data.usage if anchor.header else None
            reply_tokens = anchor.node_tokens
            if usage and reassembled:
                reply_tokens = self._provider_tokens(anchor)
            base = anchor.tokens_before + reply_tokens
            if anchor.attached_before:
                base += sum(self._extra_tokens(anchor.attached_before).values())
            kind, baseline, delta = "estimated", header_tokens + base, surface - base
            if usage and (reported := _usage_tokens(usage)) >= baseline:
                kind, baseline = "usage", reported
        total, nodes = max(0, baseline + delta), len(self._surface)
        return Measurement(self._event_count, total, surface, nodes, kind, baseline, delta)

    def _price_other_message(self, row: Any, found: list[events.Block]) -> int:
        kind = type(row)
        if kind is events.UserMessage:
            return content_tokens(row.data.content, self._format, found) + FEE
        if not (content := row.data.message.content):
            return 0
        if kind is events.SystemMessage:
            return pricing.system_tokens(content)
        return content_tokens(content, self._format, found) + FEE

    def _replace(self, surface_op: events.Replace, seq: int) -> None:
        removed = self._surface.replace(surface_op, seq)
        self._surface_tokens -= sum(map(self._tokens_of.pop, removed))
        self._attached = attachments.without_nodes(self._attached, removed)

    def _extra_tokens(self, attached: attachments.Attached) -> dict[int, int]:
        """What the current model's price for images and files adds to the nodes that hold them."""
        if not attached:
            return {}
        try:
            route = decode_raw(self._header.data.header).get("config") if self._header else None
            return attachments.extra_tokens(attached, route or {}, self._format, self._home)
        except (*_WRONG_SHAPE, ArithmeticError):
            raise EventError(next(iter(attached)), _MALFORMED) from None

    def _check_citation(self, anchor: _Anchor) -> None:
        """The harness throws on a bad one, though only the latest reply's chunks count."""
        row = anchor.message
        first = self._last_non_chunk.seq + 1 if self._last_non_chunk else 0
        if (
            row.data.usage
            and self._header
            and not cites_exactly(row.source_event_seqs, first, row.seq - 1)
        ):
            self._provider_tokens(anchor)

    def _provider_tokens(self, anchor: _Anchor) -> int:
        if anchor.provider_tokens is None:
            anchor.provider_tokens = self._price_stream(anchor)
        return anchor.provider_tokens

    def _price_stream(self, anchor: _Anchor) -> int:
        message = anchor.message
        chunks: Iterable[dict[str, Any]]
        if len(message.data.stream):
            chunks = stream_chunks(message.data.stream)
        elif len(message.source_event_seqs):
            chunks = cited_chunks(message, anchor.chunk_rows)
        else:
            return anchor.node_tokens
        try:
            blocks = reassemble(chunks)
            return content_tokens(blocks, self._format) + FEE if blocks else 0
        except _WRONG_SHAPE:
            raise EventError(message.seq, _MALFORMED) from None

    def _read_header(self, row: RequestHeader | None) -> tuple[int, object]:
        if row is None:
            return 0, None
        read = self._read_headers
        if row.seq not in read:
            if (text := bytes(row.data.header)) not in read:  # Each restart repeats the header.
                try:
                    header = decode_raw(row.data.header)
                    tokens = pricing.header_tokens(header, self._format)
                    read[text] = tokens, pricing.header_identity(header)
                except _WRONG_SHAPE:
                    raise EventError(row.seq, _MALFORMED) from None
            read[row.seq] = read[text]
        return read[row.seq]


def _usage_tokens(usage: events.Usage) -> int:
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return usage.input_tokens + cached + usage.output_tokens


def measure_log(log: Path | str) -> Measurement:
    """What the harness's `tokenMeter.measure` returns for a log as it stands."""
    reader = LogReader(log)
    meter = TokenMeter(reader.header.version, attachments.home_of(reader.path))
    reader.fold(meter.fold)
    reader.warn_if_torn()
    try:
        return meter.measure()
    except EventError as error:
        raise error.in_file(reader.path) from None
