"""Shapes as msgspec structs, so that decoding a row is checking it.

What a struct accepts has its shape. It refuses some rare values that have the shape too, and
`shapes.violations` then has the last word.
"""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from typing import Annotated, Any, Literal

import msgspec

from dshlab.diagnosis import shapes
from dshlab.diagnosis.shapes import ByTag, Check, Never, Record, Shape

_NO_VALUE = Literal["\0"]
_RENAMED = {"seq0": "seq", "time0": "time"}


def annotation(shape: Shape) -> Any:
    match shape:
        case Record():
            return struct(shape)
        case ByTag():
            return _union(shape)
        case shapes.Coded() | shapes.Optional():
            return annotation(shape.shape)
        case shapes.Either():
            return annotation(shape.record) | annotation(shape.other)
        case shapes.ListOf():
            items: Any = list[annotation(shape.item)]  # type: ignore[misc]
            if not shape.least and shape.most is None:
                return items
            return Annotated[items, msgspec.Meta(min_length=shape.least, max_length=shape.most)]
        case shapes.Unchecked():
            return annotation(shape.usually)
    return _NO_VALUE if shape is Never else shape


@cache
def struct(record: Record, key: str | None = None, tag: str | None = None) -> type[msgspec.Struct]:
    """With a `key`, a variant whose `tag` can be read there."""
    names = {field: _RENAMED.get(field) or _snake(field) for field in record.fields}
    fields: list[Any] = [
        (names[field], annotation(shape), None)
        if (type(shape) is shapes.Optional and not shape.is_usual) or shape is Never
        else (names[field], annotation(shape))
        for field, shape in record.fields.items()
    ]
    namespace: dict[str, Any] = {}
    if key:
        namespace[key] = tag
    tests = [rule.holds if isinstance(rule, Check) else _test(rule) for rule in record.rules]
    if tests:
        namespace["__post_init__"] = _checker(tests)
    return msgspec.defstruct(
        "Checked",
        fields,
        bases=(_Checked,),
        namespace=namespace,
        rename={name: field for field, name in names.items()},
        tag_field=key,
        tag=tag,
        forbid_unknown_fields=record.is_exact or record.is_compared,
        kw_only=True,
    )


class _Checked(msgspec.Struct, gc=False, omit_defaults=True):
    """These fields are read of shapes that lack them."""

    type = kind = None
    start = end = start_seq = end_seq = None
    inherited = source_event_seqs = error = plugin = replay_state = None


def _union(shape: ByTag) -> Any:
    records = {tag: each for tag, each in shape.variants.items() if each is not Never}
    if len(records) == 1:  # Outside a union, msgspec lets the tag be absent.
        [(tag, record)] = records.items()
        fields = {shape.key: Literal[tag], **record.fields}
        return struct(Record(record.rules, fields, exact=record.is_exact or record.is_compared))
    return reduce(or_, (struct(record, shape.key, tag) for tag, record in records.items()))


def _checker(tests: list[Callable[[Any], object]]) -> Callable[[object], None]:
    def check(self: object) -> None:
        for holds in tests:
            if not holds(self):
                raise ValueError

    def check_one(self: object) -> None:  # Most records have one, and most rows several records.
        if not first(self):
            raise ValueError

    first = tests[0]
    return check_one if len(tests) == 1 else check


def _test(rule: shapes.When) -> Callable[[object], bool]:
    return lambda value: (
        not (rule.applies(value) and any(shapes.violations(rule.shape, shapes.loosened(value))))
    )


@cache
def _snake(field: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in field)
