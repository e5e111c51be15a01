"""Events that a release refuses for their type or one of their fields. No seq changes.

The diagnosis says what is wrong and where. A cure may bring the next fault of an event to light,
so the mildest is tried first, and the log is checked again.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from dshlab.diagnosis.fields import field_refusals
from dshlab.diagnosis.findings import quoted
from dshlab.diagnosis.refusals import Refusal
from dshlab.log.formats import Format
from dshlab.log.rewriter import Event, by_rows, each_event
from dshlab.log.text import LogText
from dshlab.repair.cures import Cure, blank_event, header_with, plugin_source
from dshlab.repair.outcome import Change
from dshlab.repair.renumbering import current_type, field_of, first_seq, row_seq
from dshlab.repair.results import NOT_STARTED, wrap_bare_content

FieldPath = Sequence[str | int]

_ROLES = {
    "assistant/message": "assistant",
    "system/message": "system",
    "developer/message": "developer",
}
# These are the conversation or its frame, so they are never set aside.
_ESSENTIAL = (
    *("user/", "assistant/", "system/", "developer/", "turn/", "step/", "tool/call", "tool/result"),
    *("request/header", "agent/inbox/", "session/end-seed", "image/", "text-", "reasoning-"),
    *("tool-call-", "workspace-root/", "working-directory/"),
)
# Parts of those that the model is not sent, and that may be absent.
_OPTIONAL = frozenset(
    [
        "ignorable",
        "usage",
        "meta",
        "interrupted",
        "replayState",
        "startsSeries",
        "adapterDefaults",
        "reasoningEffort",
        "temperature",
        "maxTokens",
        "stop",
        "tools",
        "outcome",
        "rpcId",
        "clientTimeZone",
        "isError",
    ]
)
OF_THE_TYPE = ("unknown-event", "migration-refused")
_HEADER_DEFAULTS = {"delegationDepth": 0, "isSeeded": False, "createdAt": 0}
_DESCRIPTOR_VERSION = 3
_FIRST_FORMAT_TO_MIGRATE_PLUGIN_EVENTS = 3


def field_cure(log: LogText, refusals: Iterable[Refusal], *, migrates: bool) -> Cure:
    by_seq: dict[int | None, list[Refusal]] = {}
    for refusal in refusals:
        by_seq.setdefault(refusal.seq, []).append(refusal)
    editor = _Editor(log.header.format, migrates)
    header = editor.cured_header(log, by_seq.pop(None, []))
    edit = each_event(
        lambda event: editor.cured(event, by_seq[first_seq(event)]),
        only=lambda line: row_seq(line) in by_seq,
    )
    start = min((seq for seq in by_seq if seq is not None), default=0)
    return Cure(by_rows(edit), editor.changes, header, start)


class _Editor:
    def __init__(self, log_format: Format, migrates: bool) -> None:
        self.changes: list[Change] = []
        self._format = log_format
        self._loses_plugin_events = (
            migrates and log_format.version < _FIRST_FORMAT_TO_MIGRATE_PLUGIN_EVENTS
        )
        self._seq: int | None = None
        self._type = "session"

    def cured_header(self, log: LogText, refusals: list[Refusal]) -> Event | None:
        header = header_with(log)
        for refusal in refusals:
            key = refusal.path[0] if refusal.path else None
            if refusal.problem == "unexpected" or key in ("origin", "agentPreset"):
                self._drop(header, refusal.path)
            elif type(header.get(str(key))) is float:
                self._set(header, refusal.path, round(header[str(key)]))
            elif key in _HEADER_DEFAULTS and refusal.problem == "missing":
                self._set(header, refusal.path, _HEADER_DEFAULTS[str(key)])
        return header if self.changes else None

    def cured(self, event: Event, refusals: list[Refusal]) -> Event:
        self._seq = refusals[0].seq
        self._type = current_type(event)
        stored_type = event["type"]
        if self._type == "subagent/descriptor" and self._upgrade_descriptor(event["data"]):
            return event
        for refusal in refusals:
            if event["type"] == stored_type:
                self._cure(event, refusal)
        return event

    def _cure(self, event: Event, refusal: Refusal) -> None:
        path = refusal.path
        message_path, within = self._split_at_message(path)
        if refusal.code == "unknown-event" and not self._loses_plugin_events:
            event["ignorable"] = True
            self._note("mark-ignorable", f"Let DSH skip the plugin event {quoted(self._type)}.")
        elif refusal.code in OF_THE_TYPE and not path:
            self._set_aside(event)
        elif refusal.problem == "retired-type":
            self._set(event, ("type",), self._type)
        elif refusal.code == "unreadable":
            if path == ("time",) and type(event.get("time")) is float:
                self._set(event, path, round(event["time"]))
        elif refusal.code == "reply-mismatch":
            is_cited = self._format.chunks_are_events
            self._set(event, ("sourceEventSeqs",) if is_cited else ("data", "stream"), [], True)
        elif refusal.problem == "command-source":
            self._drop(event, ("data", "sourceEventSeq"))
        elif refusal.code == "stale-reference" and refusal.problem != "title-source":
            pass  # What a compaction should hide is a guess.
        elif refusal.problem == "compaction-order" and self._type == "user/message":
            self._cure_message(event, ("data",), "source")
        elif refusal.code == "bare-content":
            wrap_bare_content(event, self._format)
            self._note("wrap-content", "Wrap a message's bare string in a text block.")
        elif refusal.problem == "unexpected" and path and not isinstance(path[-1], int):
            self._drop(event, path)
        elif self._type.startswith(_ESSENTIAL) and (
            optional := [
                at
                for at, key in enumerate(path)
                if key in _OPTIONAL and _holds(event, path[: at + 1])
            ]
        ):
            self._drop(event, path[: optional[0] + 1])
        elif within and within[0] in ("id", "role", "source"):
            self._cure_message(event, message_path, str(within[0]))
        elif self._type.startswith(_ESSENTIAL):
            self._cure_essential(event, path)
        elif len(path) > 1 and self._does_without(event, str(path[1])):
            self._drop(event, path[:2])
        else:
            self._set_aside(event)

    def _set_aside(self, event: Event) -> None:
        blank_event(event)
        what = f"Set aside the event {quoted(self._type)}, which the model never saw."
        self._note("set-aside", what, sets_aside=True)

    def _does_without(self, event: Event, key: str) -> bool:
        rest = {name: value for name, value in event["data"].items() if name != key}
        faults = field_refusals(event | {"data": rest}, self._format.version)
        return not any(fault.path == ("data", key) for fault in faults)

    def _split_at_message(self, path: FieldPath) -> tuple[FieldPath, FieldPath]:
        """The way to the message that holds the field, if one does, and the way on from there."""
        depth = 1 if self._type == "user/message" else 0
        if tuple(path[:2]) == ("data", "message") and self._type.startswith(_ESSENTIAL):
            depth = 2
        elif tuple(path[:2]) == ("data", "inserted"):
            depth = 3
        return (path[:depth], path[depth:]) if depth and path[:1] == ("data",) else (path, ())

    def _cure_message(self, event: Event, path: FieldPath, key: str) -> None:
        message = _at(event, path)
        is_result = self._type == "tool/result"
        if key == "id":  # A prune must have the id of the result that it shortens.
            data = event["data"]
            call = data.get("turn"), data.get("step"), field_of(message.get("source"), "callId")
            name = "-".join(map(str, call if is_result else (self._seq, *path[2:])))
            message["id"] = f"repaired-{name}"
            if field_of(data.get("error"), "code") == NOT_STARTED.code:
                message["id"] = (
                    f"interrupted-tool-result-{call[2]}-0"  # The form that it must have.
                )
            self._note("add-message-id", f"Give an id to the message of {quoted(self._type)}.")
        elif key == "role":
            is_tool = is_result and not self._format.tool_result_blocks
            self._set(event, (*path, key), "tool" if is_tool else _ROLES.get(self._type, "user"))
        elif (source := self._sound_source(message)) != message.get("source"):
            was = field_of(message.get("source"), "kind")
            message["source"] = source
            what = f"Rewrite a message's source of kind {quoted(_if_a_name(was))} in a stock form."
            self._note("rewrite-source", what, sets_aside=True)

    def _sound_source(self, message: Event) -> Event:
        source = message.get("source")

        def text(key: str) -> str | None:
            value = field_of(source, key)
            return value if isinstance(value, str) and value else None

        if self._type == "assistant/message":
            return {
                "kind": "model",
                **{key: text(key) or "unknown" for key in ("provider", "model")},
            }
        if self._type == "tool/result":
            holder = message["content"][0] if self._format.tool_result_blocks else message
            return {"kind": "tool", "callId": holder.get("toolCallId") or text("callId")}
        if self._type == "system/message" and self._format.version >= 4:
            return {"kind": "system-prompt"}
        if text("kind") == "user":
            return {"kind": "user"}
        name = text("plugin") or text("kind") or (source if isinstance(source, str) else "unknown")
        # A source named `compact` must belong to a whole compaction.
        return plugin_source(
            "compaction" if name in ("compact", "compact-checkpoint") else name,
            self._format.version,
        )

    def _cure_essential(self, event: Event, path: FieldPath) -> None:
        match self._type, *path[:2]:
            case "request/header", "data", "reason":
                self._set(event, path[:2], "change")
            case "turn/end", "data", "reason":
                self._set(event, path[:2], {"kind": "interrupted"}, sets_aside=True)
            case "tool/result", "data", "error":
                self._drop(event, path[:2])
            case "assistant/message" | "assistant/attempt", "data", "stream":
                self._set(event, path[:2], [], sets_aside=True)
            case "user/message", "sourceEventSeqs", *_ if event["surfaceOp"] == "append":
                self._drop(event, path[:1])

    def _upgrade_descriptor(self, data: Event) -> bool:
        """Each version only adds optional fields, but for `mode`, which the first lacks."""
        if data.get("version") not in range(1, _DESCRIPTOR_VERSION):
            return False
        data["version"] = _DESCRIPTOR_VERSION
        data.setdefault("mode", "continuable")
        self._note("upgrade-descriptor", "Bring the subagent's descriptor to version 3.")
        return True

    def _drop(self, event: Event, path: FieldPath) -> None:
        if _holds(event, path):
            del _at(event, path[:-1])[path[-1]]
            self._note("drop-field", f"Set aside the field {self._named(path)}.", sets_aside=True)

    def _set(self, event: Event, path: FieldPath, value: object, sets_aside: bool = False) -> None:
        holder = _at(event, path[:-1])
        if holder.get(path[-1]) != value:
            holder[path[-1]] = value
            self._note("set-field", f"Give a valid value to {self._named(path)}.", sets_aside)

    def _named(self, path: FieldPath) -> str:
        keys = ".".join(_if_a_name(key) for key in path if isinstance(key, str))
        return f"{quoted(keys)} of {quoted(self._type)}"

    def _note(self, kind: str, description: str, sets_aside: bool = False) -> None:
        self.changes.append(Change(kind, self._seq, description, sets_aside=sets_aside))


def _if_a_name(word: object) -> str:
    """Anything else may be the user's text."""
    return word if isinstance(word, str) and re.fullmatch(r"[\w:@/.-]{1,40}", word, re.A) else "?"


def _at(value: Any, path: FieldPath) -> Any:
    for key in path:
        value = value[key]
    return value


def _holds(event: Event, path: FieldPath) -> bool:
    try:
        _at(event, path)
    except (LookupError, TypeError):
        return False
    return bool(path)
