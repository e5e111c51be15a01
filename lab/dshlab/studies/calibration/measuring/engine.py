"""The harness's own compaction, the row `compaction-basic`: how to make it act earlier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dshlab.text import rounded_down

ROW_ID = "compaction-basic"
DEEPSEEK_WINDOW_TOKENS = 1_000_000

_DEEPSEEK_REPLY_TOKENS = 256_000
_HIGHEST_RATIO = 0.8  # The harness's default.
_REPLACED_KEYS = ("thresholdRatio", "retainRatio", "retainTokens", "auto")

PatchRows = tuple[dict[str, Any], ...]


@dataclass(frozen=True, slots=True)
class Engine:
    log_format: int
    window_tokens: int
    logged_reply_tokens: int | None  # `maxTokens` of the latest request.

    def model_rows(self) -> PatchRows:
        """Rows that give the mock model the window of the user's."""
        if (self.window_tokens, self._reply_tokens) == (
            DEEPSEEK_WINDOW_TOKENS,
            _DEEPSEEK_REPLY_TOKENS,
        ):
            return ()
        sizes = {"defaultContextWindow": self.window_tokens, "maxTokens": self._reply_tokens}
        return ({"id": "llm-deepseek", "config": {"models": [], **sizes}},)

    def rows(
        self, own: Mapping[str, Any], threshold_tokens: int, retained_tokens: int
    ) -> PatchRows:
        """The user's `own` config with lower ratios. No model's ratio is ever raised.

        Both sizes are ratios, so that the rows stay valid for a model with another window.
        """
        retained = rounded_down(retained_tokens / self._message_tokens, 3)

        def lowered(config: Mapping[str, Any], ratio: float) -> dict[str, Any]:
            # An expression in `!!js` has no value here, and cannot be printed back.
            plain = {key: value for key, value in config.items() if not isinstance(value, dict)}
            ratio = min(ratio, plain.get("thresholdRatio", _HIGHEST_RATIO))
            kept = {key: value for key, value in plain.items() if key not in _REPLACED_KEYS}
            return {**kept, "thresholdRatio": ratio, "retainRatio": min(retained, ratio / 2)}

        config = lowered(own, rounded_down(threshold_tokens / self.window_tokens, 3))
        if policies := config.get("modelPolicies"):
            config["modelPolicies"] = [lowered(each, config["thresholdRatio"]) for each in policies]
        # A row replaces the whole config. The web and desktop apps disable this one, and keep their
        # own in each agent preset.
        return ({"id": ROW_ID, "disabled": False, "config": config},)

    @property
    def _reply_tokens(self) -> int:
        return self.logged_reply_tokens or min(_DEEPSEEK_REPLY_TOKENS, self.window_tokens // 4)

    @property
    def _message_tokens(self) -> int:
        """What `retainRatio` is a share of."""
        return max(1, self.window_tokens - self._reply_tokens * (self.log_format >= 4))
