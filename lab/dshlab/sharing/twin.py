"""A log's twin: every value is built anew from its shape, so what no shape names cannot pass."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any

from dshlab.diagnosis.calls import NOT_STARTED_TEXT
from dshlab.diagnosis.poison import SCHEDULER_SIGNATURE
from dshlab.log.rewriter import Event, decode_row
from dshlab.sharing import shapes
from dshlab.sharing.shapes.notation import Shape, Tagged, Treat
from dshlab.sharing.stand_ins import (
    Aliases,
    arguments_filler,
    cut_anew,
    filler,
    flattened,
    json_text,
    rough_filler,
)

Copier = Callable[[Any], Any]
# The type that a shape expects, how a value of it is copied (None keeps it), and how any other is.
# The holder of a value makes that choice, which saves a call for each of millions of values.
Rule = tuple[type, Copier | None, Copier]

_BUILT_ID = re.compile(
    r"((?:interrupted|forked)-tool-result-|legacy-message:)(.*)([-:][0-9]{1,9})", re.DOTALL
)
_INSTANT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{3}Z")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_MAX_HELD_ROWS = 200_000  # Far more than the longest reply.
_INTEGERS = {int}


# Streamed text, after the object and the key in the twin where its filler goes.
_Delta = tuple[dict[str, Any], str, str, int | None]  # Last is how many pieces, if it is a list.


class _Words(dict[str, str]):
    """Gives each of its words as it is, and an alias for any other."""

    def __init__(self, words: frozenset[str], alias: Callable[[str], str]) -> None:
        super().__init__(zip(words, words, strict=True))
        self._alias = alias

    def __missing__(self, word: str) -> str:
        return self._alias(word)


class Twin:
    """Makes the twins of one bundle's logs, which share their aliases."""

    def __init__(self) -> None:
        self._aliases = Aliases()
        self.alias = self._aliases.of
        self._deltas: defaultdict[object, list[_Delta]] = defaultdict(list)
        self._treats = self._rules_of_treats()
        self._records: dict[int, tuple[Shape, Copier]] = {}  # Many events share a shape.
        self._block = self._record(shapes.BLOCK)
        self._tool = self._record(shapes.TOOL)
        self._replacement = self._record(shapes.REPLACEMENT)
        self._event = self._record(shapes.EVENT)
        self.header: Callable[[Event | None], Event] = self._record(shapes.HEADER)

    def rows(self, lines: Iterator[bytes]) -> Iterator[bytes | Event]:
        """An edit for the log rewriter. Rows are held back until their reply is whole."""
        held: list[bytes | Event] = []
        for line in lines:
            # DSH opens a log that was saved in another encoding, and reads U+FFFD for such bytes.
            row = decode_row(line) or decode_row(line.decode(errors="replace").encode())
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
            _, keys, texts, counts = zip(*deltas, strict=True)
            fill = filler if keys[0] in ("text", "texts") else arguments_filler
            pieces = cut_anew(fill("".join(texts)), sum(filter(None, counts)) + counts.count(None))
            at = 0
            for holder, key, _, count in deltas:
                holder[key] = pieces[at : at + count] if count else pieces[at]
                at += count or 1
        self._deltas.clear()

    def _rule(self, shape: Shape) -> Rule:
        if isinstance(shape, Treat):
            return self._treats[shape]
        if isinstance(shape, Tagged | dict):
            return dict, self._record(shape), flattened
        if isinstance(shape, list):
            return list, self._array(shape[0]), flattened
        return str, _Words(shape, self.alias).__getitem__, flattened

    def _array(self, shape: Shape) -> Copier:
        kind, copy, other = self._rule(shape)
        copy = copy or other
        return lambda array: [copy(each) if type(each) is kind else other(each) for each in array]

    def _record(self, shape: Tagged | dict[str, Shape]) -> Copier:
        if id(shape) not in self._records:
            self._records[id(shape)] = shape, self._new_record(shape)
        return self._records[id(shape)][1]

    def _new_record(self, shape: Tagged | dict[str, Shape]) -> Copier:
        def variant(members: dict[str, Shape]) -> tuple[dict[str, Rule], str | None]:
            streamed = next((key for key, each in members.items() if each is Treat.DELTA), None)
            return {key: self._rule(member) for key, member in members.items()}, streamed

        if isinstance(shape, Tagged):
            tag_key, tagged = shape.key, shape.shapes
            otherwise = variant({tag_key: Treat.ID} | shape.otherwise)
        else:
            tag_key, tagged, otherwise = "", {}, variant(shape)
        variants: dict[str, tuple[dict[str, Rule], str | None]] = {}  # Those met so far.
        hold = self._hold

        def copy_record(value: Any) -> Any:
            if type(value) is not dict:
                return flattened(value)
            if tag_key and type(tag := value.get(tag_key)) is str and tag in tagged:
                if tag not in variants:
                    variants[tag] = variant(tagged[tag] | {tag_key: frozenset([tag])})
                rules, streamed = variants[tag]
            else:
                rules, streamed = otherwise
            twin, unknown = {}, {}
            for key, member in value.items():
                if key not in rules:
                    unknown[key] = member
                    continue
                kind, copy, other = rules[key]
                if type(member) is kind:
                    twin[key] = member if copy is None else copy(member)
                else:
                    twin[key] = other(member)
            if unknown:
                twin |= flattened(unknown)
            if streamed and streamed in value:
                hold(twin, streamed, value[streamed])
            return twin

        return copy_record

    def _hold(self, twin: dict[str, Any], key: str, pieces: Any) -> None:
        index, count = twin.get("index"), None
        text = pieces
        if type(pieces) is list and pieces:
            try:
                text, count = "".join(pieces), len(pieces)
            except TypeError:
                text = None
        if type(text) is str:
            self._deltas[index if type(index) is int else None].append((twin, key, text, count))
        else:
            twin[key] = flattened(pieces)

    def _tools(self, tools: list[Any]) -> list[Any]:
        """The order of the tools and the size of each would tell which is which."""
        twins = [*map(self._tool, tools)]
        twins.sort(key=lambda tool: str(tool.get("name")) if type(tool) is dict else "")
        records = [tool for tool in twins if type(tool) is dict]
        for tool in records:
            for key in tool.keys() & {"description", "parameters"}:
                tool[key] = type(tool[key])()  # Empty, and of the same type.
        if texts := [tool for tool in records if tool.get("description") == ""]:
            whole = filler(json_text(tools))
            spare = whole[: max(0, len(whole) - len(filler(json_text(twins))))]
            for tool, text in zip(texts, cut_anew(spare, len(texts)), strict=True):
                tool["description"] = text
        return twins

    def _number(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return value if {*map(type, value)} == _INTEGERS else [*map(self._number, value)]
        if kind is float:  # Such as 1e999, which would be written as null.
            return max(-sys.float_info.max, min(value, sys.float_info.max))
        return value if kind in (int, bool) else flattened(value)

    def _rules_of_treats(self) -> dict[Treat, Rule]:
        of_strings: dict[Treat, Callable[[str], str]] = {
            Treat.ID: self.alias,
            Treat.TOOL_NAME: self._aliases.of_tool,
            Treat.TEXT: rough_filler,
            Treat.COUNTED_TEXT: filler,
            Treat.BLOCK_TYPE: lambda word: word if word in shapes.BLOCK.shapes else filler(word),
            Treat.RESULT_TEXT: lambda text: text if text == NOT_STARTED_TEXT else filler(text),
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
        return {
            **{treat: (str, replace, flattened) for treat, replace in of_strings.items()},
            Treat.OPAQUE: (NoneType, None, lambda value: flattened(value, rough_filler)),
            Treat.COUNTED_JSON: (NoneType, None, flattened),
            Treat.TOOLS: (list, self._tools, flattened),
            Treat.NUMBER: (int, None, self._number),
            Treat.DELTA: (NoneType, None, lambda _: None),
            Treat.FILE_BYTES: (int, _two_digits, flattened),
            Treat.SURFACE_OP: (dict, lambda op: self._replacement(op), self._other_surface_op),
            Treat.CONTENT: (list, lambda blocks: [*map(self._block, blocks)], flattened),
        }

    def _other_surface_op(self, op: Any) -> Any:
        return op if op == "append" else flattened(op)

    def _message_id(self, message_id: str) -> str:
        built = _BUILT_ID.fullmatch(message_id)
        return built[1] + self.alias(built[2]) + built[3] if built else self.alias(message_id)

    def _attachment_id(self, attachment_id: str) -> str:
        """The meter counts it, so it keeps its length."""
        alias = self.alias(attachment_id)
        if re.fullmatch("sha256:[0-9a-f]{64}", attachment_id):
            return "sha256:" + alias.zfill(64)
        return alias.zfill(len(attachment_id))


def _ends_a_reply(event: Event) -> bool:
    if event.get("type") in ("assistant/message", "assistant/attempt", "llm/retry", "step/end"):
        return True
    chunk = data.get("chunk") if type(data := event.get("data")) is dict else None
    return type(chunk) is dict and chunk.get("type") == "finish"


def _error_filler(text: str) -> str:
    kept = SCHEDULER_SIGNATURE if SCHEDULER_SIGNATURE in text else ""
    return kept + rough_filler(text)[len(kept) :]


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
            message["content"][0]["text"] = f"<goal_state>{json_text(state)}</goal_state>"
