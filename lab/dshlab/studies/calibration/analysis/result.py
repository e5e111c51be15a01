"""The result of a calibration, by either path."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dshlab.display import Tabular
from dshlab.studies.calibration.analysis.compaction_effect import CompactionEffect
from dshlab.studies.calibration.analysis.guard_config import GuardConfig
from dshlab.studies.calibration.analysis.guard_policy import PolicyComparison
from dshlab.studies.calibration.analysis.predictors import PredictorComparison
from dshlab.studies.calibration.analysis.threshold import Threshold
from dshlab.studies.calibration.records import Level


@dataclass(frozen=True, slots=True)
class Calibration(Tabular):
    method: Literal["history", "measured"]
    format: int | None  # Sizes are in this format's seq. None if there were no turns.
    quantile: float
    warn: Threshold
    danger: Threshold
    compaction: CompactionEffect
    config: GuardConfig | None
    policies: PolicyComparison | None
    predictors: PredictorComparison | None
    notes: list[str]
    report: Path | None = None

    def thresholds(self) -> dict[Level, Threshold]:
        return {"warn": self.warn, "danger": self.danger}

    def table_rows(self) -> Sequence[object]:
        columns = ("budget_ms", "status", "seq", "low", "high", "reason")
        return [
            {"level": level, **{name: getattr(threshold, name) for name in columns}}
            for level, threshold in self.thresholds().items()
        ]

    def recommendation(self) -> tuple[str, str]:
        """What to do, in a few words and then in full."""
        warn, config = self.warn, self.config
        budget = f"{warn.budget_ms / 1000:g} s"
        slow_turns = warn.seen.over_count + (self.policies.slow_turns if self.policies else 0)
        if warn.seen.within_count and not slow_turns:
            return "no threshold needed so far", (
                f"No cold turn is known to have taken over {budget}, up to "
                f"{warn.seen.largest_within:,} seq. Nothing here calls for compacting at that size."
                f"{self._pointer()}"
            )
        if self.compaction.verdict == "does not help":
            limit = config.warn_seq if config else warn.low
            return "compacting will not cure it", (
                "Compaction shrinks the surface and never seq, and this cost does not follow the "
                "surface. Run `dshlab blame LOG` to see what spends it, and update or remove "
                "any plugin that it names. Until then, start a new session "
                + (f"before {limit:,} seq" if limit else "when this one slows")
                + " (a fork inherits the seq)."
                + (_UPGRADE if self.format is not None and self.format < 2 else "")
            )
        if config is None:
            return (
                "no threshold",
                f"No size can be recommended for a {budget} budget. {warn.reason}",
            )
        caveat = " Whether compacting helps is unproven." * (self.compaction.verdict == "unknown")
        if warn.status != "calibrated":
            return f"compact on load from {config.danger_seq:,} seq", (
                f"Only the danger budget could be calibrated. For {budget}: {warn.reason}{caveat}"
            )
        return f"compact at {config.warn_seq:,} seq", (
            f"Up to that size (format v{self.format}), at least {self.quantile * 100:g}% of cold "
            f"turns should start within {budget}.{caveat}{self._pointer() if caveat else ''}"
        )

    def _pointer(self) -> str:
        return " `dshlab calibrate --measure LOG` tests it." if self.method == "history" else ""


_UPGRADE = " Releases from 0.1.5 also count far fewer seq for the same conversation."
