"""A session's size against the thresholds of the compaction guard."""

from pathlib import Path
from typing import Literal

import msgspec

from dshlab.log.errors import LabError
from dshlab.text import cell

Zone = Literal["ok", "warn", "danger"]


class Zones(msgspec.Struct, frozen=True):
    """The sizes at which the zones start. The defaults are the settings of dsh-session-rescue."""

    warn_seq: int | None = 40_000
    danger_seq: int | None = 80_000
    format: int | None = None  # Calibrated sizes hold only for the format that was measured.

    def __post_init__(self) -> None:
        sizes = [size for size in (self.warn_seq, self.danger_seq) if size is not None]
        if sizes != sorted(sizes) or any(size <= 0 for size in sizes):
            raise LabError(
                "The warn size must be positive and no more than the danger size, but they are "
                f"{cell(self.warn_seq)} and {cell(self.danger_seq)}. "
                "Check --warn-seq and --danger-seq."
            )

    def zone(self, events: int, log_format: int) -> Zone | None:
        if self.format not in (None, log_format):
            return None
        if self.danger_seq and events >= self.danger_seq:
            return "danger"
        return "warn" if self.warn_seq and events >= self.warn_seq else "ok"


def zones_from_sizes(warn_seq: int | None, danger_seq: int | None) -> Zones | None:
    """Only the zones whose sizes were given."""
    return None if warn_seq is None and danger_seq is None else Zones(warn_seq, danger_seq)


def calibrated_zones(results: Path | str) -> Zones:
    """The sizes that `dshlab calibrate` left in a results folder."""
    from dshlab.diagnosis.guard_settings import load_guard_settings  # Most scans never need it.

    settings = load_guard_settings(results)
    return Zones(settings.warn_seq, settings.danger_seq, settings.format)
