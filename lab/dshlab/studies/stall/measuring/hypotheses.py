"""What the study predicts, and the rule that decides each prediction. Every level declares all."""

from collections.abc import Iterator

from dshlab.harness import RELEASES
from dshlab.stats.verdict import FALSIFIED_BELOW, SUPPORTED_ABOVE
from dshlab.studies.stall.records import (
    CAUSES,
    REPORTED_RELEASE,
    SHAM_OF,
    Cause,
    CompactStart,
    Exponents,
    Hypothesis,
    Part,
    RemovedShare,
    Size,
    Step,
    TimedShare,
    arm_name,
)

NEWER_RELEASES = tuple(version for version in RELEASES if version != REPORTED_RELEASE)

_CAUSE_LIMITS = (SUPPORTED_ABOVE, FALSIFIED_BELOW)
# A remedy that leaves half of the wait has cured nothing, although it explains a lot.
_REMEDY_LIMITS = (0.75, 0.5)
_LINEAR, _FLAT = (0.6, 1.4), (-0.4, 0.4)

_HABIT: dict[Cause, str] = {
    "read-event-habit": "A plugin that reads the whole log for each surface node",
    "quadratic-meter-habit": "A plugin that makes the replay quadratic",
}
_COST: dict[Cause, str] = {
    "stock": "the stock harness's cold cost",
    "read-event-habit": "the read-event stall",
    "quadratic-meter-habit": "the quadratic-meter stall",
}


def remedy_size(cause: Cause, anchor: Size) -> Size:
    """Each arm that compacts pays for the quadratic replay again, so those get a smaller log."""
    return anchor._replace(seq=18_000) if cause == "quadratic-meter-habit" else anchor


def declare(anchor: Size, large: Size) -> Iterator[Hypothesis]:
    yield from _stock(anchor, large)
    yield from _habits(anchor)
    yield from _growth()
    for cause in CAUSES:
        yield from _remedies(cause, anchor)


def _stock(anchor: Size, large: Size) -> Iterator[Hypothesis]:
    stock = arm_name("stock", large)
    bound, sham = arm_name("meter-bound", large), arm_name("meter-bound-sham", large)
    compacting = arm_name("low-compaction-threshold", anchor)
    explains = f"explains the stock cold excess at {large.seq:,} seq"

    def timed(name: str, what: str, arm: str, part: Part, seen_in: str) -> Hypothesis:
        test = TimedShare(stock, arm, part, *_CAUSE_LIMITS, seen_in)
        return Hypothesis(name, f"{what} {explains}", "falsified", test)

    yield timed("bare-replay", "The bare `_sync` replay", bound, "replay_ms", bound)
    yield Hypothesis(
        "proxied-replay",
        f"The replay through the service proxy {explains}",
        "supported",
        RemovedShare(stock, sham, bound, *_CAUSE_LIMITS, sham_and_stock=(sham, stock)),
    )
    yield timed("log-loading", "Loading the log", sham, "log_read_ms", sham)
    yield timed("compaction-in-window", "In-window compaction", stock, "compaction_ms", compacting)


def _habits(anchor: Size) -> Iterator[Hypothesis]:
    for habit, its_sham in SHAM_OF.items():
        slow, sham = arm_name(habit, anchor), arm_name(its_sham, anchor)
        pair = (sham, arm_name("stock", anchor))
        yield Hypothesis(
            habit,
            f"{_HABIT[habit]} can cause a stall at {anchor.seq:,} seq",
            "supported",
            RemovedShare(slow, slow, sham, *_CAUSE_LIMITS, sham_and_stock=pair, needs_stall=True),
        )

    def compact_and_turn(habit: Cause) -> tuple[str, str]:
        size = remedy_size(habit, anchor)
        return arm_name(habit, size, "compact"), arm_name(habit, size)

    yield Hypothesis(
        "cold-compact-tells-habits-apart",
        "A cold `/compact` starts promptly under the read-event habit and late under the quadratic",
        "supported",
        CompactStart(
            prompt=compact_and_turn("read-event-habit"),
            late=compact_and_turn("quadratic-meter-habit"),
            prompt_below=FALSIFIED_BELOW,
            late_above=SUPPORTED_ABOVE,
        ),
    )


def _growth() -> Iterator[Hypothesis]:
    for law, test in (
        ("with seq, and not with the surface", Exponents("stock", _LINEAR, _FLAT)),
        ("as seq times surface", Exponents("read-event-habit", _LINEAR, _LINEAR)),
        (
            "about as seq squared, and not with the surface",
            Exponents("quadratic-meter-habit", (1.5, 3), _FLAT),
        ),
    ):
        claim = f"T{_COST[test.cause][1:]} grows {law}"
        yield Hypothesis(f"growth/{test.cause}", claim, "supported", test)


def _remedies(cause: Cause, anchor: Size) -> Iterator[Hypothesis]:
    def remedy(name: str, how: str, cures: bool, before: str, arm: str, step: Step) -> Hypothesis:
        return Hypothesis(
            f"{name}/{cause}",
            f"{how} removes {_COST[cause]}",
            "supported" if cures else "falsified",
            RemovedShare(before, before, arm, *_REMEDY_LIMITS, step),
        )

    size = remedy_size(cause, anchor)
    before, compact, guard = (arm_name(cause, size, step) for step in ("cold", "compact", "guard"))
    # Compaction shrinks the surface and never seq, so it can only move a replay, not shorten it.
    lasts = cause == "read-event-habit"
    how = "For the next turn in the same process, `/compact`"
    yield remedy("compact-same-process", how, True, before, compact, "after-compact")
    how = "After a restart, an earlier `/compact`"
    yield remedy("compact-then-restart", how, lasts, before, compact, "after-restart")
    how = "Counting its own time, compacting at load"
    yield remedy("compact-at-load", how, lasts, before, guard, "after-compact")
    for release in NEWER_RELEASES:
        old, new = arm_name(cause, anchor), arm_name(cause, anchor, release=release)
        yield remedy(f"release-{release}", f"Migrating to {release}", True, old, new, "cold")
