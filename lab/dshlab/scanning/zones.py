"""A session's size against the thresholds of the compaction guard."""

from pathlib import Path
from typing import Literal

import msgspec

from dshlab.log.errors import LabError

Zone = Literal["ok", "warn", "danger"]


class Zones(msgspec.Struct, frozen=True):
    """By default those of dsh-session-rescue, which applies them to the seq of any format."""

    warn_seq: int = 40_000
    danger_seq: int = 80_000
    format: int | None = None  # Calibrated sizes hold only for the format that was measured.

    def __post_init__(self) -> None:
        if not 0 < self.warn_seq <= self.danger_seq:
            raise LabError(
                f"The warn size ({self.warn_seq:,}) must be positive and no more than the danger "
                f"size ({self.danger_seq:,}). Set --warn-seq and --danger-seq together."
            )

    def zone(self, events: int, log_format: int) -> Zone:
        zones = self if self.format in (None, log_format) else DEFAULT_ZONES
        return (
            "danger" if events >= zones.danger_seq else "warn" if events >= zones.warn_seq else "ok"
        )


DEFAULT_ZONES = Zones()


def calibrated_zones(results: Path | str) -> Zones:
    """The sizes that `dshlab calibrate` left in a results folder."""
    from dshlab.scanning.guard_settings import load_guard_settings  # Most scans never need it.

    settings = load_guard_settings(Path(results).expanduser())
    return Zones(settings.warn_seq, settings.danger_seq, settings.format)
