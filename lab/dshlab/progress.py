"""Progress of long work, on stderr."""

import sys
import time
from typing import TYPE_CHECKING, NoReturn, Self

if TYPE_CHECKING:
    from tqdm import tqdm

_DELAY_S = 1


class Progress:
    """A tqdm bar that appears once the work has lasted a second. Short work never imports tqdm."""

    def __init__(self, label: str, total: float | None, unit: str | None) -> None:
        self.n: float = 0
        self.total = total
        self.note = ""
        self._label = label
        self._unit = unit
        self._started_s = time.monotonic()
        self._bar: tqdm[NoReturn] | None = None

    def update(self, done: float = 1) -> None:
        if self.total is not None:  # A total may be only an estimate.
            done = min(done, self.total - self.n)
        self.n += done
        if self._bar is not None:
            self._bar.total = self.total
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update(done)
        elif self.n != self.total and time.monotonic() - self._started_s > _DELAY_S:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # Its thread would outlive the bar and make forking unsafe.
            self._bar = tqdm(
                desc=self._label,
                initial=self.n,
                total=self.total,
                unit=self._unit or "",
                bar_format=None if self._unit else "{l_bar}{bar}| {remaining} left{postfix}",
                unit_scale=(self.total or 0) > 9_999,
                leave=False,
                miniters=0,
                mininterval=0.2 if sys.stderr.isatty() else 15,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def progress(label: str, total: float | None, unit: str | None = "run") -> Progress:
    """With no unit, the bar shows only the share done and the time left."""
    return Progress(label, total, unit)
