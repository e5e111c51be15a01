"""Events that are whole, yet stop some release: unknown types, stale seqs, lone surrogates."""

from typing import Any

import msgspec

from dshlab.log import events
from dshlab.log.chunks import cited_ranges
from dshlab.log.decoding import LONE_SURROGATE, decode_raw
from dshlab.log.diagnosis.findings import Repeats, quoted
from dshlab.log.events import CHUNK_KINDS, SURFACE_KINDS, Row
from dshlab.log.known_types import KNOWN_TYPES
from dshlab.log.reader import LogReader

MIGRATABLE_DESCRIPTOR_VERSION = 3
STALE_CAUSE = "Inserting events by hand and renumbering only `seq` leaves such references."

_NEWEST_FORMAT = max(KNOWN_TYPES)
_INSPECTED = frozenset({"subagent/descriptor", "permission/preset", "command/run", "command/done"})
_INTACT = "The log is intact and runs in its own release."
_SURROGATE = (
    "A message that the model still sees holds half of a surrogate pair. The harness resumes, but "
    "the real API is reported to reject such a request. Compacting past it removes it."
)


class Compatibility:
    def __init__(self, reader: LogReader, repeats: Repeats) -> None:
        self.unknown_seqs: list[int] = []  # Of the events that the harness would refuse.
        self.last_seq_of_unknown: dict[str, int] = {}  # By type, ignorable or not.
        self._reader = reader
        self._repeats = repeats
        self._version = reader.header.version
        self._known = KNOWN_TYPES[self._version]
        self._unremarkable: set[type[Row]] = set()
        self._command_seqs: set[int] = set()
        self._surrogates_seen = 0
        self._surrogate_seqs: list[int] = []

    def feed(self, rows: list[Row]) -> None:
        """Takes the rows that are not chunks."""
        if kinds := set(map(type, rows)) - self._unremarkable:
            watched = {kind for kind in kinds if self._needs_a_look(kind)}
            self._unremarkable |= kinds - watched
            for row in [row for row in rows if type(row) in watched]:
                self._inspect(row)
        if self._reader.header.format.chunks_are_events:
            self._check_cited_chunks(rows)
        if flagged := set(self._reader.lone_surrogate_seqs[self._surrogates_seen :]):
            self._surrogates_seen = len(self._reader.lone_surrogate_seqs)
            self._surrogate_seqs += [r.seq for r in rows if r.seq in flagged and _is_ill_formed(r)]

    def finish(self, surface: list[int]) -> None:
        if self._surrogate_seqs:
            for seq in sorted(set(self._surrogate_seqs).intersection(surface)):
                self._repeats.add("lone-surrogate", seq, _SURROGATE)

    def _needs_a_look(self, kind: type[Row]) -> bool:
        return kind.type in _INSPECTED or kind.type not in self._known

    def _inspect(self, row: Any) -> None:
        if row.type not in self._known:
            self._note_unknown(row)
            return
        data = _decoded(row.data)
        if row.type.startswith("command/"):
            source = data.get("sourceEventSeq")
            if type(source) is int and (source in self._command_seqs or source >= row.seq):
                problem = "A command/done cites an event that cannot be its outcome."
                refusal = "Releases from 0.1.5 refuse to migrate the log."
                self._repeats.add("stale-reference", row.seq, f"{problem} {refusal} {STALE_CAUSE}")
            self._command_seqs.add(row.seq)
        elif self._version == 0 and _blocks_migration(row.type, data):
            message = f"Releases from 0.1.5 refuse to migrate this form of {row.type}. {_INTACT}"
            self._repeats.add("migration-refused", row.seq, message)

    def _note_unknown(self, row: Row) -> None:
        name = quoted(row.type)
        self.last_seq_of_unknown[row.type] = row.seq
        if not getattr(row, "ignorable", False):
            self.unknown_seqs.append(row.seq)
            message = (
                f"The event type {name} is unknown to the stock releases, which refuse the log. "
                "It is intact: a plugin or another build wrote the event."
            )
            self._repeats.add("unknown-event", row.seq, message)
        elif self._version < _NEWEST_FORMAT - 1:
            message = f"Migration refuses the plugin event {name}, though ignorable. {_INTACT}"
            self._repeats.add("migration-refused", row.seq, message)

    def _check_cited_chunks(self, rows: list[Row]) -> None:
        """A reply cites the chunks just before it. Only a list that ends elsewhere is parsed."""
        others: set[int] | None = None
        for row in rows:
            if type(row) is not events.AssistantMessage or row.surface_op != "append":
                continue
            cited = row.source_event_seqs
            last = b"%d" % (row.seq - 1)
            if len(cited) < 3 or bytes(memoryview(cited)[-20:]).rstrip(b"] ").endswith(last):
                continue
            others = others or {other.seq for other in rows}
            try:
                spans = cited_ranges(cited)
                is_stale = any(s.stop > row.seq or _overlap(s, others) for s in spans)
            except (ValueError, msgspec.MsgspecError, RecursionError):
                is_stale = True
            if is_stale:
                problem = "An assistant message cites events that are not its chunks."
                effect = "The token meter throws, so compaction is broken, and migration refuses."
                self._repeats.add("stale-reference", row.seq, f"{problem} {effect} {STALE_CAUSE}")


def without_chunks(rows: list[Row]) -> list[Row]:
    return [row for row in rows if type(row) not in CHUNK_KINDS]


def _overlap(span: range, seqs: set[int]) -> bool:
    return span.start in seqs if span.stop == span.start + 1 else any(s in span for s in seqs)


def _blocks_migration(event_type: str, data: dict[str, Any]) -> bool:
    if event_type == "subagent/descriptor":
        return data.get("version") != MIGRATABLE_DESCRIPTOR_VERSION
    return bool(data.keys() - {"preset"})


def _decoded(raw: msgspec.Raw) -> dict[str, Any]:
    try:
        data = decode_raw(raw)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}


def _is_ill_formed(row: Any) -> bool:
    """Streaming may split a pair between two deltas, so only the finished message counts."""
    if type(row) not in SURFACE_KINDS:
        return False
    message = row.data if type(row) is events.UserMessage else row.data.message
    return LONE_SURROGATE.encode() in msgspec.json.encode(message.content)
