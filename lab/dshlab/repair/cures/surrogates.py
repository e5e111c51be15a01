"""Half of a surrogate pair, as cutting a text inside an emoji leaves it. The API rejects that."""

import re
from typing import Any

from dshlab.log.rewriter import Event, by_rows, each_event
from dshlab.repair.cures import Cure
from dshlab.repair.outcome import Change

_ESCAPED = re.compile(rb"\\u[dD][89a-fA-F]")
_HALF = re.compile("[\ud800-\udfff]")  # Decoding has joined every whole pair.


def surrogate_cure() -> Cure:
    """In every event, since calls and prunes must repeat the texts of others.

    Streamed deltas stay: there a pair may rightly lie in two pieces.
    """
    changes: list[Change] = []

    def change(event: Event) -> Event | None:
        whole: Event = _without_halves(event)
        if whole == event:
            return None
        what = "Put the replacement character U+FFFD in place of half a surrogate pair."
        changes.append(Change("replace-surrogate", event["seq"], what))
        return whole

    return Cure(by_rows(each_event(change, only=_ESCAPED.search)), changes)


def _without_halves(value: Any) -> Any:
    if isinstance(value, str):
        return _HALF.sub("\ufffd", value)
    if isinstance(value, list):
        return [_without_halves(inner) for inner in value]
    if isinstance(value, dict) and not str(value.get("type")).endswith(("-delta", "-chunks")):
        return {_without_halves(key): _without_halves(inner) for key, inner in value.items()}
    return value
