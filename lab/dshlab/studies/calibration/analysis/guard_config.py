"""The settings to paste into dsh-session-rescue."""

from dataclasses import dataclass

from dshlab.studies.calibration.analysis.guard import DEFAULT_LIMITS
from dshlab.studies.calibration.analysis.threshold import Threshold

_NOT_ON_WEB = (
    "If you use the plugin dsh-session-rescue, it gets no settings: in the web and desktop apps "
    "it cannot reach compaction."
)
_NO_GAIN = "If you use the plugin dsh-session-rescue, its settings are not expected to save time."


@dataclass(frozen=True, slots=True)
class GuardConfig:
    enabled: bool
    warn_seq: int
    danger_seq: int
    min_growth_seq: int
    yaml: str
    advised: bool  # Whether it is expected to save more time than it costs. Only then is it shown.


def guard_sizes(warn: Threshold, danger: Threshold) -> tuple[int, int] | None:
    """Return warnSeq and dangerSeq, or None unless at least one level is calibrated.

    The plugin needs both. A level that has only a bracket gets its lower end, or failing that the
    other level's size, so that the guard errs towards acting early.
    """
    if warn.status == "calibrated" and warn.low is not None:
        return warn.low, max(warn.low, danger.low or 0)
    if danger.status == "calibrated" and danger.low is not None:
        return min(danger.low, warn.low or warn.high or danger.low), danger.low
    return None


def guard_advice(
    warn: Threshold,
    danger: Threshold,
    min_growth_seq: int | None,
    *,
    on_web: bool,
    helps: bool,
    gains: bool,
) -> tuple[GuardConfig | None, list[str]]:
    """The guard's config where it can work, and a note if it is not to be shown."""
    sizes = guard_sizes(warn, danger)
    if sizes is None or min_growth_seq is None:
        return None, []
    if on_web:
        return None, [_NOT_ON_WEB]
    limits = DEFAULT_LIMITS
    # A patch row replaces the plugin's whole config, so the defaults are spelled out.
    settings = [
        "enabled: true" if helps else "enabled: false  # compacting does not help here",
        f"warnSeq: {sizes[0]}{_remark(warn)}",
        f"dangerSeq: {sizes[1]}{_remark(danger)}",
        f"minGrowthSeq: {min_growth_seq}",
        f"cooldownMs: {limits.cooldown_ms}",
        f"maxAttemptsPerSession: {limits.max_attempts}",
        f"maxBusyStreak: {limits.max_busy_streak}",
        f"pollMs: {limits.poll_ms}",
        f"compactionTimeoutMs: {limits.compaction_timeout_ms}",
    ]
    yaml = "\n    ".join(["- id: session-rescue\n  config:", *settings])
    config = GuardConfig(helps, *sizes, min_growth_seq, yaml, advised=helps and gains)
    return config, [] if config.advised else [_NO_GAIN]


def _remark(threshold: Threshold) -> str:
    return "" if threshold.status == "calibrated" else "  # not calibrated: a cautious stand-in"
