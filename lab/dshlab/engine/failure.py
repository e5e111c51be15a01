"""The one way to say that the lab could not do something."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from dshlab.harness import HarnessError, HarnessUnavailable, LaunchFailed, LogRefused, StartFailed
from dshlab.recorder.trace import FAILURE_WORDS, FailureKind

ResultT = TypeVar("ResultT")

START_ATTEMPTS = 3
_KINDS: tuple[tuple[type[Exception], FailureKind], ...] = (
    (HarnessUnavailable, "not-installed"),
    (LaunchFailed, "not-launched"),
    (StartFailed, "not-started"),
    (LogRefused, "refused"),
    (HarnessError, "failed"),
)


@dataclass(frozen=True, slots=True)
class Failure:
    """It says nothing about a size, or about a plugin's speed."""

    kind: FailureKind
    error: Exception  # Its words may name paths: show them, never record them.

    @property
    def reason(self) -> str:
        """Fit for records."""
        return FAILURE_WORDS[self.kind]


def attempt(work: Callable[[], ResultT], attempts: int = START_ATTEMPTS) -> ResultT | Failure:
    """Do `work`, again if the harness fails to start. Its other faults are not retried."""
    try:
        return work()
    except (HarnessError, HarnessUnavailable) as error:
        if attempts > 1 and isinstance(error, StartFailed):
            return attempt(work, attempts - 1)
        return Failure(next(kind for cause, kind in _KINDS if isinstance(error, cause)), error)
