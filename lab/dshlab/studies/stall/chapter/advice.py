"""What to do. Each item appears only if the verdicts that it rests on came out that way."""

from collections.abc import Iterator

from dshlab.report.document import Block, Bullets, Heading
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.chapter.queries import (
    Verdicts,
    a_plugin_stalls,
    causes_where,
    has,
    newest_release,
    stalls_after_migration,
)
from dshlab.studies.stall.records import CONTROL_OF
from dshlab.studies.stall.words import named

_READ, _QUADRATIC, _REMOTE = CONTROL_OF


def blocks(observed: Observed, verdicts: Verdicts) -> Iterator[Block]:
    for reader, items in (
        ("If your session hangs after a restart", _for_users(observed, verdicts)),
        ("If you write a plugin", _for_authors(verdicts)),
        ("If you maintain the harness", _for_maintainers(observed, verdicts)),
    ):
        if advice := list(items):
            yield Heading(reader)
            yield Bullets(advice)


def _for_users(observed: Observed, verdicts: Verdicts) -> Iterator[str]:
    if a_plugin_stalls(verdicts):
        yield "Run `dshlab blame SESSION --profile web`. Update or remove the plugin that it names."
    if helped := causes_where(verdicts, "compact-same-process"):
        yield f"To get going now, run `/compact` and let it finish. It worked for {named(helped)}."
    if unhelped := causes_where(verdicts, "compact-same-process", "falsified"):
        yield f"`/compact` does not help with {named(unhelped, 'or')}."
    if returns := causes_where(verdicts, "compact-then-restart", "falsified"):
        yield (
            f"With {named(returns, 'or')}, the wait comes back at every restart, because "
            "compaction never lowers seq. If the wait is too long, start a new session."
        )
    release = newest_release(observed)
    if upgraded := causes_where(verdicts, f"release-{release}"):
        caveat = " A long session can still stall." if stalls_after_migration(observed) else ""
        yield f"Upgrade to {release}. It cut the wait with {named(upgraded)}.{caveat}"
    if unhelped := causes_where(verdicts, f"release-{release}", "falsified"):
        yield f"Do not expect {release} to help with {named(unhelped, 'or')}."


def _for_authors(verdicts: Verdicts) -> Iterator[str]:
    if has(verdicts, _READ):
        yield (
            "Never call `sessionQuery.readEvent` in a loop, because each call copies the whole "
            "log. Our control reads the same events with `session.eventAt(seq)`, and is fast."
        )
    if has(verdicts, _QUADRATIC):
        yield (
            "If you wrap the token meter, do constant work for each event. Copying "
            "`snapshotEvents()` there makes the replay quadratic."
        )
    if has(verdicts, _REMOTE):
        yield "If you wait for a server in `agent/pre-step`, give up after a short time."
    if a_plugin_stalls(verdicts):
        yield "Warm turns hide these costs. Run `dshlab growth --plugin PATH` in your CI."


def _for_maintainers(observed: Observed, verdicts: Verdicts) -> Iterator[str]:
    if has(verdicts, "proxied-replay"):
        yield (
            "Run the token meter's replay on the service itself, not through its proxy. On a v0 "
            "log, that removes most of the stock harness's extra wait."
        )
    for name, what in (
        ("bare-replay", "the replay itself"),
        ("log-loading", "reading the log in the preStep"),
        ("compaction-in-window", "compaction in the preStep"),
    ):
        if has(verdicts, name):
            yield f"Look at {what}. It is most of the stock harness's extra wait."
    if has(verdicts, _READ):
        stalled = [arm for arm, _ in stalls_after_migration(observed) if arm.treatment == _READ]
        still = f" It can still stall {stalled[-1].release}." if stalled else ""
        yield f"Make `sessionQuery.readEvent` copy only the events that it returns.{still}"
    if a_plugin_stalls(verdicts):
        yield "Show a slow preStep to the user, with the plugin that is spending the time."
