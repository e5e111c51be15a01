"""What the instruments saw in one window of time. Times are milliseconds from its start."""

import msgspec


class Site(msgspec.Struct, frozen=True, omit_defaults=True):
    """A listener, a service call or a phase, as it runs under another site."""

    label: str  # The event, `service.method`, or the phase.
    parent: int | None
    plugin: str | None  # Whose listener it is, or who made the call.
    is_listener: bool = False
    location: str | None = None


class Hold(msgspec.Struct, frozen=True, array_like=True):
    """From `start_ms` until the next hold, DSH is running or waiting for this site."""

    site: int | None
    start_ms: float


class ServiceCall(msgspec.Struct, frozen=True, array_like=True):
    site: int
    start_ms: float
    end_ms: float | None  # None if it had not returned.


class Frame(msgspec.Struct, frozen=True, array_like=True):
    """A node of the profile's call tree. A parent comes before its children."""

    parent: int | None
    function: str
    file: str  # From its package down.
    line: int
    plugin: str | None

    def describe(self) -> str:
        function = self.function or "(anonymous)"
        return f"{function} ({self.file}:{self.line})" if self.file else function


class StackSample(msgspec.Struct, frozen=True, array_like=True):
    frame: int
    at_ms: float


class Timeline(msgspec.Struct, frozen=True):
    length_ms: float
    sites: list[Site]
    holds: list[Hold]
    calls: list[ServiceCall]
    frames: list[Frame]
    samples: list[StackSample]  # None at all if the thread was stuck in native code.
    thrower: int | None  # The site where the last error arose.
    calls_truncated: bool
    prestep: tuple[float, float] | None = None  # Where it lies, if it is not the whole window.
    rss_mib: list[tuple[float, int]] = []  # At the start, then each change with its time.
    is_shared: bool = False  # DSH also worked for another session, or for its page.
