"""The logs that go into one bundle: a session's, and those of its subagents."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from dshlab.log.discovery import Survey
from dshlab.log.errors import LabError
from dshlab.log.text import LogText


def home_of(log: Path) -> Path | None:
    """The DSH home in which the log lies, if it lies in one."""
    folders = log.absolute().parents
    return folders[3] if len(folders) > 3 and folders[2].name == "sessions" else None


def subagents_of(main: LogText) -> list[LogText]:
    """In an export they lie under `subagents`, and in a home beside their parent."""
    log = main.path.absolute()
    nearby = log.parents[1] if home_of(log) else log.parent / "subagents"
    children: defaultdict[str | None, list[LogText]] = defaultdict(list)
    with suppress(LabError):  # There are none.
        for path in Survey(nearby).logs:
            with suppress(LabError):  # Without a header, it is nobody's subagent.
                other = LogText(path)
                if other.header.origin == "subagent":
                    children[other.header.parent_session].append(other)
    family = {main.header.id: main}
    waiting = [main]
    while waiting:
        for child in children.pop(waiting.pop().header.id, ()):
            if family.setdefault(child.header.id, child) is child:
                waiting.append(child)
    return list(family.values())[1:]
