"""Turns, steps, tools, restarts, compactions and faults, written to a plan."""

from collections.abc import Iterator
from itertools import accumulate

import msgspec

from dshlab.synth import shape
from dshlab.synth.pen import Pen
from dshlab.synth.plan import Era, SessionPlan
from dshlab.synth.recipe import Recipe
from dshlab.synth.reply import TOOL_NAME, GeneratedReply, framing_chunks

_ROUTE = b'"provider":"deepseek-official","model":"deepseek-v4-flash"'
_COMPLETED = b'{"kind":"completed"}'
_CRASH = (
    b'{"kind":"error","error":{"message":"Cannot read properties of undefined '
    b'(reading \'prepare\')","code":"UNKNOWN"}}'
)
_REJECTED = (
    b'{"kind":"error","error":{"message":"A tool call has no result.",'
    b'"code":"INVALID_REQUEST","status":400}}'
)
_HEADER_TOKENS = 9_000  # More than the header's price, so that usage is the meter's baseline.
_MAX_LOAN_EVENTS = 50


class SessionWriter:
    def __init__(self, recipe: Recipe, pen: Pen) -> None:
        self.turn = 0
        self.fork_seqs: list[int] = []
        self._recipe = recipe
        self._pen = pen
        self._cold = False
        self._prestep_ms = 0
        self._header_reason = b"initial"
        self._text_scale = 1.0
        self._system = pen.passage(min(1_500, recipe.seq))
        self._system_tokens = 0
        self._tool_description = pen.passage(min(4_000, recipe.seq))

    def write(self, plan: SessionPlan) -> Iterator[int]:
        """Write the session, yielding the seq reached after each turn."""
        self._pen.event(b"permission/preset", b'{"preset":"workspace-write"}')
        self._pen.event(b"sandbox/mode", b'{"mode":"workspace-write"}')
        self._pen.event(b"approval/policy", b'{"policy":"ask"}')
        for era in plan.eras:
            if era is not plan.eras[0]:
                self._compact()
            self._text_scale = era.text_scale
            sizes = self._reply_sizes(era)
            for steps in era.turns:
                if self.turn + 1 in plan.restarts_before:
                    self._restart()
                prompt = self._open_turn()
                for number, calls in enumerate(steps, 1):
                    step = self._open_step(number, prompt if number == 1 else None)
                    self._finish_step(step, calls, *next(sizes))
                self._close_turn(_COMPLETED)
                yield self._pen.seq
        self._plant_fault()
        self._pen.flush()

    def _reply_sizes(self, era: Era) -> Iterator[tuple[int, int]]:
        """Each step's chunks and padding events. Between them they use up the era's spare seq."""
        calls = [count for steps in era.turns for count in steps]
        weights = [shape.STEP_DELTAS.draw(self._pen.rng) for _ in calls]
        total_weight = sum(weights)
        spent = 0
        for count, weight, reached in zip(calls, weights, accumulate(weights), strict=True):
            due = era.spare_events * reached // total_weight - spent
            least = framing_chunks(count)
            if not self._pen.format.chunks_are_events:
                size = least + int(weight * era.step_deltas / shape.STEP_DELTAS.mean), due
            elif due >= least:
                size = due, 0
            elif era.spare_events - spent >= least and due > -_MAX_LOAN_EVENTS:
                due = least  # Borrowed from the steps that follow.
                size = due, 0
            else:  # No room to stream this reply.
                due = due if reached == total_weight else 0
                size = 0, due
            spent += due
            yield size

    def _open_turn(self) -> tuple[bytes, int]:
        pen = self._pen
        self.turn += 1
        pen.time_ms += 5_000 + int(pen.rng.random() * 120_000)
        text = pen.passage(shape.PROMPT_DELTAS.draw(pen.rng) * self._text_scale)
        prompt = self._message(b"user", text.text, b'{"kind":"user"}')
        splice = b'{"target":"next-turn","start":0,%s}'
        pen.event(b"agent/inbox/spliced", splice % (b'"inserted":[%s]' % prompt))
        start_seq = pen.event(b"turn/start", b'{"turn":%d}' % self.turn)
        pen.event(b"agent/inbox/spliced", splice % b'"removedCount":1,"inserted":[]')
        recipe = self._recipe
        cold_ms = recipe.cold_prestep_ms + recipe.cold_us_per_seq * start_seq / 1_000
        self._prestep_ms = round(cold_ms if self._cold else recipe.warm_prestep_ms)
        self._cold = False
        return prompt, text.tokens + 8

    def _open_step(self, number: int, prompt: tuple[bytes, int] | None) -> bytes:
        pen = self._pen
        step = b'"turn":%d,"step":%d' % (self.turn, number)
        pen.time_ms += self._prestep_ms if prompt else 5
        pen.event(b"step/start", b"{%s}" % step)
        if self._header_reason == b"initial" and pen.format.system_on_surface:
            self._write_system_message(step)
        if prompt:
            pen.node(b"user/message", *prompt)
        if self._header_reason:
            self._write_request_header()
        pen.flush()
        return step

    def _finish_step(self, step: bytes, calls: int, chunks: int, padding: int) -> None:
        pen = self._pen
        reply = GeneratedReply(pen, step, streamed=chunks > 0)
        reply.write(chunks or framing_chunks(calls), calls, _HEADER_TOKENS)
        for call_id, arguments in reply.calls:
            call_seq = self._write_call(step, call_id, arguments)
            pen.flush()
            self._write_result(step, call_id, call_seq)
        for _ in range(padding):
            pen.event(b"todo/write", b'{"todos":[]}')
        pen.event(b"step/end", b"{%s}" % step)

    def _close_turn(self, reason: bytes) -> None:
        self._pen.event(b"turn/end", b'{"turn":%d,"reason":%s}' % (self.turn, reason))
        self._pen.flush()

    def _write_call(self, step: bytes, call_id: bytes, arguments: bytes) -> int:
        data = b'{%s,"callId":"%s","name":"%s","arguments":"%s"}'
        return self._pen.event(b"tool/call", data % (step, call_id, TOOL_NAME, arguments))

    def _write_result(self, step: bytes, call_id: bytes, call_seq: int) -> None:
        pen = self._pen
        pen.time_ms += 10 + int(pen.rng.random() * 900)
        if self._recipe.result_tokens is None:
            output = pen.passage(shape.RESULT_DELTAS.draw(pen.rng) * self._text_scale)
        else:
            output = pen.passage_of(self._recipe.result_tokens)
        body = b'"toolCallId":"%s","content":[{"type":"text","text":"%s"}],"isError":false' % (
            call_id,
            output.text,
        )
        tokens = output.tokens + 8
        if pen.format.tool_result_blocks:
            body = b'"role":"user","content":[{"type":"tool-result",%s}]' % body
            tokens += 4
        else:
            body = b'"role":"tool",%s' % body
        data = b'{%s,"message":{"source":{"kind":"tool","callId":"%s"},%s,"id":"%s"}}'
        pen.node(
            b"tool/result", data % (step, call_id, body, pen.new_id()), tokens, b"[%d]" % call_seq
        )

    def _message(self, role: bytes, text: bytes, source: bytes) -> bytes:
        template = b'{"id":"%s","role":"%s","content":[{"type":"text","text":"%s"}],"source":%s}'
        return template % (self._pen.new_id(), role, text, source)

    def _write_system_message(self, step: bytes) -> None:
        source = b'{"kind":"plugin","plugin":"@deepseek-ai/dsh-system-prompt"}'
        if self._recipe.format >= 4:
            source = b'{"kind":"system-prompt"}'
        message = self._message(b"system", self._system.text, source)
        self._system_tokens = self._system.tokens + 4
        self._pen.node(
            b"system/message", b'{%s,"message":%s}' % (step, message), self._system_tokens
        )

    def _write_request_header(self) -> None:
        pen = self._pen
        system = b"" if pen.format.system_on_surface else b'"system":"%s",' % self._system.text
        tools = b'[{"name":"%s","description":"%s","parameters":{"type":"object"}}]' % (
            TOOL_NAME,
            self._tool_description.text,
        )
        data = b'{"header":{"config":{%s},%s"tools":%s},"reason":"%s"}'
        pen.event(b"request/header", data % (_ROUTE, system, tools, self._header_reason))
        if self._header_reason == b"initial":
            pen.event(b"request/context", b'{%s,"contextWindow":1000000}' % _ROUTE)
        self._header_reason = b""

    def _restart(self) -> None:
        self._pen.time_ms += 3_600_000
        is_fork = len(self.fork_seqs) < self._recipe.forks
        is_marked = is_fork and not self._pen.format.cut_in_header
        seq = self._pen.event(b"session/end-seed", b'{"inherited":true}' if is_marked else b"{}")
        if is_fork:
            self.fork_seqs.append(seq)
        self._pen.flush()
        self._cold = True
        self._header_reason = b"resume"

    def _compact(self) -> None:
        """Replace the whole surface, but for the system message, with a summary."""
        pen = self._pen
        kept = int(pen.format.system_on_surface)
        shadowed = pen.surface[kept:]
        ends = (shadowed[0], shadowed[-1])
        compaction = b'"compactionId":"%s"' % pen.new_id()
        summary = pen.passage(min(1_000, 20 * len(shadowed)) * self._text_scale)
        start_seq = pen.event(b"compaction/start", b'{%s,"turn":null}' % compaction)
        pen.time_ms += 15_000
        summary_seq = pen.event(
            b"compaction/summary",
            b'{%s,"summary":[{"type":"text","text":"%s"}],"shadowedRange":{"start":%d,"end":%d},'
            b'"shadowedSeqs":%s,"shadowedTokenCount":%d,%s}'
            % (
                *(compaction, summary.text, *ends, msgspec.json.encode(shadowed)),
                *(pen.surface_tokens - self._system_tokens, _ROUTE),
            ),
        )
        kind = (
            b'"compact-checkpoint"' if self._recipe.format >= 4 else b'"plugin","plugin":"compact"'
        )
        message = self._message(b"user", summary.text, b'{"kind":%s,%s}' % (kind, compaction))
        envelope = {
            "sourceEventSeqs": [start_seq, summary_seq, *shadowed],
            "surfaceOp": {"op": "replace", **dict(zip(pen.format.replace_keys, ends, strict=True))},
        }
        pen.surface[kept:] = [
            pen.event(b"user/message", message, b"," + msgspec.json.encode(envelope)[1:-1])
        ]
        pen.surface_tokens = self._system_tokens + summary.tokens + 8
        pen.event(b"compaction/end", b'{%s,"turn":null}' % compaction)
        pen.flush()

    def _plant_fault(self) -> None:
        pen = self._pen
        fault = self._recipe.fault
        if fault in ("stalled-turn", "open-turn"):
            self._restart()
            self._open_turn()
        if fault == "stalled-turn":  # Killed; the next load closes the turn with a copied time.
            self._close_turn(b'{"kind":"interrupted"}')
            self._restart()
        if fault == "dangling-call":  # The scheduler throws on the first of two calls.
            step = self._open_step(1, self._open_turn())
            reply = GeneratedReply(pen, step, streamed=not pen.format.chunks_are_events)
            reply.write(framing_chunks(2), 2, _HEADER_TOKENS)
            self._write_call(step, *reply.calls[0])
            pen.event(b"step/end", b"{%s}" % step)
            self._close_turn(_CRASH)
            pen.event(b"step/end", b"{%s}" % self._open_step(1, self._open_turn()))
            self._close_turn(_REJECTED)
