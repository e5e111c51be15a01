"""The exceptions that users see. They live here because `log` imports nothing else of ours."""

import re
from pathlib import Path


class LabError(Exception):
    """A problem the user can fix. The message says what was found and what to do."""


class LabWarning(UserWarning):
    """The result stands, but covers less than was asked for."""


class LogError(LabError):
    """A file that cannot be read as a session log."""

    def __init__(self, path: Path, cause: str, seq: int | None = None) -> None:
        super().__init__(path, cause, seq)
        self.path = path
        self.cause = cause
        self.seq = seq

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class UnsupportedError(LogError):
    """A session in a form that the lab does not read. Nothing is known of its health."""


class SeqBreakError(LogError):
    """A gap or a repeat in the numbering. `seq` is the number that should have come next."""


class SeqGapError(SeqBreakError):
    """Events are missing, so no repair can help."""


class EventError(LabError):
    """An event that the harness would throw on. Whoever knows the file makes it a LogError."""

    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(seq, problem)
        self.seq = seq
        self.problem = problem

    def __str__(self) -> str:
        return f"the event at seq {self.seq} {self.problem}"

    def in_file(self, path: Path) -> LogError:
        return LogError(path, str(self), self.seq)


def plain_reason(error: Exception) -> str:
    """A validation error of msgspec in plain words, without the value, which could be text."""
    problem, at, place = str(error).rpartition(" - at ")
    if not re.fullmatch(r"`\$[\w.\[\]]*`", place):
        problem, at, place = str(error), "", ""
    where = f" at {place}" if at else ""
    if missing := re.fullmatch(r"Object missing required field (`\w+`)", problem):
        return f"the field {missing[1]} is missing{where}"
    if types := re.fullmatch(r"Expected (`[\w |]+`), got (`\w+`)", problem):
        return f"the value{where} is {types[2]}, but must be {types[1]}"
    return f"the value{where} is not allowed"
