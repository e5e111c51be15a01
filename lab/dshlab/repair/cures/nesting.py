"""Turns and steps as the strict releases demand them: opened, closed and numbered in order.

Importers and rewind plugins write messages outside any step, which the older releases let pass.
No message moves. Boundaries are added around them, and the numbers follow.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

from dshlab.diagnosis.reading import CHUNK_TYPES
from dshlab.log.errors import EventError
from dshlab.log.rewriter import Event, by_rows, decode_row
from dshlab.log.text import LogText
from dshlab.repair.cures import Cure, blank_event, header_with, plugin_source
from dshlab.repair.outcome import Change
from dshlab.repair.renumbering import (
    current_type,
    field_of,
    first_seq,
    flat_seqs,
    renumber_event,
    row_seq,
)
from dshlab.repair.results import NOT_STARTED

_IN_A_STEP = CHUNK_TYPES | {
    *("assistant/message", "assistant/attempt", "tool/call", "tool/result"),
    *("system/message", "developer/message"),
}
_IN_A_TURN = frozenset(
    {"request/header", "request/context", "tool/code-dispatch", "tool/code-dispatch-start"}
    | {"tool/ptc-dispatch", "tool/ptc-dispatch-start"}
)
_RETRIES = ("llm/retry", "llm/retry-started")
_NAME_THE_TURN = ("hook/invoked", "hook/result", "compaction/start", "compaction/end", *_RETRIES)


def nesting_cure(log: LogText, *, migrates: bool, lacks_system_message: bool) -> Cure:
    header = None
    if log.header.seed_length:
        trial, cut = _Nesting(log, migrates, lacks_system_message), log.header.seed_length
        deque(trial.edit(takewhile(lambda line: row_seq(line) <= cut, log.lines()), False), 0)
        header = header_with(log, seedLength=trial.new_seq(cut))
    nesting = _Nesting(log, migrates, lacks_system_message)
    return Cure(by_rows(nesting.edit), nesting.changes, header, old_seq=nesting.old_seq)


class _Nesting:
    def __init__(self, log: LogText, migrates: bool, lacks_system_message: bool) -> None:
        self.changes: list[Change] = []
        self._format = log.header.format
        self._is_strict = migrates or not self._format.chunks_are_events
        self._inserted_before: list[int] = []  # Old seqs, once for each new event.
        self._out: list[Event] = []
        self._seq = 0  # The old one, of the event in hand.
        self._time: Any = None  # Of the event before it.
        self._turn = self._step = 0  # The last numbers given out.
        # None while closed; else whether the log opened it, and so will close it.
        self._turn_is_own: bool | None = None
        self._step_is_own: bool | None = None
        self._has_stepped = self._is_renumbered = False
        self._lacks_system_message = lacks_system_message
        self._compaction: Event | None = None
        self._last_node: int | None = None
        self._markers: dict[int, int] = {}  # By the reply that each was split from.
        self._result_places: dict[int, Event] = {}
        self._attempt: list[int] = []
        self._attempt_is_over = False
        self._blocks: dict[str, Event] = {}  # The open step's calls that have no `tool/call` yet.
        self._call_seqs: dict[str, int] = {}

    def new_seq(self, seq: int) -> int:
        return seq + bisect_right(self._inserted_before, seq)

    def old_seq(self, seq: int) -> int:
        return bisect_left(range(seq), seq, key=self.new_seq)

    def edit(self, lines: Iterator[bytes], close: bool = True) -> Iterator[Event]:
        for line in lines:
            event = decode_row(line) or {}
            self._seq, time = row_seq(line), event.get("time", event.get("time0"))
            self._time = time if self._time is None else self._time
            self._take(event, current_type(event))
            self._time = time
            yield from self._out
            yield event
            self._out.clear()
        if close:
            self._seq += 1 + len(event["data"].get("dt", ())) if self._turn else 0
            self._close_added()
            yield from self._out

    def _take(self, event: Event, kind: str) -> None:
        """Queue what must come before the event, and bring the event in line."""
        is_replacement = isinstance(event.get("surfaceOp"), dict)
        if self._lacks_system_message and "surfaceOp" in event:
            self._add_system_message()
        if kind == "assistant/message" and is_replacement and self._is_strict:
            kind = self._convert_replacing_reply(event)
            is_replacement = kind == "user/message"
        if not self._make_room(event, kind, is_replacement):
            what = f"Set aside a {kind} that closes nothing."
            self.changes.append(Change("set-aside", self._seq, what, sets_aside=True))
            blank_event(event)
            kind = event["type"]
        cited = None
        if not is_replacement and kind in ("assistant/message", "tool/result"):
            cited = event.pop("sourceEventSeqs", None)  # They are known anew, and may be stale.
            if kind == "tool/result":
                self._start_call(event)
        renumber_event(event, self.new_seq, self._format.version)
        self._hide_markers_too(event)
        self._number(event, kind, is_replacement)
        self._cite(event, kind, is_replacement, cited)
        if "surfaceOp" in event and (not is_replacement or self._ends(event)[1] == self._last_node):
            self._last_node = event["seq"]

    def _make_room(self, event: Event, kind: str, is_replacement: bool) -> bool:
        """Open and close what the event needs. False for an end with no start."""
        needs_prompt = self._is_strict and not self._format.system_on_surface
        if kind == "turn/start":
            self._close_turn()
            self._turn, self._step, self._turn_is_own = self._turn + 1, 0, True
        elif kind == "step/start":
            self._close_step()
            self._need_turn()
            self._step, self._step_is_own = self._step + 1, True
        elif kind == "step/end":
            if self._step_is_own is None:
                return False
            self._step_is_own = None
        elif kind == "turn/end":
            if self._turn_is_own is None:
                return False
            self._close_step()
            self._close_compaction()
            self._turn_is_own = None
        elif kind == "compaction/start":
            if event["data"].get("turn") is None:
                self._close_added()
            self._close_compaction()
            self._compaction = event["data"]
        elif kind in ("compaction/end", "session/end-seed"):
            self._compaction = None
            if kind == "session/end-seed":
                self._close_added()
        elif kind in _IN_A_STEP and not (kind == "tool/result" and is_replacement):
            self._need_step()
        elif needs_prompt and kind == "user/message" and not self._has_stepped:
            self._need_step()  # Migration puts the system prompt in the first step, ahead of it.
        elif needs_prompt and kind == "request/header" and not self._step_is_own:
            self._need_step()  # And each change of the prompt in the step of its header.
        elif kind in _IN_A_TURN or kind == "tool/result":
            self._need_turn()
        self._has_stepped |= self._step_is_own is not None
        return True

    def _need_turn(self) -> None:
        if self._turn_is_own is None:
            self._close_compaction()
            self._turn, self._step, self._turn_is_own = self._turn + 1, 0, False
            self._insert("turn/start", {"turn": self._turn})
            self._note("add-turn", "Put events that lie outside any turn into a turn of their own.")

    def _need_step(self) -> None:
        if self._step_is_own is None:
            self._need_turn()
            self._step, self._step_is_own = self._step + 1, False
            self._insert("step/start", self._place())
            self._note("add-step", "Put events that lie outside any step into a step of their own.")

    def _close_step(self) -> None:
        if self._step_is_own is not None:
            if self._step_is_own:
                self._note("close-step", "Close a step that was left open.")
            self._insert("step/end", self._place())
            self._step_is_own = None

    def _close_turn(self) -> None:
        self._close_step()
        self._close_compaction()
        if self._turn_is_own is not None:
            if self._turn_is_own:
                self._note("close-turn", "Close a turn that was left open, as interrupted.")
            reason = {"kind": "interrupted" if self._turn_is_own else "completed"}
            self._insert("turn/end", {"turn": self._turn, "reason": reason})
            self._turn_is_own = None

    def _close_added(self) -> None:
        if self._turn_is_own is False:
            self._close_turn()
        elif self._step_is_own is False:
            self._close_step()

    def _close_compaction(self) -> None:
        if self._compaction is not None:
            self._insert("compaction/end", self._compaction | {"error": "interrupted"})
            self._note("close-compaction", "Close a compaction that was left open, as failed.")
            self._compaction = None

    def _number(self, event: Event, kind: str, is_replacement: bool) -> None:
        data = event.get("data")
        if not isinstance(data, dict):
            return
        place: Event = {}
        if kind == "tool/result" and is_replacement:  # It must repeat the result that it shortens.
            place = self._result_places.get(self._ends(event)[0], {})
        elif (
            kind in _IN_A_STEP
            or kind in ("step/start", "step/end")
            or (kind in _RETRIES and self._turn_is_own is not None)
        ):
            place = self._place()
        elif kind in ("turn/start", "turn/end") or (
            kind in _NAME_THE_TURN and data.get("turn") is not None and self._turn_is_own
        ):
            place = {"turn": self._turn}
        if kind == "tool/result":
            self._result_places[event["seq"]] = place
        if any(data.get(key) != number for key, number in place.items()):
            data |= place
            if not self._is_renumbered:
                self._note("number-turns", "Number the turns and steps from here on in order.")
                self._is_renumbered = True

    def _cite(self, event: Event, kind: str, is_replacement: bool, cited: Any) -> None:
        """A reply cites the chunks of its attempt, and a result its call."""
        data = field_of(event, "data")
        now = None
        if kind in CHUNK_TYPES:
            if self._attempt_is_over:
                self._attempt = []
            first = first_seq(event)
            self._attempt += range(first, first + 1 + len(field_of(data, "dt", ())))
            self._attempt_is_over = field_of(field_of(data, "chunk"), "type") == "finish"
        elif kind == "tool/call":
            self._blocks.pop(data["callId"], None)
            self._call_seqs[data["callId"]] = event["seq"]
        elif kind == "tool/result" and not is_replacement:
            call_seq = self._call_seqs.get(_call_id(event))
            now = None if cited is None or call_seq is None else [call_seq]
        elif kind == "assistant/message" and not is_replacement:
            now = [] if cited == [] else self._attempt or None
            content = field_of(field_of(data, "message", data), "content")
            self._blocks |= {b["id"]: b for b in content if field_of(b, "type") == "tool-call"}
        if kind in ("step/end", "turn/end", "assistant/message", *_RETRIES):
            self._attempt = []
        if kind == "step/start":
            self._attempt, self._blocks, self._call_seqs = [], {}, {}
        if now is not None and (kind == "tool/result" or self._format.chunks_are_events):
            event["sourceEventSeqs"] = now
        if (now or []) != self._renumbered(cited):
            self._note("cite", "Make a reply cite its own chunks, or a result its own call.")

    def _renumbered(self, cited: Any) -> list[int] | None:
        with suppress(EventError):
            return [*map(self.new_seq, flat_seqs(cited or [], self._seq))]
        return None

    def _start_call(self, result: Event) -> None:
        """Only a result that says so may answer a call that never started."""
        block = self._blocks.pop(_call_id(result), None)
        if block and field_of(result["data"].get("error"), "code") != NOT_STARTED.code:
            fields = {"name": block.get("name"), "arguments": block.get("arguments")}
            self._insert("tool/call", {**self._place(), "callId": block["id"], **fields})
            self._note("add-call", "Add the tool/call that a result lacks, made from its block.")

    def _add_system_message(self) -> None:
        self._need_step()
        source = {"kind": "plugin", "plugin": "@deepseek-ai/dsh-system-prompt"}
        source = {"kind": "system-prompt"} if self._format.version >= 4 else source
        message = {"id": "repaired-system", "role": "system", "content": [], "source": source}
        self._insert("system/message", {**self._place(), "message": message})["surfaceOp"] = (
            "append"
        )
        self._lacks_system_message = False
        self._note("add-system-message", "Add the empty system message that must come first.")

    def _convert_replacing_reply(self, event: Event) -> str:
        """Only a user message may replace others. Releases before 0.2.1 send it, though empty."""
        message = field_of(event["data"], "message", event["data"])
        empty = {
            "role": "user",
            "content": [],
            "source": plugin_source("rewind", self._format.version),
        }
        if not message["content"]:
            event |= {"type": "user/message", "data": {"id": f"rewind-{self._seq}", **empty}}
            what = "Turn a rewind marker into an empty user message. What it hid stays hidden."
            self._note("convert-rewind", what)
            return "user/message"
        self._need_step()
        marker = {"type": "user/message", "seq": self._seq, "surfaceOp": event["surfaceOp"]}
        marker["sourceEventSeqs"] = event.pop("sourceEventSeqs", None)
        renumber_event(marker, self.new_seq, self._format.version)
        self._hide_markers_too(marker)
        if self._ends(marker)[1] != self._last_node:
            raise EventError(
                self._seq, "edits an earlier reply, which newer formats cannot express"
            )
        added = self._insert("user/message", {"id": f"rewind-{self._seq}", **empty})
        added |= {key: marker[key] for key in ("surfaceOp", "sourceEventSeqs")}
        event["surfaceOp"] = "append"
        self._markers[self.new_seq(self._seq)] = added["seq"]
        self._note("convert-rewind", "Hide what an edited reply replaces, and then add the reply.")
        return "assistant/message"

    def _hide_markers_too(self, event: Event) -> None:
        """A range that holds a reply holds the marker that was split from it."""
        if not self._markers:
            return

        def widened(seqs: list[int]) -> list[int]:
            return [n for seq in seqs for n in (self._markers.get(seq), seq) if n is not None]

        if isinstance(operation := event.get("surfaceOp"), dict):
            start = self._format.replace_keys[0]
            operation[start] = self._markers.get(operation[start], operation[start])
            event["sourceEventSeqs"] = widened(event["sourceEventSeqs"])
        elif isinstance(data := event.get("data"), dict) and "shadowedSeqs" in data:
            data["shadowedSeqs"] = widened(data["shadowedSeqs"])
            data["shadowedRange"]["start"] = data["shadowedSeqs"][0]

    def _ends(self, event: Event) -> list[Any]:
        return [event["surfaceOp"].get(key) for key in self._format.replace_keys]

    def _place(self) -> Event:
        return {"turn": self._turn, "step": self._step}

    def _insert(self, event_type: str, data: Event) -> Event:
        event = {
            "type": event_type,
            "seq": self.new_seq(self._seq),
            "time": self._time,
            "data": data,
        }
        self._inserted_before.append(self._seq)
        self._out.append(event)
        return event

    def _note(self, kind: str, description: str) -> None:
        self.changes.append(Change(kind, self._seq, description))


def _call_id(result: Event) -> Any:
    data = result["data"]
    return field_of(field_of(field_of(data, "message"), "source"), "callId", data.get("callId"))
