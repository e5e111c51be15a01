"""What can go wrong with the real harness."""

import time

from dshlab.log.errors import LabError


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


class HarnessExited(HarnessError):
    """The harness process ended by itself."""
