"""What to do. Each item appears only if the verdicts that it rests on came out that way."""

from collections.abc import Iterator

from dshlab.report.document import Block, Bullets, Heading
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.chapter.words import (
    Verdicts,
    causes_where,
    has,
    named,
    newest_release,
    stalls_after_migration,
)
from dshlab.studies.stall.records import SHAM_OF

_READ, _QUADRATIC = SHAM_OF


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
    blame = "`dshlab blame SESSION --profile web` times your own plugins on a copy of your session"
    if any(has(verdicts, habit) for habit in SHAM_OF):
        yield f"Suspect a plugin first. {blame}; update or remove the one that it names."
    else:
        yield f"This run does not name a cause. {blame}."
    if has(verdicts, "cold-compact-tells-habits-apart"):
        yield (
            "Or restart and run `/compact` before any prompt. If it starts promptly although turns "
            "hang, the cost is in a listener; if it hangs as long, the cost is in the meter."
        )
    if helped := causes_where(verdicts, "compact-same-process"):
        yield f"To get going now, run `/compact` and let it finish. It worked for {named(helped)}."
    if lasting := causes_where(verdicts, "compact-at-load"):
        yield f"A guard that compacts at load shortens the wait with {named(lasting, 'or')}."
    if returns := causes_where(verdicts, "compact-then-restart", "falsified"):
        yield (
            f"Compaction never lowers seq, and with {named(returns, 'or')} the wait returns at "
            "every restart. If it is too long, start a new session."
        )
    release = newest_release(observed)
    if upgraded := causes_where(verdicts, f"release-{release}"):
        caveat = " A long session can still stall." if stalls_after_migration(observed) else ""
        yield f"Upgrade to {release}, which cut the wait with {named(upgraded)}.{caveat}"
    if unhelped := causes_where(verdicts, f"release-{release}", "falsified"):
        yield f"Do not expect {release} to help with {named(unhelped, 'or')}."


def _for_authors(verdicts: Verdicts) -> Iterator[str]:
    if has(verdicts, _READ):
        yield (
            "Never call `sessionQuery.readEvent` in a loop: each call copies the whole log. "
            "`session.eventAt(seq)` gives the same event, as in the sham."
        )
    if has(verdicts, _QUADRATIC):
        yield (
            "If you wrap the token meter, do constant work for each event. Copying "
            "`snapshotEvents()` there makes the replay quadratic."
        )
    if any(has(verdicts, habit) for habit in SHAM_OF):
        yield (
            "Test the first turn after a restart on a long log, for warm turns hide the cost: "
            "`dshlab generate --seq 50000 -o LOG`, then `dshlab blame LOG --plugin FILE`."
        )


def _for_maintainers(observed: Observed, verdicts: Verdicts) -> Iterator[str]:
    if has(verdicts, "proxied-replay"):
        yield (
            "Run the token meter's replay on the bare service, not through its proxy. On a v0 log "
            "that removes most of the stock cold cost."
        )
    for name, what in (
        ("bare-replay", "the fold itself"),
        ("log-loading", "reading the log inside the window"),
        ("compaction-in-window", "compaction inside the window"),
    ):
        if has(verdicts, name):
            yield f"Look at {what}: it is most of the stock cold cost."
    if has(verdicts, _READ):
        stalled = [arm for arm, _ in stalls_after_migration(observed) if arm.treatment == _READ]
        still = f" The habit still stalls {stalled[-1].release}." if stalled else ""
        yield f"Make `sessionQuery.readEvent` copy only the events that it returns.{still}"
    if any(has(verdicts, habit) for habit in SHAM_OF):
        yield "Show a slow preStep to the user, with the plugin that is spending the time."
