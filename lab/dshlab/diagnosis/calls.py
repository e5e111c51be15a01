"""Tool calls against their results, step by step."""

from collections.abc import Callable
from typing import Any

import msgspec

from dshlab.diagnosis.refusals import Refusals
from dshlab.diagnosis.rules.migrating import is_recovery_id
from dshlab.diagnosis.shapes import loosened, same
from dshlab.diagnosis.step_screen import as_event
from dshlab.log import events

NOT_STARTED_TEXT = (
    "The tool call was interrupted before the Harness recorded it as started. "
    "Retry it if it is still needed."
)
_RECOVERY_CODES = ("TOOL_NOT_STARTED", "TOOL_OUTCOME_UNKNOWN")


class AnnouncedCall(msgspec.Struct, gc=False):
    id: str
    name: object
    message_seq: int  # Of the assistant message that announced it, in this turn and step.
    turn: int
    step: int
    call_seq: int | None = None
    late_result: Any = None  # The row.
    arguments: object = None  # Only while it waits.


class PoisonedStep(msgspec.Struct):
    calls: list[AnnouncedCall]  # In the order in which the model announced them.
    results_before_seq: int  # Where their results belong.
    results_time: float
    turn_end: events.TurnEnd | None = None
    later_failures: list[events.TurnEnd] = []


class Calls:
    def __init__(self, refusals: Refusals, version: int, row_before: Callable[[Any], Any]) -> None:
        self.poisoned: list[PoisonedStep] = []
        self.waiting: dict[str, AnnouncedCall] = {}  # At a log's end: those of its open tail.
        self.recovered_seqs: list[int] = []  # Of results that stand in for lost ones.
        self.blocks = self.calls = self.results = 0
        self._refusals = refusals
        self._version = version
        self._row_before = row_before
        self._dangling: dict[str, dict[tuple[int, int], AnnouncedCall]] = {}  # By id, then by step.
        self._repeated: set[str] = set()
        self.unfamiliar_ids: set[str] = set()  # Of blocks that may be a new kind of call.
        self._crashed: list[PoisonedStep] = []  # Those of the open turn.
        self._interposed: tuple[int, float] | None = None

    def interpose(self, row: Any) -> None:
        """A message while calls wait. Their results must come before it on the surface."""
        if not self._interposed:
            self._interposed = row.seq, self._row_before(row).time

    def announce(self, row: Any, block: Any) -> None:
        self.blocks += 1
        call_id, data = block.id, row.data
        if type(call_id) is not str or not call_id:
            return  # It is a fault of the row by itself.
        if call_id in self.waiting:
            self._refusals.add("call-id-repeated", row, call_id)
            self._repeated.add(call_id)
        else:
            self.waiting[call_id] = AnnouncedCall(
                call_id, block.name, row.seq, data.turn, data.step, None, None, block.arguments
            )

    def start(self, row: Any) -> bool:
        """Says whether it comes late, for a step that has closed."""
        self.calls += 1
        self._interposed = None
        data = row.data
        call = self.waiting.get(data.call_id)
        if call and call.call_seq is None:
            call.call_seq = row.seq
            is_same = call.arguments == data.arguments or same(call.arguments, data.arguments)
            if is_same and call.name == data.name:
                return False
        elif late := self._dangling_call(data.call_id, data):
            late.call_seq = late.call_seq or row.seq
            return True
        if data.call_id and data.call_id not in self._repeated:
            self._refuse("call-differs", row, str(data.call_id))
        return False

    def answer(self, row: Any) -> AnnouncedCall | None:
        self.results += 1
        self._interposed = None
        data = row.data
        call_id = data.message.source.call_id
        if data.error and getattr(data.error, "code", None) in _RECOVERY_CODES:
            self.recovered_seqs.append(row.seq)
        if call := self.waiting.pop(call_id, None):
            if call.call_seq is None and not self._is_not_started_result(row):
                self._refusals.add("result-before-call", row, call_id)
        elif call := self._dangling_call(call_id, data):
            call.late_result = row
            del self._dangling[call_id][call.turn, call.step]
        elif call_id and call_id not in self._repeated:
            self._refuse("result-without-call", row, str(call_id))
        return call

    def _refuse(self, rule_name: str, row: Any, call_id: str) -> None:
        self._refusals.add(rule_name, row, call_id, is_unfamiliar=call_id in self.unfamiliar_ids)

    def close_step(self, closer: Any) -> None:
        """For a step that ends while calls wait."""
        place = self._interposed or (closer.seq, self._row_before(closer).time)
        step = PoisonedStep(list(self.waiting.values()), *place)
        self.poisoned.append(step)
        self._crashed.append(step)
        self._refusals.add("call-unanswered", closer)
        self.waiting.clear()
        self._interposed = None
        for call in step.calls:
            call.arguments = None
            self._dangling.setdefault(call.id, {})[call.turn, call.step] = call

    def cross_turn_boundary(self, row: Any) -> None:
        """For a log that has a poisoned step."""
        crashed, self._crashed = self._crashed, []
        if isinstance(end := as_event(row), events.TurnEnd):
            for step in crashed:
                step.turn_end = end
            if not crashed and end.data.reason.error:
                self.poisoned[-1].later_failures.append(end)

    def _dangling_call(self, call_id: str, late: Any) -> AnnouncedCall | None:
        """The call of a closed step that a later event is for. Ids may be reused between steps."""
        if not (candidates := self._dangling.get(call_id)):
            return None
        return candidates.get((late.turn, late.step)) or next(reversed(candidates.values()))

    def _is_not_started_result(self, row: Any) -> bool:
        """The one result that needs no `tool/call`: the harness's own, to the letter."""
        error, message = row.data.error, row.data.message
        result = message if self._version >= 4 else message.content[0]
        named = getattr(error, "name", None), getattr(error, "code", None)
        if named != ("ToolNotStartedError", "TOOL_NOT_STARTED") or result.is_error is not True:
            return False
        if row.source_event_seqs is not None:
            return False
        if message.id == f"forked-tool-result-{message.source.call_id}-{row.seq}":
            return self._version >= 3
        texts = [(block.type, block.text) for block in loosened(result.content)]
        return is_recovery_id(message) and texts == [("text", NOT_STARTED_TEXT)]
