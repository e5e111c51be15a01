"""A small language for what a JSON value must look like, and the check that reads it.

A shape is one of the classes here, or a type annotation that msgspec understands.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec

Shape = Any
FieldPath = tuple[str | int, ...]
Problem = Literal["missing", "unexpected", "invalid"]

_SAFE = 2**53 - 1  # The largest whole number that JavaScript holds exactly.
INTEGER = Annotated[int, msgspec.Meta(ge=-_SAFE, le=_SAFE)]
COUNT = Annotated[int, msgspec.Meta(ge=0, le=_SAFE)]
POSITIVE = Annotated[int, msgspec.Meta(ge=1, le=_SAFE)]
NAME = Annotated[str, msgspec.Meta(min_length=1)]
TRUE = Literal[True]
NOT_NULL = str | int | float | bool | list[Any] | dict[str, Any]
# Known roles and kinds of source. Where one is not allowed it is misplaced, and not new.
_FAMILIAR = ("user", "assistant", "system", "developer", "tool", "model", "plugin", "system-prompt")


class Unchecked(msgspec.Struct, frozen=True):
    """Any value passes. The fast decoder expects a `usually`, and leaves others to the slow one."""

    usually: Any


ANYTHING = Unchecked(msgspec.Raw)
SCALAR = Unchecked(str | int | float | bool)  # For a value that a rule of order compares.


class Never:
    """A field that must be absent, or a variant that must not occur."""


class Optional(msgspec.Struct, frozen=True):
    shape: Shape
    is_usual: bool = False  # The fast decoder leaves a row without it to the slow one.


class Coded(msgspec.Struct, frozen=True):
    """A fault inside this shape is reported under this finding code."""

    code: str
    shape: Shape


class ListOf(msgspec.Struct, frozen=True):
    item: Shape
    least: int = 0
    most: int | None = None


class Either(msgspec.Struct, frozen=True):
    """An object with the shape `record`, or another value with the shape `other`."""

    record: Shape
    other: Shape


class Check(msgspec.Struct, frozen=True):
    """A rule across fields. Where it does not hold, the field at `path` is to blame."""

    path: str
    holds: Callable[[Any], object]
    problem: Problem = "invalid"


class When(msgspec.Struct, frozen=True):
    """A further shape for a record, if `applies`. It may name only fields that the record has."""

    applies: Callable[[Any], object]
    shape: Shape


class Record:
    def __init__(self, rules: tuple[Check | When, ...], fields: dict[str, Shape], *, exact: bool):
        self.rules = rules
        self.fields = fields
        self.is_exact = exact
        self.is_compared = False

    def compared(self) -> "Record":
        """Mark a record that a rule compares with another, so that no decoder skips a field."""
        self.is_compared = True
        return self


def exactly(*rules: Check | When, **fields: Shape) -> Record:
    return Record(rules, fields, exact=True)


def having(*rules: Check | When, **fields: Shape) -> Record:
    """A record that may hold other fields too."""
    return Record(rules, fields, exact=False)


class ByTag:
    """Records that differ by the string at `key`. `other` is for any value not listed."""

    def __init__(self, key: str, variants: dict[str, Shape], other: Shape = Never) -> None:
        self.key = key
        self.variants = variants
        self.other = other


def one_of(words: str) -> Shape:
    return Literal[tuple(words.split())]


class _Null:
    def __bool__(self) -> bool:
        return False


NULL = _Null()
_ENCODER = msgspec.json.Encoder(enc_hook=lambda _null: None)


class Loose(dict[str, Any]):
    """A JSON object that reads like the fast decoder's structs: an absent field is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        key = _camel(name)
        if key not in self:
            return None
        return NULL if self[key] is None else self[key]

    def __setattr__(self, name: str, value: object) -> None:
        self[_camel(name)] = value


