"""The result of a calibration, by either path."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dshlab.display import Tabular
from dshlab.studies.calibration.analysis.compaction_effect import CompactionEffect
from dshlab.studies.calibration.analysis.compaction_history import CompactionHistory
from dshlab.studies.calibration.analysis.context_cost import ContextCost
from dshlab.studies.calibration.analysis.decision import Decision
from dshlab.studies.calibration.analysis.guard_config import GuardConfig
from dshlab.studies.calibration.analysis.guard_policy import PolicyComparison
from dshlab.studies.calibration.analysis.predictors import PredictorComparison
from dshlab.studies.calibration.analysis.stock import StockAdvice
from dshlab.studies.calibration.analysis.threshold import Threshold
from dshlab.studies.calibration.records import Level


@dataclass(frozen=True, slots=True)
class Calibration(Tabular):
    method: Literal["history", "measured"]
    format: int | None  # Sizes are in this format's seq. None if there were no turns.
    quantile: float
    decision: Decision
    stock: StockAdvice
    warn: Threshold
    danger: Threshold
    compaction: CompactionEffect
    config: GuardConfig | None
    policies: PolicyComparison | None
    predictors: PredictorComparison | None
    notes: list[str]
    compaction_history: CompactionHistory | None = None
    report: Path | None = None
    context_costs: list[ContextCost] = field(default_factory=list)  # From history, for each model.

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
        return self.decision.verdict, f"{self.decision.text} {self.decision.action}".strip()

    def first_choice(self) -> str | None:
        """The lines that the decision asks the user to paste."""
        return self.stock.paste if self.decision.kind == "set-threshold" else None

    def other_choices(self) -> list[tuple[str, str]]:
        """Settings that would also work: a sentence for each, and its lines."""
        choices = []
        if self.stock.paste and not self.first_choice():
            sentence = "If you keep the plugin, this threshold still keeps cold turns short."
            if self.method == "history":
                sentence = self.stock.reason
            choices.append((f"{sentence} {self.stock.instruction}", self.stock.paste))
        if self.config and self.config.advised:
            sentence = (
                "If you use the plugin dsh-session-rescue, these settings should save time. They "
                "were not tried on a copy, and do not work in the web or desktop app:"
            )
            choices.append((sentence, self.config.yaml))
        return choices
