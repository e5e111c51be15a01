"""What the study predicts, and the rule that decides each prediction. Every level declares all."""

from collections.abc import Iterator

from dshlab.harness import RELEASES
from dshlab.stats.verdict import FALSIFIED_BELOW, SUPPORTED_ABOVE
from dshlab.studies.stall.records import (
    CAUSES,
    CONTROL_OF,
    REPORTED_RELEASE,
    SIZE_BOUND_CAUSES,
    Cause,
    CompactStart,
    Exponents,
    Hypothesis,
    LogSize,
    Part,
    RemovedShare,
    Step,
    TimedShare,
    arm_name,
    stalling_arm,
)
from dshlab.studies.stall.words import claim_of

NEWER_RELEASES = tuple(version for version in RELEASES if version != REPORTED_RELEASE)

_CAUSE_LIMITS = (SUPPORTED_ABOVE, FALSIFIED_BELOW)
# A remedy that leaves half of the wait has cured nothing, although it explains a lot.
_REMEDY_LIMITS = (0.75, 0.5)
_LINEAR, _FLAT = (0.6, 1.4), (-0.4, 0.4)


def remedy_size(cause: Cause, anchor: LogSize) -> LogSize:
    """Each arm that compacts pays for the quadratic replay again, so those get a smaller log.

    Much below this size, the replay is several times cheaper than its law predicts.
    """
    return anchor._replace(seq=18_000) if cause == "quadratic-meter-habit" else anchor


def declare(anchor: LogSize, large: LogSize) -> Iterator[Hypothesis]:
    yield from _stock(anchor, large)
    yield from _plugins(anchor)
    yield from _growth()
    for cause in CAUSES:
        yield from _remedies(cause, anchor)


def _predict(
    name: str, holds: bool, test: TimedShare | RemovedShare | Exponents | CompactStart
) -> Hypothesis:
    return Hypothesis(name, claim_of(name), "supported" if holds else "falsified", test)


def _stock(anchor: LogSize, large: LogSize) -> Iterator[Hypothesis]:
    stock = arm_name("stock", large)
    bound, proxied = arm_name("meter-bound", large), arm_name("meter-bound-sham", large)
    compacting = arm_name("low-compaction-threshold", anchor)

    def timed(name: str, arm: str, part: Part, seen_in: str) -> Hypothesis:
        return _predict(name, False, TimedShare(stock, arm, part, *_CAUSE_LIMITS, seen_in))

    yield timed("bare-replay", bound, "replay_ms", bound)
    test = RemovedShare(stock, proxied, bound, *_CAUSE_LIMITS, sham_and_stock=(proxied, stock))
    yield _predict("proxied-replay", True, test)
    yield timed("log-loading", proxied, "log_read_ms", proxied)
    yield timed("compaction-in-window", stock, "compaction_ms", compacting)


def _plugins(anchor: LogSize) -> Iterator[Hypothesis]:
    for plugin, its_control in CONTROL_OF.items():
        slow, control = arm_name(plugin, anchor), arm_name(its_control, anchor)
        test = RemovedShare(
            *(slow, slow, control, *_CAUSE_LIMITS),
            sham_and_stock=(control, arm_name("stock", anchor)),
            needs_stall=True,
            stall_in=stalling_arm(plugin, anchor),
        )
        yield _predict(plugin, True, test)

    def compact_and_turn(plugin: Cause) -> tuple[str, str]:
        size = remedy_size(plugin, anchor)
        return arm_name(plugin, size, "compact"), arm_name(plugin, size)

    yield _predict(
        "cold-compact-tells-habits-apart",
        True,
        CompactStart(
            prompt=compact_and_turn("read-event-habit"),
            late=compact_and_turn("quadratic-meter-habit"),
            prompt_below=FALSIFIED_BELOW,
            late_above=SUPPORTED_ABOVE,
        ),
    )


def _growth() -> Iterator[Hypothesis]:
    for test in (
        Exponents("stock", _LINEAR, _FLAT),
        Exponents("read-event-habit", _LINEAR, _LINEAR),
        Exponents("quadratic-meter-habit", (1.5, 3), _FLAT),
        Exponents("remote-call-habit", _FLAT, _FLAT),
    ):
        yield _predict(f"growth/{test.cause}", True, test)


def _remedies(cause: Cause, anchor: LogSize) -> Iterator[Hypothesis]:
    def remedy(name: str, cures: bool, before: str, arm: str, step: Step) -> Hypothesis:
        test = RemovedShare(before, before, arm, *_REMEDY_LIMITS, step)
        return _predict(f"{name}/{cause}", cures, test)

    size = remedy_size(cause, anchor)
    before, compact, guard = (arm_name(cause, size, step) for step in ("cold", "compact", "guard"))
    follows_size = cause in SIZE_BOUND_CAUSES
    yield remedy("compact-same-process", follows_size, before, compact, "after-compact")
    if not follows_size:  # Every other remedy also works by making the session smaller.
        return
    # Compaction shrinks the surface and never seq, so it can only move a replay, not shorten it.
    lasts = cause == "read-event-habit"
    yield remedy("compact-then-restart", lasts, before, compact, "after-restart")
    yield remedy("compact-at-load", lasts, before, guard, "after-compact")
    for release in NEWER_RELEASES:
        old, new = arm_name(cause, anchor), arm_name(cause, anchor, release=release)
        yield remedy(f"release-{release}", True, old, new, "cold")
