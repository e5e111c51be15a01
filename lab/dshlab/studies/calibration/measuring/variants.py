"""One session at any seq and with any context, written as edits of its log."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from dshlab.log.rewriter import Event, decode_row, header_line, rewrite
from dshlab.log.text import LogText
from dshlab.meter import pricing
from dshlab.studies.calibration.measuring.draft import Draft
from dshlab.studies.calibration.measuring.session_index import (
    SIZE_SPACING,
    Ending,
    IndexedStep,
    SessionIndex,
    is_cut,
    read_ending,
)
from dshlab.studies.calibration.measuring.stretches import Stretch, Stretches
from dshlab.studies.calibration.records import Shape

# How far to look. The largest sessions reported have about a million seq where each streamed
# chunk is an event, and 85,000 where it is not.
_LARGEST_SEQ_WITH_CHUNKS, _LARGEST_SEQ = 1_000_000, 100_000
_MAX_EXTENSION_BYTES = 128 * 2**20
# The summary in the field logs has 2,600 tokens. A small context can only have a smaller one.
_SUMMARY_TOKENS, _LARGEST_SUMMARY_SHARE = 2_600, 0.2
_SMALLEST_CONVERSATION_TOKENS = 300
_FRAMING_SEQ = 10  # The events of a summary, and of the turns on either side of it.


@dataclass(frozen=True, slots=True)
class Variant:
    shape: Shape
    write: Callable[[Path], None]


class Variants:
    """`stock_limit_tokens` is where the harness compacts by itself: no context is made larger."""

    def __init__(
        self, index: SessionIndex, whole: Ending, stock_limit_tokens: int, *, pruned: bool
    ) -> None:
        self.whole = whole
        self.line = index.context_line(whole)
        self._index, self._format = index, index.header.format
        self._stretches = Stretches(index.steps, pruned=pruned)
        self._first = read_ending(index.log, index.first_rows)
        # A little under the limit, so that the harness does not compact in a timed turn.
        self._largest_tokens = self.line.surface_of(0.98 * stock_limit_tokens)

    def present(self) -> Variant:
        return self._variant(self.whole, self.whole.shape, lambda draft: ())

    def grown_to(self, seq: int) -> Variant:
        """The whole session after it has grown, with no compaction but the harness's own."""
        if seq <= self.whole.shape.seq:
            return self.present()
        steps = self._steps_within(seq - self.whole.shape.seq - 2)
        prices = [price for step in steps for price in step.prices()]
        nodes = self.whole.shape.nodes + len(prices)
        tokens = self.whole.shape.surface_tokens + sum(prices)
        if tokens > self._largest_tokens:
            return self.compacted(seq, self._largest_tokens)

        def rows(draft: Draft) -> Iterator[Event]:
            yield from draft.steps(steps)
            yield from draft.end_turn()
            yield from draft.padding(seq)

        return self._variant(self.whole, self._shape(seq, nodes, tokens), rows)

    def prefixes(self) -> list[Variant]:
        """The session never compacted, cut short or extended, in ascending sizes.

        The harness closes the open turn of a prefix when it loads it, as it does after a crash.
        """
        index = self._index
        own = [
            Variant(cut.shape, self._writer(index.log, cut.rows, cut.shape.seq, lambda: ()))
            for cut in index.cuts
        ]
        start = self.whole
        if index.uncompacted_rows != self.whole.rows:
            start = read_ending(index.log, index.uncompacted_rows or index.first_rows)
        return [*own, *self._extensions(start, own[-1].shape.seq if own else 0)]

    def contexts(self, planned: Shape) -> list[Variant]:
        """Sessions of the planned seq, from nearly empty to nearly as full as `planned`."""
        fixed = self.whole.fixed_surface_tokens
        found: list[Variant] = []
        tokens = float(_SMALLEST_CONVERSATION_TOKENS)
        while not found or fixed + tokens < planned.surface_tokens:
            found.append(self.compacted(planned.seq, round(fixed + tokens)))
            tokens *= SIZE_SPACING
        return found

    def compacted(self, seq: int, surface_tokens: int) -> Variant:
        """A session of this seq whose context is a summary and a crowded stretch of steps."""
        room = surface_tokens - self.whole.fixed_surface_tokens
        tokens = room - summary_tokens(room)
        nodes = self._stretches.crowded_nodes(tokens)
        stretch = self._stretches.fullest(tokens, nodes, seq - self._first.shape.seq - _FRAMING_SEQ)
        start = self.start_for(seq - stretch.length_seq)
        surface_tokens += start.fixed_surface_tokens - self.whole.fixed_surface_tokens
        return self._refilled(
            start, seq, stretch, surface_tokens, self.line.context_of(surface_tokens)
        )

    def start_for(self, seq: int) -> Ending:
        """The whole session if it ends before this seq, else its first step."""
        return self.whole if self.whole.shape.seq + _FRAMING_SEQ <= seq else self._first

    def length_seq(self, tokens: int, nodes: int) -> int:
        return self._stretches.fullest(tokens, nodes, _LARGEST_SEQ_WITH_CHUNKS).length_seq

    def refilled(self, start: Ending, seq: int, largest: Shape, context_tokens: int) -> Variant:
        """Grow a log to this seq, and end it as it would be after further compactions."""
        surface_tokens = self._room_in(start, largest)
        room = surface_tokens - start.fixed_surface_tokens
        stretch = self._stretches.fullest(
            room - summary_tokens(room),
            largest.nodes - start.fixed_nodes - 1,
            seq - start.shape.seq - _FRAMING_SEQ,
        )
        return self._refilled(start, seq, stretch, surface_tokens, context_tokens)

    def topped_up(
        self, start: Ending, largest: Shape, context_tokens: int, *, within_seq: int, pad: bool
    ) -> Variant:
        """Add steps until the context is as full as `largest`, and a long paste if they run out."""
        missing = self._room_in(start, largest) - start.shape.surface_tokens
        stretch = self._stretches.fullest(
            missing, largest.nodes - start.shape.nodes - 1, within_seq - start.shape.seq
        )
        pasted = missing - stretch.tokens if missing - stretch.tokens > 2 * pricing.FEE else 0

        def rows(draft: Draft) -> Iterator[Event]:
            yield from self._stretch_rows(draft, stretch, context_tokens, pasted)
            yield from draft.padding(within_seq if pad else 0)

        shape = Shape(
            max(within_seq if pad else 0, start.shape.seq + stretch.length_seq),
            start.shape.nodes + stretch.nodes + bool(pasted),
            start.shape.surface_tokens + stretch.tokens + pasted,
            context_tokens,
        )
        return self._variant(start, shape, rows)

    def _room_in(self, start: Ending, largest: Shape) -> int:
        """The surface that fits in the context of `largest`, beside the tools that a log lists."""
        tools_tokens = pricing.header_tokens(start.request_header, self._format)
        return min(largest.surface_tokens, largest.context_tokens - tools_tokens)

    def _refilled(
        self, start: Ending, seq: int, stretch: Stretch, surface_tokens: int, context_tokens: int
    ) -> Variant:
        summary = max(1, surface_tokens - start.fixed_surface_tokens - stretch.tokens)

        def rows(draft: Draft) -> Iterator[Event]:
            yield from draft.steps(
                self._steps_within(seq - stretch.length_seq - draft.seq - _FRAMING_SEQ)
            )
            yield from draft.summary(summary)
            yield from self._stretch_rows(draft, stretch, context_tokens)
            yield from draft.padding(seq)

        nodes = start.fixed_nodes + 1 + stretch.nodes
        return self._variant(start, Shape(seq, nodes, surface_tokens, context_tokens), rows)

    def _stretch_rows(
        self, draft: Draft, stretch: Stretch, context_tokens: int, pasted_tokens: int = 0
    ) -> Iterator[Event]:
        for number, step in enumerate(self._stretches.steps_of(stretch), 1):
            yield from draft.step(
                step,
                pruned=self._stretches.pruned,
                pasted_tokens=pasted_tokens if number == 1 else 0,
                context_tokens=context_tokens if number == stretch.steps else None,
            )
        yield from draft.end_turn()

    def _steps_within(self, length_seq: int) -> list[IndexedStep]:
        """Steps in their order, less those that would pass the length."""
        chosen, passed_over = [], 0
        for step in self._stretches.steps_from(0):
            if step.length_seq <= length_seq:
                chosen.append(step)
                length_seq, passed_over = length_seq - step.length_seq, 0
            elif (passed_over := passed_over + 1) >= len(self._index.steps):
                break
        return chosen

    def _extensions(self, start: Ending, last_cut_seq: int) -> Iterator[Variant]:
        largest_seq = _LARGEST_SEQ_WITH_CHUNKS if self._format.chunks_are_events else _LARGEST_SEQ
        largest_seq = max(largest_seq, 2 * self._index.session_seq)
        first = self._index.uncompacted_steps % len(self._index.steps)
        seq, nodes, tokens = start.shape.seq, start.shape.nodes, start.shape.surface_tokens
        added_bytes, turn_is_open = 0, bool(start.last_step)

        def cut_at(end_seq: int) -> Callable[[Draft], Iterator[Event]]:
            def rows(draft: Draft) -> Iterator[Event]:
                for event in draft.steps(self._stretches.steps_from(first)):
                    yield event
                    if draft.seq >= end_seq:
                        return

            return rows

        for step in self._stretches.steps_from(first):
            if step.opens_turn or not turn_is_open:
                seq += 1 + turn_is_open
            shift, turn_is_open = seq - step.start_seq, True
            for row in step.rows:
                seq, added_bytes = row.end_seq + shift, added_bytes + len(row.line)
                nodes, tokens = nodes + bool(row.tokens), tokens + row.tokens
                if seq > largest_seq or added_bytes > _MAX_EXTENSION_BYTES:
                    return
                if is_cut(row.kind, seq, last_cut_seq):
                    last_cut_seq = seq
                    if tokens > self._largest_tokens:
                        yield self.compacted(seq, self._largest_tokens)
                    else:
                        yield self._variant(start, self._shape(seq, nodes, tokens), cut_at(seq))

    def _shape(self, seq: int, nodes: int, surface_tokens: int) -> Shape:
        return Shape(seq, nodes, surface_tokens, self.line.context_of(surface_tokens))

    def _variant(
        self, start: Ending, shape: Shape, rows: Callable[[Draft], Iterable[Event]]
    ) -> Variant:
        def added() -> Iterable[Event]:
            return rows(Draft(start, self._format))

        return Variant(shape, self._writer(start.log, start.rows, start.shape.seq, added))

    def _writer(
        self, log: Path, rows: int, own_seq: int, added: Callable[[], Iterable[Event]]
    ) -> Callable[[Path], None]:
        def write(path: Path) -> None:
            text = LogText(log)
            header = decode_row(header_line(text)) or {}
            # A log that is cut inside a fork's inherited events is no fork.
            if log == self._index.log and own_seq < (self._index.fork_seq or 0):
                header.pop("seedLength", None)
                if "isSeeded" in header:
                    header["isSeeded"] = False
            with path.open("wb") as file:
                edit = lambda lines: chain(islice(lines, rows), added())  # noqa: E731
                rewrite(text, file, edit, header=header, level=1)

        return write


def summary_tokens(conversation_tokens: int) -> int:
    return min(_SUMMARY_TOKENS, round(_LARGEST_SUMMARY_SHARE * conversation_tokens))
