"""The arms and logs that a user gives, checked and named before anything runs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import msgspec

from dshlab.harness import Setup
from dshlab.log.discovery import resolve_log
from dshlab.log.errors import LabError
from dshlab.synth import Generated, Recipe

LogSource = Recipe | Generated | str | PathLike[str]


def checked_arms(arms: Mapping[str, Setup]) -> dict[str, Setup]:
    if not (
        isinstance(arms, Mapping)
        and arms
        and all(isinstance(name, str) and isinstance(arms[name], Setup) for name in arms)
    ):
        raise LabError(
            'Give the arms as names and setups: {"stock": Setup(), "mine": Setup(plugins=[...])}.'
        )
    return dict(arms)


def named_logs(
    logs: LogSource | Iterable[LogSource] | Mapping[str, LogSource],
) -> dict[str, Recipe | Path]:
    if isinstance(logs, Mapping):
        named = {str(name): _resolved(log) for name, log in logs.items()}
    else:
        several = logs if isinstance(logs, Iterable) and not isinstance(logs, str) else [logs]
        sources = [_resolved(log) for log in several]
        names = _usual_names(sources)
        repeated = {name for name, times in Counter(names).items() if times > 1}
        named = {
            f"{name} ({number})" if name in repeated else name: source
            for number, (name, source) in enumerate(zip(names, sources, strict=True), 1)
        }
    if not named:
        raise LabError("Give at least one log or Recipe.")
    return named


def _resolved(log: object) -> Recipe | Path:
    match log:
        case Recipe():
            return log
        case Generated():
            return log.path
        case str() | PathLike():
            return resolve_log(Path(log))
    raise LabError(f"A log is a path or a Recipe, such as Recipe(10_000), and not {log!r}.")


def _usual_names(sources: list[Recipe | Path]) -> list[str]:
    """A file goes by its name, and a recipe by its seq and by whatever sets it apart."""
    recipes = [source for source in sources if isinstance(source, Recipe)]
    knobs = [
        field.name
        for field in msgspec.structs.fields(Recipe)[1:]
        if len({getattr(recipe, field.name) for recipe in recipes}) > 1
    ]
    return [
        source.name
        if isinstance(source, Path)
        else ", ".join([f"{source.seq:,} seq", *(f"{k}={getattr(source, k)}" for k in knobs)])
        for source in sources
    ]
