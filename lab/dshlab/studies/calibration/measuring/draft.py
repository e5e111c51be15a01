"""Rows added to the end of a log: the session's own steps again, summaries and padding."""

from collections.abc import Iterable, Iterator
from typing import Any

from dshlab.log import events
from dshlab.log.compactions import compaction_events
from dshlab.log.formats import Format
from dshlab.log.rewriter import Event, decode_row
from dshlab.meter import pricing
from dshlab.repair.cures import blank_event
from dshlab.repair.renumbering import renumber_event
from dshlab.studies.calibration.measuring.session_index import Ending, IndexedStep, StepRow, prune

_MESSAGE_FEES = 2 * pricing.FEE


def text_of_price(tokens: int) -> str:
    """Text for a message that is priced at about this many tokens."""
    return "pad " * max(1, tokens - _MESSAGE_FEES)


def _report_usage(event: Event, tokens: int) -> None:
    """Set what the model reports, in a reply and in the chunks that it was streamed as."""
    usage, data = {"inputTokens": max(0, tokens), "outputTokens": 0}, event["data"]
    if event["type"] == "assistant/message":
        data["usage"] = usage
    for record in data.get("stream", [data]):
        if record.get("chunk", {}).get("type") == "usage":
            record["chunk"]["usage"] = usage


class Draft:
    """Each method yields the next rows, which must be consumed before another is called."""

    def __init__(self, ending: Ending, log_format: Format) -> None:
        self.seq = ending.shape.seq
        self._format = log_format
        self._turn, self._last_step = ending.turn, ending.last_step
        self._time_ms = ending.time_ms
        self._surface = list(ending.surface)
        self._fixed_nodes = ending.fixed_nodes

    def steps(self, steps: Iterable[IndexedStep]) -> Iterator[Event]:
        for step in steps:
            yield from self.step(step)

    def step(
        self,
        step: IndexedStep,
        *,
        pruned: bool = False,
        pasted_tokens: int = 0,
        context_tokens: int | None = None,
    ) -> Iterator[Event]:
        """Repeat a step. With `context_tokens`, the model's usage makes that the meter's total."""
        if step.opens_turn or not self._last_step:
            yield from self.end_turn()
            self._turn += 1
            yield self._event("turn/start", {"turn": self._turn})
        self._last_step += 1
        shift = self.seq - step.start_seq
        prices = [row.pruned_tokens if pruned else row.tokens for row in step.rows]
        # The meter adds the messages that the usage does not cover.
        reply = max(at for at, row in enumerate(step.rows) if row.kind is events.AssistantMessage)
        uncovered = sum(prices[reply + 1 :])
        if self._format.anchor_at_step_start:
            uncovered += sum(prices[:reply]) + pasted_tokens
        for row, price in zip(step.rows, prices, strict=True):
            event = self._repeated(row, shift)
            if price:
                self._surface.append((event["seq"], price))
            if pruned and row.repeats and row.kind is events.ToolResult:
                prune(event)
            if context_tokens is not None:
                _report_usage(event, context_tokens - uncovered)
            self.seq = row.end_seq + shift
            yield event
            if row.kind is events.StepStart and pasted_tokens:
                message = self._message(pasted_tokens, {"kind": "user"})
                self._surface.append((self.seq, pasted_tokens))
                yield self._event("user/message", message, surfaceOp="append")
                shift += 1

    def end_turn(self) -> Iterator[Event]:
        if self._last_step:
            self._last_step = 0
            yield self._event("turn/end", {"turn": self._turn, "reason": {"kind": "completed"}})

    def padding(self, until_seq: int) -> Iterator[Event]:
        while self.seq < until_seq:
            event = self._event("", {})
            blank_event(event)
            yield event

    def summary(self, tokens: int) -> Iterator[Event]:
        """Replace the conversation by a summary, with the events of a compaction between turns."""
        yield from self.end_turn()
        start, summary, message, end = compaction_events(
            self._format,
            self.seq,
            self._time_ms,
            name=f"stand-in-{self.seq}",
            text=text_of_price(tokens),
            hidden=self._surface[self._fixed_nodes :],
            author={"provider": "deepseek-official", "model": "deepseek-v4-flash"},
        )
        self._surface[self._fixed_nodes :] = [(message["seq"], tokens)]
        self.seq = end["seq"] + 1
        yield from (start, summary, message, end)

    def _repeated(self, row: StepRow, shift: int) -> Event:
        event = decode_row(row.line)
        assert event is not None
        if not row.repeats:
            blank_event(event)
        elif row.kind is events.UserMessage:
            event.pop("sourceEventSeqs", None)  # They may lie outside the step.
        renumber_event(event, lambda seq: seq + shift, self._format.version)
        event["time0" if "time0" in event else "time"] = self._time_ms
        data = event["data"]
        if "step" in data:
            data.update(turn=self._turn, step=self._last_step)
        if row.tokens:
            data.get("message", data)["id"] = f"repeated-{event['seq']}"
        return event

    def _message(self, tokens: int, source: dict[str, str]) -> dict[str, Any]:
        content = [{"type": "text", "text": text_of_price(tokens)}]
        return {"id": f"added-{self.seq}", "role": "user", "content": content, "source": source}

    def _event(self, kind: str, data: dict[str, Any], **envelope: object) -> Event:
        self.seq += 1
        return {"type": kind, "seq": self.seq - 1, "time": self._time_ms, "data": data, **envelope}
