"""The chapter on poisoned sessions."""

from collections.abc import Sequence
from pathlib import Path

from dshlab.report.document import Answer, Block, Bullets, Chapter, Code, Heading, Table, Text
from dshlab.studies.poison.analysis import (
    EFFECTS,
    PoisonVerdict,
    ReleaseRuns,
    by_release,
    describe_missing,
    judge_poison,
)
from dshlab.studies.poison.records import FIXES, POISON, PUBLISHED_ROWS, MissingArm, PoisonTurn

_METHOD = (
    "A loader hook gives the agent loop a second instance of `@deepseek-ai/dsh-tools`, as two "
    "installed copies would. The crash that follows is the harness's own. For the `Symbol.for()` "
    "arm the hook changes that one call in both copies. It counts the copies that it loads.",
    "The model is a mock that, like the real endpoint, answers 400 to a tool call with no result. "
    "Every call is to the `read` tool. A constructed reproduction shows what can happen, not what "
    "happened on the reporter's machine.",
    "Release 0.2.1rc2 answers the calls itself when a step fails, and is its own arm for that fix. "
    "In its other poisoned arms a plugin withholds those answers, standing in for earlier builds "
    "with the messages protocol.",
    "The open tail is the poisoned log cut before its `step/end`. The control for each upgrade is "
    "the same log, repaired. Repairing at load is `dshlab repair` run just before the load.",
    "The outcomes are deterministic, so each arm runs once. A claim is falsified if it fails on "
    "any release, supported if it holds wherever its arms ran and its controls passed, and "
    "otherwise inconclusive.",
)
_EFFECTS_MEAN = (
    "Prevents: after a crash, the log has no dangling call and the next turn completes. "
    "Contains: the next turn completes, but the log is poisoned. "
    "Cures: a log poisoned earlier runs, with no dangling call, once the fix is taken away again."
)


def chapter(directory: Path) -> Chapter | None:
    records = POISON.load(directory)
    if records is None:
        return None
    observations = records.of(PoisonTurn)
    verdicts, runs = judge_poison(observations), by_release(observations)
    rows = [(v.hypothesis, v.verdict, v.evidence) for v in verdicts.values()]
    findings: list[Block] = [
        Table(("claim", "verdict", "evidence"), rows, "Verdicts.", ["measured here"])
    ]
    if missing := describe_missing(records.of(MissingArm)):
        findings += [Heading("Arms that could not be run"), Bullets(missing)]
    if runs:
        findings += [
            *(Heading("The crash and the calls that it leaves"), _lookups(runs), _rows(runs)),
            *(Heading("What was tried afterwards"), _remedies(runs)),
            *(Heading("The proposed fixes"), Text(_EFFECTS_MEAN), _fixes(runs)),
        ]
    advice: list[Block] = [
        Heading("If your session fails every turn"),
        Text("Quit the harness, then find poisoned sessions and mend each one:"),
        Code("dshlab scan\ndshlab repair LOG --apply --verify", "sh"),
    ]
    answers = [_cause(verdicts), _cure(verdicts, runs)]
    return Chapter("Poisoned sessions", records, answers, findings, [Bullets(_METHOD)], advice)


def _cause(verdicts: dict[str, PoisonVerdict]) -> Answer:
    question = "Why does a session fail every turn after a tool crash?"
    parts = [verdicts[name] for name in ("symbol", "symbol-for", "rows", "chat", "messages")]
    if all(part.verdict == "supported" for part in parts):
        text = (
            "With the tools module loaded twice, `Symbol()` hides the scheduler and `Symbol.for()` "
            "does not. The crash closes its turn with calls unanswered, as in the three published "
            "rows, and each later turn is rejected on both wire protocols."
        )
        return Answer(question, "a call with no result", text)
    is_falsified = any(part.verdict == "falsified" for part in parts)
    text = " ".join(f"{part.hypothesis}: {part.verdict}." for part in parts)
    return Answer(question, "not as reported" if is_falsified else "not fully tested", text)


