"""Progress of long work, on stderr: a bar on a terminal, and now and then a line anywhere else."""

import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from time import monotonic
from typing import TYPE_CHECKING, NoReturn, Self

from dshlab.text import count, rough_duration

if TYPE_CHECKING:
    from tqdm import tqdm

_BAR_AFTER_S = 1
_LINE_EVERY_S = 30


class Progress:
    """Short work with a total shows nothing, and never imports tqdm."""

    def __init__(self, label: str, total: float | None, unit: str | None) -> None:
        self.n: float = 0
        self.total = total
        self.note = ""
        self._label = label
        self._unit = unit or "run"
        self._on_terminal = sys.stderr.isatty()
        self._started_s = monotonic()
        self._due_s = self._started_s + (_BAR_AFTER_S if self._on_terminal else _LINE_EVERY_S)
        self._bar: tqdm[NoReturn] | None = None

    def update(self, done: float = 1) -> None:
        if self.total is not None:  # A total may be only an estimate.
            done = min(done, self.total - self.n)
        self.n += done
        if self.n == self.total or monotonic() < self._due_s:
            return
        if self._on_terminal:
            self._draw_bar()
        else:
            with suppress(OSError):  # A reader that has gone must not end the work.
                print(f"{self._label}: {self._status()}", file=sys.stderr, flush=True)
        self._due_s = monotonic() + (0.2 if self._on_terminal else _LINE_EVERY_S)

    def hidden(self) -> AbstractContextManager[object]:
        """For printing, which would otherwise go on in the line of the bar."""
        return nullcontext() if self._bar is None else self._bar.external_write_mode()

    def _status(self) -> str:
        spent_s = monotonic() - self._started_s
        if not self.n:
            status = "working"
        elif self.total:
            left = rough_duration(spent_s * (self.total - self.n) / self.n)
            status = f"{int(100 * self.n / self.total)}% done, about {left} left"
        else:
            status = f"{count(round(self.n), self._unit)} done in {rough_duration(spent_s)}"
        return f"{status} ({self.note})" if self.note else status

    def _draw_bar(self) -> None:
        from tqdm import tqdm

        if self._bar is None:
            tqdm.monitor_interval = 0  # Its thread would outlive the bar and make forking unsafe.
            self._bar = tqdm(bar_format="{desc}", leave=False)
        self._bar.bar_format = "|{bar:20}| {desc}" if self.total else "{desc}"
        self._bar.n, self._bar.total = self.n, self.total
        self._bar.set_description_str(f"{self._label}: {self._status()}")

    def __enter__(self) -> Self:
        if self._on_terminal and self.total is None:  # Its first step may be a hang of a minute.
            self._draw_bar()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def progress(label: str, total: float | None, unit: str | None = "run") -> Progress:
    """With a total, it shows the share done and the time left. Without, it counts the `unit`."""
    return Progress(label, total, unit)
