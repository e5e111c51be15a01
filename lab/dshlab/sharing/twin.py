"""A log's twin: every value is built anew from its shape, so what no shape names cannot pass."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dshlab.log.diagnosis.poison import SCHEDULER_SIGNATURE
from dshlab.logwriter import Event, decode_row
from dshlab.repair.results import NOT_STARTED
from dshlab.sharing import shapes
from dshlab.sharing.shapes import Shape, Tagged, Treat
from dshlab.sharing.stand_ins import (
    Aliases,
    arguments_filler,
    cut_anew,
    filler,
    json_filler,
    round_number,
)

Copier = Callable[[Any], Any]

_BUILT_ID = re.compile(
    r"((?:interrupted|forked)-tool-result-|legacy-message:)(.*)([-:][0-9]{1,9})", re.DOTALL
)
_INSTANT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{3}Z")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_MAX_HELD_ROWS = 200_000  # Far more than the longest reply.
_INTEGERS = {int}
_STRINGS = {str}


class _Delta(NamedTuple):
    """Streamed text, and the place in the twin where its filler goes."""

    holder: dict[str, Any]
    key: str
    pieces: list[str] | str


class Twin:
    """Makes the twins of one bundle's logs, which share their aliases."""

    def __init__(self) -> None:
        self.alias = Aliases().of
        self._deltas: defaultdict[object, list[_Delta]] = defaultdict(list)
        self._rules = self._rule_copiers()
        self._block = self._copier(shapes.BLOCK)
        self._replacement = self._copier(shapes.REPLACEMENT)
        self._event = self._copier(shapes.EVENT)
        self.header: Callable[[Event | None], Event] = self._copier(shapes.HEADER)

    def rows(self, lines: Iterator[bytes]) -> Iterator[bytes | Event]:
        """An edit for the log rewriter. Rows are held back until their reply is whole."""
        held: list[bytes | Event] = []
        for line in lines:
            row = decode_row(line)
            if row is None:
                held.append(b"x" * len(line))  # It stays a line that is not JSON.
                continue
            twin = self._event(row)
            if twin.get("type") == "user/message":
                _restate_goal(twin.get("data"))
            held.append(twin)
            if not self._deltas or _ends_a_reply(twin) or len(held) > _MAX_HELD_ROWS:
                self._fill_deltas()
                yield from held
                held.clear()
        self._fill_deltas()
        yield from held

    def _fill_deltas(self) -> None:
        """The harness checks that the pieces of a block add up to it."""
        for deltas in self._deltas.values():
            fill = filler if deltas[0].key in ("text", "texts") else arguments_filler
            text = fill("".join("".join(delta.pieces) for delta in deltas))
            counts = [1 if type(d.pieces) is str else len(d.pieces) for d in deltas]
            pieces = cut_anew(text, sum(counts))
            at = 0
            for (holder, key, original), count in zip(deltas, counts, strict=True):
                holder[key] = pieces[at] if type(original) is str else pieces[at : at + count]
                at += count
        self._deltas.clear()

    def _copier(self, shape: Shape) -> Copier:
        if isinstance(shape, Treat):
            return self._rules[shape]
        if isinstance(shape, Tagged):
            return self._tagged(shape)
        if isinstance(shape, dict):
            return self._record(shape)
        if isinstance(shape, list):
            return self._array(self._copier(shape[0]))
        return self._string(lambda word: word if word in shape else self.alias(word))

    def _record(self, shape: dict[str, Shape]) -> Copier:
        copiers = {key: self._copier(member) for key, member in shape.items()}
        numbers = {key for key, member in shape.items() if member is Treat.NUMBER}
        streamed = next((key for key, member in shape.items() if member is Treat.DELTA), None)
        opaque, alias = self._opaque, self.alias

        def copy(value: Any) -> Any:
            if type(value) is not dict:
                return opaque(value)
            twin = {}
            for key, member in value.items():
                if key in numbers and type(member) is int:
                    twin[key] = member
                elif key in copiers:
                    twin[key] = copiers[key](member)
                else:
                    twin[alias(key)] = opaque(member)
            if streamed and streamed in value:
                self._hold(twin, streamed, value[streamed])
            return twin

        return copy

    def _hold(self, twin: dict[str, Any], key: str, pieces: Any) -> None:
        is_text = type(pieces) is str or (type(pieces) is list and {*map(type, pieces)} == _STRINGS)
        if is_text and type(twin.get("index")) is int:
            self._deltas[twin["index"]].append(_Delta(twin, key, pieces))
        else:
            twin[key] = self._opaque(pieces)

    def _tagged(self, shape: Tagged) -> Copier:
        key = shape.key
        copiers = {
            tag: self._record(members | {key: frozenset([tag])})
            for tag, members in shape.shapes.items()
        }
        otherwise = self._record(shape.otherwise | {key: Treat.ID})

        def copy(value: Any) -> Any:
            try:
                copier = copiers[value[key]]
            except (KeyError, TypeError):
                copier = otherwise
            return copier(value)

        return copy

    def _array(self, copy: Copier) -> Copier:
        opaque = self._opaque
        return lambda value: [*map(copy, value)] if type(value) is list else opaque(value)

    def _string(self, replace: Callable[[str], Any]) -> Copier:
        opaque = self._opaque
        return lambda value: replace(value) if type(value) is str else opaque(value)

    def _opaque(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return json_filler(value)
        if kind is dict:
            return {self.alias(key): self._opaque(member) for key, member in value.items()}
        if kind is list:
            return [*map(self._opaque, value)]
        if kind is bool:
            return False
        return None if value is None else round_number(value)

    def _number(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return value if {*map(type, value)} == _INTEGERS else [*map(self._number, value)]
        return value if kind in (int, float, bool) else self._opaque(value)

    def _rule_copiers(self) -> dict[Treat, Copier]:
        of_strings: dict[Treat, Callable[[str], str]] = {
            Treat.ID: self.alias,
            Treat.TEXT: filler,
            Treat.RESULT_TEXT: lambda text: text if text == NOT_STARTED.text else filler(text),
            Treat.ERROR_TEXT: _error_filler,
            Treat.ARGUMENTS: arguments_filler,
            Treat.MESSAGE_ID: self._message_id,
            Treat.ATTACHMENT_ID: self._attachment_id,
            Treat.DIRECTORY: _directory,
            Treat.INSTANT: lambda text: text if _INSTANT.fullmatch(text) else filler(text),
            Treat.TIME_ZONE: lambda zone: zone and "UTC",
            # The harness must be able to mount it, and the reader does not have the user's own.
            Treat.AGENT_PRESET: lambda name: name if name in shapes.AGENT_PRESETS else "standard",
        }
        return {rule: self._string(replace) for rule, replace in of_strings.items()} | {
            Treat.OPAQUE: self._opaque,
            Treat.NUMBER: self._number,
            Treat.DELTA: lambda _: None,
            Treat.FILE_BYTES: lambda n: _two_digits(n) if type(n) is int else self._opaque(n),
            Treat.SURFACE_OP: lambda op: op if op == "append" else self._replacement(op),
            Treat.CONTENT: self._array(lambda block: self._block(block)),
        }

    def _message_id(self, message_id: str) -> str:
        built = _BUILT_ID.fullmatch(message_id)
        return built[1] + self.alias(built[2]) + built[3] if built else self.alias(message_id)

    def _attachment_id(self, attachment_id: str) -> str:
        alias = self.alias(attachment_id)
        if re.fullmatch("sha256:[0-9a-f]{64}", attachment_id):
            return "sha256:" + alias[-64:].replace("z", "0")
        return alias


def _ends_a_reply(event: Event) -> bool:
    match event:
        case {"type": "assistant/message" | "assistant/attempt" | "llm/retry" | "step/end"}:
            return True
        case {"data": {"chunk": {"type": "finish"}}}:
            return True
    return False


def _error_filler(text: str) -> str:
    kept = SCHEDULER_SIGNATURE if SCHEDULER_SIGNATURE in text else ""
    return kept + filler(text)[len(kept) :]


def _directory(path: str) -> str:
    """The harness asks only whether it is absolute on the system at hand."""
    return "C:\\twin" if _WINDOWS_ROOT.match(path) else "/twin" if path.startswith("/") else "twin"


def _two_digits(number: int) -> int:
    unit = 10 ** max(0, len(str(number)) - 2)
    return int(number // unit * unit)


def _restate_goal(message: Any) -> None:
    """The oldest goal messages repeat their source as text, and migration compares the two."""
    match message:
        case {"source": {"kind": "goal", "change": dict(change)}, "content": [{"text": str()}]}:
            keys = ("cleared", "clearedAt", "goal", "roundsStarted", "createdAt", "updatedAt")
            state = {key: change[key] for key in keys if key in change}
            text = json.dumps(state, ensure_ascii=False, separators=(",", ":"))
            message["content"][0]["text"] = f"<goal_state>{text}</goal_state>"
