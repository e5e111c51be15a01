"""Each row against the rules, in one pass: its own fields, then its place in turns and steps."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from math import inf
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from dshlab.diagnosis import replies, rules, side_events
from dshlab.diagnosis.calls import Calls
from dshlab.diagnosis.fields import field_refusals, in_current_spelling
from dshlab.diagnosis.reading import CHUNK_TYPES, LooseRun, known_rows
from dshlab.diagnosis.references import References
from dshlab.diagnosis.refusals import Refusal, Refusals
from dshlab.diagnosis.shapes import NULL, Loose
from dshlab.log.header import Header
from dshlab.log.known_types import NEWER_TYPES, may_be_newer_stock

Handler = Callable[[Any], object]

# What a rule can raise on a row with a wrong field, then or later. The field is reported by itself.
_MALFORMED = (AttributeError, TypeError, LookupError, ValueError)
# After an unfamiliar value in one of these fields, the state that those rules test is not known.
_RULES_THAT_FOLLOW = {
    "surfaceOp": ("not-on-surface", "uncited-node", "shadowed-seqs", "other-range", "rewind"),
    "target": ("inbox-order",),
}


class _Handlers(dict[type, Handler]):
    def __init__(self, for_type: Callable[[str], Handler], loose: Handler) -> None:
        super().__init__({Loose: loose, LooseRun: loose})
        self._for_type = for_type

    def __missing__(self, kind: Any) -> Handler:
        return self.setdefault(kind, self._for_type(kind.type))


class Checker:
    def __init__(self, header: Header) -> None:
        self._version = version = header.version
        self.refusals = refusals = Refusals(version)
        self.last_seq_of_unknown: dict[str, int] = {}  # By type, ignorable or not.
        self.last_turn_end_seq = -1
        self.turn_start: Any = None  # Of the open turn.
        self.route: Any = None  # The `config` of the last request.
        self._chunks = replies.ChunkEvents(refusals, header.seed_length)
        self.calls = Calls(refusals, version, self._row_before)
        self.references = References(refusals, version, self._chunks.is_chunk)
        self._compactions = side_events.Compactions(refusals, version)
        self._retries = side_events.Retries(refusals)
        self._dispatches = side_events.Dispatches(refusals)
        self._inbox = side_events.Inbox(refusals, header)
        self._lineage = side_events.Lineage(refusals, header)
        self._append = self.references.surface.append
        self._turn: int | None = None
        self._step: int | None = None
        self._step_start: Any = None
        self._next_turn = self._next_step = 1
        self._awaits_first_step = version < 3
        self._has_met_loose_row = False
        self._unsure_from_seq: dict[str, int] = {}  # By rule.
        self._is_subagent = False
        self._system_prompt = ""
        self._rows: list[Any] = []
        self._last_earlier_row: Any = None
        self._by_type = self._handlers_by_type()
        self._by_kind = _Handlers(self._handler_for, self._loose_row)

    def feed(self, rows: list[Any]) -> None:
        self._rows, handlers = rows, self._by_kind
        for row in rows:
            try:
                handlers[type(row)](row)
            except _MALFORMED:
                # A loose row has guarded itself, so that no error can hide one of its faults.
                if isinstance(row, Loose) or not self._has_met_loose_row:
                    raise
        self._last_earlier_row = self._last_event_before(len(rows))

    def finish(self, event_count: int | None) -> None:
        """The count is None if the log could not be read to its end."""
        with suppress(*_MALFORMED if self._has_met_loose_row else ()):
            self._end_attempt()
        if event_count is not None:
            self._compactions.settle()
            self._check_open_end()
        self._lineage.finish(event_count)
        for at, each in enumerate(self.refusals if self._unsure_from_seq else ()):
            if (each.seq or 0) >= self._unsure_from_seq.get(each.problem, inf):
                self.refusals[at] = replace(each, is_unfamiliar=True)
        self._by_type.clear()  # These hold the checker, and so the last rows, until a collection.
        self._by_kind.clear()
        self._rows = []

    def _check_open_end(self) -> None:
        """A release closes an open turn when it loads, and checks the events that it adds."""
        if self.turn_start is None or (turn := self.turn_start.data.turn) is NULL:
            return
        if type(turn) is not int or turn < 1:
            self.refusals.add("open-turn-misnumbered", self.turn_start)
        if turn is None or (self._step_start and self._step_start.data.step is None):
            self.refusals.add("open-without-number", self.turn_start)

    def _handlers_by_type(self) -> dict[str, Handler]:
        references, compactions = self.references, self._compactions
        dispatches = ("code-dispatch", "code-dispatch-start", "ptc-dispatch", "ptc-dispatch-start")
        return {
            **dict.fromkeys(CHUNK_TYPES, self._chunks.rows.append),
            **{f"tool/{name}": self._dispatch for name in dispatches},
            "turn/start": self._start_turn,
            "turn/end": self._end_turn,
            "step/start": self._start_step,
            "step/end": self._end_step,
            "user/message": self._user_message,
            "system/message": self._system_message,
            "developer/message": self._developer_message,
            "assistant/message": self._assistant_message,
            "assistant/attempt": self._require_step,
            "tool/call": self._tool_call,
            "tool/result": self._tool_result,
            "request/header": self._request_header,
            "request/context": self._require_turn,
            "llm/retry": self._retry,
            "llm/retry-started": self._retry,
            "compaction/start": lambda row: compactions.start(row, self._turn),
            "compaction/summary": self._summary,
            "compaction/end": lambda row: compactions.end(row, self._turn),
            "compaction/prune": references.shadow,
            "command/run": references.command,
            "command/done": references.command,
            "session/title": references.title,
            "session/title-llm-request": references.title,
            "session/end-seed": self._end_seed,
            "agent/inbox/spliced": self._inbox.splice,
            "subagent/descriptor": self._descriptor,
            "subagent/catalog": self._lineage.child,
            "session-log-deepseek/delivery-accepted": self._lineage.delivery,
        }

    def _handler_for(self, row_type: str) -> Handler:
        if row_type not in known_rows(self._version):
            return self._unknown
        return self._by_type.get(row_type, id)

    def _loose_row(self, row: Any) -> None:
        self._has_met_loose_row = True
        faults = field_refusals(row, self._version)
        if row.type == "agent/inbox/spliced":
            faults = self._inbox.as_applied(faults)
        self.refusals += faults
        fields = {str(key) for fault in faults if fault.is_unfamiliar for key in fault.path[:2]}
        is_known = row.type in known_rows(self._version)
        if not is_known and may_be_newer_stock(row.type, self._version):
            fields.update(row)  # It may be a new kind of message.
        for field in fields & _RULES_THAT_FOLLOW.keys():
            for rule in _RULES_THAT_FOLLOW[field]:
                self._unsure_from_seq.setdefault(rule, row.seq)
        if self._version == 0 and type(row) is Loose:
            if row.type.startswith("compact/") and not row.ignorable:
                self._refuse_type(row, "bad-field", "retired-type", lambda reader: reader == 0)
            row = in_current_spelling(row)
        if row.type:
            with suppress(*_MALFORMED):
                self._handler_for(row.type)(_followable(row))

    def _unknown(self, row: Any) -> None:
        version = self._version
        if row.type in NEWER_TYPES.get(version, ()):
            if not row.ignorable:
                self._refuse_type(row, "newer-event", "newer-type", version.__eq__)
            return
        self.last_seq_of_unknown[row.type] = row.seq
        if not row.ignorable:
            problem = "unfamiliar-type" if may_be_newer_stock(row.type, version) else "plugin-type"
            self._refuse_type(row, "unknown-event", problem, lambda _: True)
        elif version < 3:
            self._refuse_type(row, "migration-refused", "ignorable-type", version.__lt__)

    def _refuse_type(self, row: Any, code: str, problem: str, by: Callable[[int], bool]) -> None:
        readers = rules.readers_of(self._version)
        releases = tuple(release for release, reader in readers.items() if by(reader))
        self.refusals.append(Refusal(code, row.seq, row.type, releases, (), problem))

    def _start_turn(self, row: Any) -> None:
        turn = row.data.turn
        if self._turn is not None:
            is_restart = self._step is None and self._inbox.last_prompt_seq == row.seq - 1
            self.refusals.add("turn-restarted" if is_restart else "turn-left-open", row)
            self._next_turn = self._turn + 1
        if turn != self._next_turn:
            self.refusals.add("turn-number", row)
        self._cross_turn_boundary(row)
        self.turn_start, self._next_step = row, 1
        self._turn = turn if type(turn) is int else self._next_turn

    def _end_turn(self, row: Any) -> None:
        self.last_turn_end_seq = row.seq
        self._end_attempt()
        self._cross_turn_boundary(row)
        turn, self._turn, self.turn_start = self._turn, None, None
        if turn is not None:
            self._next_turn = turn + 1
        if turn is None or row.data.turn != turn:
            self.refusals.add("end-without-turn", row)
        elif self._is_subagent and row.data.reason in (None, NULL):
            self.refusals.add("end-without-reason", row)

    def _cross_turn_boundary(self, row: Any) -> None:
        if self._step is not None or self.calls.waiting:
            self._abandon_step(row)
        if self._compactions.open:
            self._compactions.cross(row)
        if self.calls.poisoned:
            self.calls.cross_turn_boundary(row)

    def _abandon_step(self, row: Any) -> None:
        if self._step is not None:
            self.refusals.add("step-left-open", row)
            self._next_step = self._step + 1
        if self.calls.waiting:
            self.calls.close_step(row)
        self._step = self._step_start = None

    def _start_step(self, row: Any) -> None:
        if self._step is not None or self.calls.waiting:
            self._abandon_step(row)
        data, self._awaits_first_step = row.data, False
        self._step, self._step_start = self._next_step, row
        if data.turn != self._turn:
            self.refusals.add("outside-turn", row)
        elif data.step != self._next_step:
            self.refusals.add("step-number", row)
            if type(data.step) is int:
                self._step = data.step

    def _end_step(self, row: Any) -> None:
        self._end_attempt()
        if self.calls.waiting:
            self.calls.close_step(row)
        step, self._step, self._step_start = self._step, None, None
        if step is not None:
            self._next_step = step + 1
        if row.data.step != step or row.data.turn != self._turn:
            self.refusals.add("end-without-step", row)

    def _end_attempt(self) -> None:
        if self._chunks.rows:
            self._chunks.close(self._step_start)

    def _require_step(self, row: Any) -> None:
        if row.data.step != self._step or row.data.turn != self._turn:
            self.refusals.add("outside-step", row)

    def _require_turn(self, row: Any) -> None:
        if self._turn is None:
            self.refusals.add("outside-turn", row)

    def _add_to_surface(self, row: Any, *, is_cited: bool = False) -> None:
        if self._awaits_first_step:
            self.refusals.add("before-first-step", row)
        if row.surface_op != "append":
            self.references.replace(row)
            return
        self._append(row.seq)
        if self.calls.waiting:
            self.calls.interpose(row)
        if row.source_event_seqs is not None and not is_cited:
            self.references.citation(row)

    def _user_message(self, row: Any) -> None:
        self._add_to_surface(row)
        source = row.data.source
        self.references.prompt_seqs.add(row.seq)
        if source.kind == "user":
            self.references.human_seqs.add(row.seq)
        elif row.surface_op != "append" and (
            source.kind == "compact-checkpoint"
            or (self._version < 4 and (source.kind, source.plugin) == ("plugin", "compact"))
        ):
            self._compactions.checkpoint(row)

    def _system_message(self, row: Any) -> None:
        references = self.references
        if not references.surface:
            references.system_head = row.seq
        elif references.system_head is None:
            self.refusals.add("late-system-message", row)
        self._add_to_surface(row)
        self._require_step(row)

    def _developer_message(self, row: Any) -> None:
        self._add_to_surface(row)
        self._require_step(row)
        self.references.added_tools(row)

    def _assistant_message(self, row: Any) -> None:
        data, version = row.data, self._version
        if row.surface_op != "append":
            self.refusals.add("rewind", row)
            self._end_attempt()
            self._add_to_surface(row)
            return
        is_cited = version < 2 and self._chunks.close(self._step_start, row)
        if self._step is None or self.calls.waiting or (version < 2 and not is_cited):
            self._add_to_surface(row, is_cited=is_cited)
        else:
            self._append(row.seq)
        if data.step != self._step or data.turn != self._turn:
            self.refusals.add("outside-step", row)
        for block in data.message.content:
            if block.type == "tool-call":
                self.calls.announce(row, block)
            elif type(block) is Loose and type(block.id) is str:
                self.calls.unfamiliar_ids.add(block.id)
        if 2 <= version < 4 and data.stream and not replies.agrees_with_stream(data):
            self.refusals.add("reply-differs", row)

    def _tool_call(self, row: Any) -> None:
        is_late = self.calls.start(row)
        if not is_late and (row.data.step != self._step or row.data.turn != self._turn):
            self.refusals.add("outside-step", row)

    def _tool_result(self, row: Any) -> None:
        if row.surface_op != "append":
            self._require_turn(row)
            self._add_to_surface(row)
            return
        self._append(row.seq)
        call = self.calls.answer(row)
        if not call or call.call_seq is None or row.source_event_seqs != [call.call_seq]:
            self.references.citation(row)
        is_elsewhere = row.data.step != self._step or row.data.turn != self._turn
        if is_elsewhere and call and not call.late_result:
            self.refusals.add("outside-step", row)
        self.references.keep_result(row)

    def _request_header(self, row: Any) -> None:
        self._require_turn(row)
        header = row.data.header
        self.route = header.config
        self._retries.provider = header.config.provider
        if self._version >= 4:
            self.references.note_tools(row)
        elif self._version < 3 and (prompt := header.system or "") != self._system_prompt:
            self._system_prompt = prompt
            if self._step is None:
                self.refusals.add("prompt-outside-step", row)

    def _retry(self, row: Any) -> None:
        self._end_attempt()
        if row.type == "llm/retry":
            self._retries.schedule(row, self._turn, self._step or self._next_step - 1)
        else:
            self._retries.start(row)

    def _summary(self, row: Any) -> None:
        self._compactions.summary(row, self._turn)
        self.references.shadow(row)

    def _dispatch(self, row: Any) -> None:
        self._require_turn(row)
        self._dispatches.feed(row)

    def _descriptor(self, _: Any) -> None:
        self._is_subagent = True

    def _end_seed(self, row: Any) -> None:
        self._compactions.abandon()
        self._lineage.end_seed(row)

    def _row_before(self, row: Any) -> Any:
        """The last earlier row that is no chunk; the row itself if there is none."""
        at = bisect_left(self._rows, row.seq, key=attrgetter("seq"))
        return self._last_event_before(at) or row

    def _last_event_before(self, at: int) -> Any:
        earlier = (self._rows[index] for index in reversed(range(at)))
        return next((r for r in earlier if r.type not in CHUNK_TYPES), self._last_earlier_row)


def _followable(row: Loose) -> Loose:
    """With stand-ins for what is missing, so that one wrong field is not taken for many."""
    stand_ins: dict[str, object] = {}
    if not isinstance(row.data, Loose):
        stand_ins["data"] = Loose()
    if row.type in rules.SURFACE_TYPES and not isinstance(row.surface_op, Loose):
        stand_ins["surfaceOp"] = "append"
    row = type(row)(row, **stand_ins)
    if row.type == "assistant/chunk" and not isinstance(row.data.chunk, Loose):
        row.data.chunk = Loose()
    return row
