"""One colour for each plugin, the same in every figure."""

from typing import NamedTuple

from dshlab.recorder.attribution import UNATTRIBUTED
from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, YELLOW
from dshlab.studies.blame.analysis.case import BlameCase

OTHERS = GREY
_LEADERS = (ORANGE, BLUE, GREEN, PINK, YELLOW)
_VISIBLE_SHARE = 0.02


class Key(NamedTuple):
    name: str
    colour: str


def keys_for(case: BlameCase) -> dict[str | None, Key]:
    waits = case.headline_run.waits.values()
    rows = sorted((row for w in waits for row in w.shares), key=lambda r: -r.charged_ms)
    visible_ms = _VISIBLE_SHARE * sum(wait.cost_ms for wait in waits)
    leaders = dict.fromkeys(row.key for row in rows if row.charged_ms >= visible_ms)
    colours = dict(zip(leaders, _LEADERS, strict=False))
    keys: dict[str | None, Key] = {None: Key(UNATTRIBUTED, OTHERS)}
    for key, plugin in case.plugins.items():
        name = plugin.name if plugin.is_foreign else f"{plugin.name} (part of DSH)"
        keys[key] = Key(name, colours.get(key, OTHERS))
    return keys
