"""One colour for each plugin, the same in every figure."""

from collections.abc import Sequence
from typing import NamedTuple

from dshlab.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, YELLOW
from dshlab.studies.blame.analysis.attribution import UNATTRIBUTED, TurnBlame
from dshlab.studies.blame.records import PluginInfo

OTHERS = GREY
_LEADERS = (ORANGE, BLUE, GREEN, PINK, YELLOW)
_VISIBLE_SHARE = 0.01


class Key(NamedTuple):
    name: str
    colour: str


def keys_for(plugins: Sequence[PluginInfo], turns: Sequence[TurnBlame]) -> dict[str | None, Key]:
    rows = sorted((row for turn in turns for row in turn.plugins), key=lambda row: -row.charged_ms)
    visible_ms = _VISIBLE_SHARE * max(turn.window_ms for turn in turns)
    leaders = dict.fromkeys(row.key for row in rows if row.charged_ms >= visible_ms)
    colours = dict(zip(leaders, _LEADERS, strict=False))
    keys: dict[str | None, Key] = {None: Key(UNATTRIBUTED, OTHERS)}
    keys.update((p.key, Key(p.name, colours.get(p.key, OTHERS))) for p in plugins)
    return keys
