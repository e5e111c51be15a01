"""What can go wrong with the real harness."""

import time
from typing import Literal

from dshlab.log.errors import LabError


def sentence(words: str) -> str:
    """The code inside the harness words its errors as parts of a sentence."""
    return f"{words[:1].upper()}{words[1:].rstrip('.')}."


class HarnessUnavailable(LabError):
    """A release cannot be installed or run on this machine. Studies go on without it."""


class HarnessError(LabError):
    """The harness did not do what it was asked."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        self.noticed_s = time.perf_counter()


class LogRefused(HarnessError):
    """The harness would not load a log. The message quotes its reason."""


class HarnessTimeout(HarnessError):
    """The harness did not answer in time. Timed operations return a lower bound instead."""


ExitCause = Literal["out-of-memory", "missing-module", "error", "killed", "unknown"]


class HarnessExited(HarnessError):
    """The harness process ended by itself. The message quotes it: keep that out of records."""

    def __init__(
        self, message: str = "", cause: ExitCause = "unknown", rows: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.rows = rows  # The ids of the rows that the harness said had failed.


class StartFailed(HarnessError):
    """The harness never became ready. It is one of the three kinds below."""


class LaunchFailed(StartFailed):
    """The lab's own machinery failed. It says nothing of the plugins or the log, so try again."""


class StartTimeout(StartFailed, HarnessTimeout):
    """It was still starting when the time ran out."""


class StartExited(StartFailed, HarnessExited):
    """It ended by itself while starting."""
