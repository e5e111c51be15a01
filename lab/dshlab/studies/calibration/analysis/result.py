"""The result of a calibration, by either path."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from dshlab.display import Tabular
from dshlab.studies.calibration.analysis.compaction_effect import CompactionEffect
from dshlab.studies.calibration.analysis.compaction_history import CompactionHistory
from dshlab.studies.calibration.analysis.context_cost import ContextCost
from dshlab.studies.calibration.analysis.decision import Decision
from dshlab.studies.calibration.analysis.guard_config import GuardConfig
from dshlab.studies.calibration.analysis.guard_policy import PolicyComparison
from dshlab.studies.calibration.analysis.stock import StockAdvice
from dshlab.studies.calibration.analysis.threshold import Threshold
from dshlab.studies.calibration.records import Level
from dshlab.text import shell_word


@dataclass(frozen=True, slots=True)
class Calibration(Tabular):
    method: Literal["history", "measured"]
    format: int | None  # Sizes are in this format's seq. None if there were no turns.
    session_id: str | None  # The one measured, or the one that suggested commands are for.
    quantile: float
    decision: Decision
    stock: StockAdvice
    warn: Threshold
    danger: Threshold
    compaction: CompactionEffect
    config: GuardConfig | None
    policies: PolicyComparison | None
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

    def second_choice(self) -> tuple[str, str] | None:
        """Lines that work, though the decision asks for something else, after a sentence."""
        if not self.stock.paste or self.first_choice():
            return None
        sentence = "If you keep the plugin, this threshold still keeps cold turns short."
        if self.method == "history":
            sentence = self.stock.reason
        return f"{sentence} {self.stock.instruction}", self.stock.paste

    def guard_choice(self) -> tuple[str, str] | None:
        if not (self.config and self.config.advised):
            return None
        sentence = "For dsh-session-rescue, these settings should save time. They were not tried:"
        return sentence, self.config.yaml

    def with_commands_for(
        self, session: Path | str | None, options: Sequence[str]
    ) -> "Calibration":
        """Put a session and the options that load its plugins in place of `SESSION`."""
        if session is None:
            return self
        for_scan = self.reworded("scan SESSION`", f"scan {shell_word(session)}`")
        return for_scan.reworded(" SESSION`", f" {' '.join([shell_word(session), *options])}`")

    def reworded(self, old: str, new: str) -> "Calibration":
        """In each sentence that can hold a command or the name of a file."""
        instruction = self.stock.instruction
        return replace(
            self,
            decision=replace(
                self.decision,
                text=self.decision.text.replace(old, new),
                action=self.decision.action.replace(old, new),
            ),
            stock=replace(self.stock, instruction=instruction and instruction.replace(old, new)),
            warn=replace(self.warn, reason=self.warn.reason.replace(old, new)),
            danger=replace(self.danger, reason=self.danger.reason.replace(old, new)),
            notes=[note.replace(old, new) for note in self.notes],
        )