@cache
def _camel(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


def plain(value: object) -> Any:
    """Structs and raw JSON as dicts and lists."""
    return msgspec.json.decode(_ENCODER.encode(value))


def loosened(value: object) -> Any:
    return _loose(plain(value))


def _loose(value: object) -> Any:
    if isinstance(value, dict):
        return Loose({key: _loose(member) for key, member in value.items()})
    return list(map(_loose, value)) if isinstance(value, list) else value


def same(one: object, other: object) -> bool:
    """Equal as JSON, whichever decoder made each."""
    return one == other or bool(plain(one) == plain(other))


class Violation(NamedTuple):
    path: FieldPath
    problem: Problem
    code: str
    is_unfamiliar: bool = False  # A field or a choice that no rule names, as a newer DSH may add.


def violations(
    shape: Shape, value: Any, path: FieldPath = (), code: str = "bad-field"
) -> Iterator[Violation]:
    """Where a `Loose` value departs from its shape."""
    kind = type(shape)
    if kind is Record:
        yield from _in_record(shape, value, path, code)
    elif kind is Coded:
        yield from violations(shape.shape, value, path, shape.code)
    elif kind is ByTag:
        yield from _in_variants(shape, value, path, code)
    elif kind is Either:
        chosen = shape.record if isinstance(value, Loose) else shape.other
        yield from violations(chosen, value, path, code)
    elif kind is ListOf:
        if type(value) is not list or not shape.least <= len(value) <= (shape.most or len(value)):
            is_bare = type(value) is str and path[-1] == "content"
            yield Violation(path, "invalid", "bare-content" if is_bare else code)
        elif type(shape.item) is not Unchecked:
            for index, item in enumerate(value):
                yield from violations(shape.item, item, (*path, index), code)
    elif shape is Never:
        yield Violation(path, "unexpected", code)
    elif kind is not Unchecked:
        try:
            msgspec.convert(value, shape)
        except msgspec.ValidationError:
            yield Violation(path, "invalid", code, _is_new_choice(value, shape))


def _is_new_choice(value: object, shape: Shape) -> bool:
    is_choice = type(value) in map(type, get_args(shape))  # Only a Literal has values as arguments.
    return is_choice and bool(value) and value not in _FAMILIAR


def _in_record(
    record: Any, value: Any, path: FieldPath, code: str, tag: str | None = None
) -> Iterator[Violation]:
    if not isinstance(value, Loose):
        yield Violation(path, "invalid", code)
        return
    found: list[Violation] = []
    for key, shape in record.fields.items():
        if key in value:
            inner = shape.shape if type(shape) is Optional else shape
            found += violations(inner, value[key], (*path, key), code)
        elif type(shape) is not Optional and shape is not Never:
            found.append(Violation((*path, key), "missing", _code_of(shape, code)))
    if any(each.is_unfamiliar and len(each.path) == len(path) + 1 for each in found):
        # Another kind of record may well need other fields.
        found = [v._replace(is_unfamiliar=True) if v.problem == "missing" else v for v in found]
    if record.is_exact:
        extra = (key for key in value if key not in record.fields and key != tag)
        found += [Violation((*path, key), "unexpected", code, True) for key in extra]
    # Rules across fields count on each field being right by itself.
    yield from found or _across_fields(record, value, path, code)


def _across_fields(record: Record, value: Any, path: FieldPath, code: str) -> Iterator[Violation]:
    for rule in record.rules:
        if isinstance(rule, Check):
            if not rule.holds(value):
                yield Violation((*path, *rule.path.split(".")), rule.problem, code)
        elif rule.applies(value):
            yield from violations(rule.shape, value, path, code)


def _in_variants(shape: ByTag, value: Any, path: FieldPath, code: str) -> Iterator[Violation]:
    tag = value.get(shape.key) if isinstance(value, Loose) else None
    variant = shape.variants.get(tag, shape.other) if type(tag) is str else shape.other
    if variant is Never and isinstance(value, Loose):
        problem: Problem = "invalid" if shape.key in value else "missing"
        yield Violation((*path, shape.key), problem, code)
    elif variant is Never or type(variant) is Record:
        yield from _in_record(variant, value, path, code, shape.key)
    else:
        yield from violations(variant, value, path, code)


def _code_of(shape: Shape, default: str) -> str:
    return shape.code if type(shape) is Coded else default
