"""The harness's own compaction, the row `compaction-basic`: when it acts, and how to set it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dshlab.studies.calibration.analysis.compaction_history import STOCK_THRESHOLD_RATIO

ROW_ID = "compaction-basic"
DEEPSEEK_WINDOW_TOKENS = 1_000_000

# From 0.2.1, the threshold also keeps room for the reply and this much more.
_HEADROOM_TOKENS, _DEEPSEEK_REPLY_TOKENS = 65_536, 256_000
_REPLACED_KEYS = ("thresholdRatio", "retainRatio", "retainTokens", "auto")

PatchRows = tuple[dict[str, Any], ...]


@dataclass(frozen=True, slots=True)
class Engine:
    log_format: int
    window_tokens: int
    logged_reply_tokens: int | None  # `maxTokens` of the latest request.
    config: Mapping[str, Any]  # What the user has set.

    @property
    def limit_tokens(self) -> int:
        """The context at which it compacts now."""
        limit = self.window_tokens * self.config.get("thresholdRatio", STOCK_THRESHOLD_RATIO)
        return int(min(limit, self._message_tokens - self._headroom_tokens))

    def model_rows(self) -> PatchRows:
        """Rows that give the mock model the window of the user's."""
        if self.window_tokens == DEEPSEEK_WINDOW_TOKENS:
            return ()
        sizes = {"defaultContextWindow": self.window_tokens, "maxTokens": self._reply_tokens}
        return ({"id": "llm-deepseek", "config": {"models": [], **sizes}},)

    def rows(self, threshold_tokens: int, retained_tokens: int) -> tuple[PatchRows, int]:
        """The rows, and the threshold that the harness works out from their rounded ratio.

        Both sizes are ratios, so that the rows stay valid for a model with another window.
        """
        ratio = _rounded_down(threshold_tokens / self.window_tokens)
        config = {
            **_without_sizes(self.config),  # A row replaces the whole config.
            "thresholdRatio": ratio,
            "retainRatio": min(_rounded_down(retained_tokens / self._message_tokens), ratio / 2),
        }
        if policies := config.get("modelPolicies"):
            config["modelPolicies"] = [_without_sizes(policy) for policy in policies]
        if self._headroom_tokens not in (0, _HEADROOM_TOKENS):
            config["headroomTokens"] = self._headroom_tokens
        # The web and desktop apps disable this row, and keep their own in each agent preset.
        row = {"id": ROW_ID, "disabled": False, "config": config}
        return (row,), math.floor(self.window_tokens * ratio)

    @property
    def _reply_tokens(self) -> int:
        return self.logged_reply_tokens or min(_DEEPSEEK_REPLY_TOKENS, self.window_tokens // 4)

    @property
    def _message_tokens(self) -> int:
        return max(1, self.window_tokens - self._reply_tokens * (self.log_format >= 4))

    @property
    def _headroom_tokens(self) -> int:
        """In a window too small for the usual headroom, the stock row never compacts at all."""
        wanted: int = self.config.get("headroomTokens", _HEADROOM_TOKENS)
        if self.log_format < 4:
            return 0
        return wanted if 2 * wanted < self._message_tokens else self._message_tokens // 8


def _without_sizes(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _REPLACED_KEYS}


def _rounded_down(ratio: float) -> float:
    """To three significant digits."""
    scale = 10.0 ** (2 - math.floor(math.log10(ratio)))
    return float(f"{math.floor(ratio * scale + 1e-9) / scale:.3g}")
