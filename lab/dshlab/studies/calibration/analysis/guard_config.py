"""The settings to paste into dsh-session-rescue."""

from dataclasses import dataclass

from dshlab.studies.calibration.analysis.guard import DEFAULT_LIMITS
from dshlab.studies.calibration.analysis.threshold import Threshold

GUARD_ROW_ID = "session-rescue"


@dataclass(frozen=True, slots=True)
class GuardConfig:
    enabled: bool
    warn_seq: int
    danger_seq: int
    min_growth_seq: int
    yaml: str
    advised: bool  # Whether it is expected to save more time than it costs.
    is_installed: bool = False  # In the user's profile, which records do not describe.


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
) -> GuardConfig | None:
    """In the web and desktop apps, the guard cannot reach compaction."""
    sizes = guard_sizes(warn, danger)
    if sizes is None or min_growth_seq is None or on_web:
        return None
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
    yaml = "\n    ".join([f"- id: {GUARD_ROW_ID}\n  config:", *settings])
    return GuardConfig(helps, *sizes, min_growth_seq, yaml, advised=helps and gains)


def _remark(threshold: Threshold) -> str:
    return "" if threshold.status == "calibrated" else "  # not calibrated: a cautious stand-in"
