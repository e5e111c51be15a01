"""One colour for each plugin, the same in every figure."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dshlab.recorder.attribution import UNATTRIBUTED
from dshlab.recorder.trace import PluginInfo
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
    leaders = (case.packages([row.key]) for row in rows if row.charged_ms >= visible_ms)
    culprits = (case.packages([found.culprit]) for found in case.seen if found.culprit)
    return keys_of(case.plugins.values(), coloured([*culprits, *leaders]))


def coloured(names: Iterable[str]) -> dict[str, str]:
    """A colour for each of the first few."""
    return dict(zip(dict.fromkeys(names), _LEADERS, strict=False))


def keys_of(plugins: Iterable[PluginInfo], colours: Mapping[str, str]) -> dict[str | None, Key]:
    """`colours` are by package."""
    keys: dict[str | None, Key] = {None: Key(UNATTRIBUTED, OTHERS)}
    for plugin in plugins:
        name = f"DSH's own {plugin.package}" if plugin.origin == "stock" else plugin.package
        keys[plugin.key] = Key(name, colours.get(plugin.package, OTHERS))
    return keys