def _cure(verdicts: dict[str, PoisonVerdict], runs: Sequence[ReleaseRuns]) -> Answer:
    def shown(fix: str) -> list[str]:
        tested = {e: {run.effect(fix, e) for run in runs} - {None} for e in EFFECTS}
        return [effect for effect, results in tested.items() if results == {True}]

    sentences = [
        f"{name} {' and '.join(shown(fix))} it." if shown(fix) else f"{name}: no effect was shown."
        for fix, name in FIXES.items()
    ]
    for found in (verdicts[name] for name in ("restart", "upgrade", "compact")):
        is_supported = found.verdict == "supported"
        sentences.append(f"{found.hypothesis}{'' if is_supported else f': {found.verdict}'}.")
    cures = [name.lower() for fix, name in FIXES.items() if "cures" in shown(fix)]
    return Answer(
        "What brings a poisoned session back?",
        ", ".join(cures) or "no cure was shown",
        " ".join(sentences),
        "good" if cures else "neutral",
    )


def _outcome(row: PoisonTurn | None) -> str | None:
    if row is None:
        return None
    if row.rejected_by:
        return "HTTP 400" if row.rejected_by == "endpoint" else "rejected locally"
    if row.scheduler_crash:
        return "crash: reading 'prepare'"
    return "log refused" if row.outcome == "refused" else row.outcome


def _lookups(runs: Sequence[ReleaseRuns]) -> Table:
    arms = {
        "one-copy": "one copy, Symbol()",
        "two-copies": "two copies, Symbol()",
        "two-copies-symbol-for": "two copies, Symbol.for()",
    }
    rows = [(arms[arm], *(_outcome(run.find(arm, "tools")) for run in runs)) for arm in arms]
    columns = ("tools module", *(run.release for run in runs))
    return Table(columns, rows, "A turn in which the model calls two tools.", ["measured here"])


def _rows(runs: Sequence[ReleaseRuns]) -> Table:
    rows: list[Sequence[object]] = []
    for arm, published in PUBLISHED_ROWS.items():
        sample = arm.removeprefix("row-")
        rows.append((sample, "published", *published, None))
        for run in runs:
            if crash := run.find(arm, "tools"):
                later = {_outcome(run.find(arm, phase)) or "-" for phase in ("next", "again")}
                fate = f"{', '.join(sorted(later))} ({crash.protocol})"
                rows.append((sample, _named(run), crash.calls, crash.results, crash.dangling, fate))
    return Table(
        ("sample", "source", "calls", "results", "dangling", "next two turns"),
        rows,
        "The rows of the public poisoning report, and the same counts after our crashes. A call "
        "that was announced but never started dangles too. * Its own closing of calls withheld.",
        ["published by others", "measured here"],
    )


def _remedies(runs: Sequence[ReleaseRuns]) -> Table:
    labels = {"open-tail": "restart with the turn still open", "restart": "restart"}
    labels |= {"compact": "/compact"} | {
        arm: arm.replace("upgrade-", "upgrade to ").replace("-repaired", ", after repair")
        for arm in sorted({row.arm for run in runs for row in run.rows})
        if arm.startswith("upgrade-")
    }
    rows = [
        (label, *(_outcome(run.find(arm, "loaded") or run.find(arm, "next")) for run in runs))
        for arm, label in labels.items()
    ]
    caption = "The next turn, by the release that wrote the poisoned log."
    return Table(("tried", *map(_named, runs)), rows, caption, ["measured here"])


def _fixes(runs: Sequence[ReleaseRuns]) -> Table:
    rows = [
        (name, run.release, *(run.effect(fix, effect) for effect in EFFECTS), _outcome(old))
        for fix, name in FIXES.items()
        for run in runs
        if (old := run.find(fix, "loaded"))
    ]
    columns = ("fix", "release", *EFFECTS, "old log, fix on")
    return Table(columns, rows, "Each fix, with the crash still occurring.", ["measured here"])


def _named(run: ReleaseRuns) -> str:
    return run.release + "*" * run.closing_withheld
