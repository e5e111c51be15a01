"""Progress of long work, on stderr."""

import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def progress(label: str, total: float | None, unit: str = "run") -> "tqdm[NoReturn]":
    """A bar to use as a context manager and `update()`. Short work never shows it."""
    from tqdm import tqdm  # Slow to import, and most commands finish without a bar.

    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=total is not None and total > 9_999,
        delay=1,
        leave=False,
        mininterval=0.2 if sys.stderr.isatty() else 15,
    )
