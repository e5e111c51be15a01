"""What the real harness said of a log. `harness.verification` asks it."""

import msgspec

NOT_CHECKED = "not-checked"


class Verification(msgspec.Struct, frozen=True):
    """One turn on a copy of a log, in the real harness and against a mock model."""

    release: str
    passed: bool
    outcome: str  # How the turn ended; `refused` if the log did not load; or `not-checked`.
    detail: str | None  # The turn's error code, the reason for refusing, or why it was not checked.
    adaptations: list[str] = []  # What else had to change, in the copy only, for a stock harness.
