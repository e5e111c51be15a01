"""Asking a harness where it compacts, and how long a summary it allows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dshlab.harness import Harness, HarnessTimeout, Setup, bundled_plugin
from dshlab.scratch import scratch_folder
from dshlab.studies.calibration.measuring.engine import ROW_ID
from dshlab.synth import Recipe, generate

_SUMMARY_TIMEOUT_S = 20.0


@dataclass(frozen=True, slots=True)
class Limits:
    """What a harness was seen to do, and the settings with which it ran."""

    threshold_tokens: int | None  # None if it did not compact even a full window.
    summary_tokens: int | None  # `max_tokens` of its request for a summary, if it sent one.
    is_web: bool
    config: Mapping[str, Any]


def observe_limits(
    setup: Setup,
    window_tokens: int,
    request: Mapping[str, Any] | None = None,
    preset: str | None = None,
) -> Limits:
    """For a session with this preset, whose latest request had this config.

    A tiny session stands in for it and takes no turn, so a slow plugin costs no time.
    """
    asking = replace(setup, plugins=(*setup.plugins, bundled_plugin("compaction-limits")))
    with scratch_folder() as scratch, Harness(asking) as harness:
        recipe = Recipe.uniform(120, 12, format=harness.release.log_format)
        harness.place(generate(recipe, scratch / "tiny.zstd").path)
        harness.call("resume", {"sessionId": recipe.session_id, "preset": preset})
        config = harness.row_config(ROW_ID) or {}
        question = {"windowTokens": window_tokens, "request": request}
        threshold = harness.call("compaction_threshold", question)
        with suppress(HarnessTimeout):
            harness.call("compaction_summary", timeout_s=_SUMMARY_TIMEOUT_S)
        asked = (each.body.get("max_tokens") for each in harness.model.requests if each.is_summary)
        return Limits(threshold, next(asked, None), harness.is_web, config)
