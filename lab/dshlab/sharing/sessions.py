"""The logs that go into one bundle: a session's, and those of its subagents."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from dshlab.log.discovery import Survey
from dshlab.log.errors import LabError, LabWarning
from dshlab.log.homes import home_holding
from dshlab.log.text import LogText


def subagents_of(main: LogText) -> list[LogText]:
    """In an export they lie under `subagents`, and in a home beside their parent."""
    log = main.path.absolute()
    found = [*_readable_logs(log.parent / "subagents", warns=True)]
    if not found and home_holding(log):
        found = [*_descendants(main, _readable_logs(log.parents[1], warns=False))]
    return list({one.header.id: one for one in found if one.header.id != main.header.id}.values())


def _descendants(main: LogText, others: Iterator[LogText]) -> Iterator[LogText]:
    children: defaultdict[str | None, list[LogText]] = defaultdict(list)
    for other in others:
        if other.header.origin == "subagent":
            children[other.header.parent_session].append(other)
    waiting = [main]
    while waiting:
        found = children.pop(waiting.pop().header.id, [])
        waiting += found
        yield from found


def _readable_logs(folder: Path, *, warns: bool) -> Iterator[LogText]:
    try:
        paths = Survey(folder).logs
    except LabError:  # There are none.
        return
    for path in paths:
        try:
            yield LogText(path)
        except LabError as error:
            if warns:
                warnings.warn(f"{error}. It is left out.", LabWarning, stacklevel=1)
