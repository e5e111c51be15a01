"""The chapter on poisoned sessions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dshlab.report.document import Answer, Block, Bullets, Chapter, Heading, Table, Text
from dshlab.stats.verdict import Verdict
from dshlab.studies.poison.analysis import (
    EFFECT_WORDS,
    EFFECTS,
    ReleaseRuns,
    by_release,
    describe_missing,
    judge_poison,
)
from dshlab.studies.poison.records import FIXES, POISON, PUBLISHED_ROWS, MissingArm, PoisonTurn
from dshlab.text import plain_verdict

_METHOD = (
    "A loader hook gives the agent a second copy of `@deepseek-ai/dsh-tools`, as a second install "
    "would. The crash that follows is the harness's own. In the `Symbol.for()` run, the hook "
    "changes that one call in both copies. It counts the copies that it loads.",
    "The model is a mock. Like the real API, it answers HTTP 400 to a tool call with no result. "
    "Every call is to the `read` tool. We built this case, so it shows what can happen, not what "
    "happened on the reporter's machine.",
    "Release 0.2.1rc2 answers the calls itself when a step fails, so it tests that fix as it is. "
    "In its other runs a plugin turns that fix off. It then stands for earlier builds that use "
    "the messages API.",
    "The log with an open turn is the poisoned log, cut before its `step/end`. The control for "
    "each upgrade is the same log after `dshlab repair`.",
    "Nothing here is timed or random, so each case runs once. A claim gets No if it fails on any "
    "release. It gets Yes if it holds wherever it ran and its controls passed.",
)
_STAR = "* With the release's own fix turned off."
_EFFECTS_MEAN = (
    "Prevents: after a crash, every call has a result and the next turn completes. "
    "Contains: the next turn completes, but the log is poisoned. "
    "Cures: a log that was poisoned earlier runs again, even after the fix is taken away."
)


def chapter(directory: Path) -> Chapter:
    records = POISON.require(directory)
    observations = records.of(PoisonTurn)
    verdicts, runs = judge_poison(observations), by_release(observations)
    findings: list[Block] = [_remedies(runs)] if runs else []
    if missing := describe_missing(records.of(MissingArm)):
        findings += [Heading("What could not be run"), Bullets(missing)]
    rows = [(v.hypothesis, plain_verdict(v.verdict), v.evidence) for v in verdicts.values()]
    claims = Table(("claim", "true?", "evidence"), rows, "Every claim tested.", ["measured here"])
    method: list[Block] = [Bullets(_METHOD), claims]
    if runs:
        method += [
            *(Heading("The crash and the calls that it leaves"), _lookups(runs), _rows(runs)),
            *(Heading("The proposed fixes"), Text(_EFFECTS_MEAN), _fixes(runs)),
        ]
    answers = [_cause(verdicts), _cure(verdicts, runs)]
    return Chapter("Sessions that fail every turn", records, answers, findings, method)


def _claim(found: Verdict) -> str:
    ending = {"supported": "", "falsified": ": this is not true", "inconclusive": ": not tested"}
    return f"{found.hypothesis}{ending[found.verdict]}."


def _cause(verdicts: dict[str, Verdict]) -> Answer:
    question = "Why does a session fail every turn after a tool crash?"
    parts = [verdicts[name] for name in ("symbol", "symbol-for", "rows", "chat", "messages")]
    if all(part.verdict == "supported" for part in parts):
        text = (
            "When two copies of `dsh-tools` are loaded, a tool call crashes. The turn then ends "
            "while the call has no result. We call such a log poisoned: every later request holds "
            "that call, and is rejected."
        )
        action = "Remove the second copy of `@deepseek-ai/dsh-tools`. A plugin may have brought it."
        return Answer(question, "a call with no result", text, action=action)
    is_falsified = any(part.verdict == "falsified" for part in parts)
    verdict = "not as reported" if is_falsified else "not fully tested"
    return Answer(question, verdict, " ".join(map(_claim, parts)))


def _cure(verdicts: dict[str, Verdict], runs: Sequence[ReleaseRuns]) -> Answer:
    def results(fix: str, effect: str) -> set[bool | None]:
        return {run.effect(fix, effect) for run in runs} - {None}

    question = "What makes such a session work again?"
    sentences = [_claim(verdicts[name]) for name in ("restart", "upgrade", "compact")]
    sentences.append("The study also covers fixes to DSH itself.")
    cures = [fix for fix in FIXES if results(fix, "cures") == {True}]
    for fix in (fix for fix in FIXES if fix not in cures):
        effects = " and ".join(EFFECT_WORDS[e] for e in EFFECTS if results(fix, e) == {True})
        is_tested = all(results(fix, effect) for effect in EFFECTS)
        otherwise = "showed no sure effect" if is_tested else "was not fully tested"
        sentences.append(f"{FIXES[fix]} {effects or otherwise}.")
    if not cures:
        is_tested = all(results(fix, "cures") for fix in FIXES)
        verdict = "no cure was shown" if is_tested else "not fully tested"
        return Answer(question, verdict, " ".join(sentences))
    answer = Answer(
        question, ", or ".join(FIXES[fix].lower() for fix in cures), " ".join(sentences), "good"
    )
    if "fix-repair" not in cures:
        return answer
    code = "dshlab scan\ndshlab repair SESSION --apply --verify"
    return replace(answer, action="Quit DSH. Then find the session, and repair it:", code=code)


def _outcome(row: PoisonTurn | None) -> str | None:
    if row is None:
        return None
    if row.rejected_by:
        return "HTTP 400" if row.rejected_by == "endpoint" else "rejected by DSH"
    if row.scheduler_crash:
        return "crash: reading 'prepare'"
    return "does not open" if row.outcome == "refused" else row.outcome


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
        ("sample", "source", "calls", "results", "no result", "next two turns"),
        rows,
        "The counts in the public report, and after our crashes. A call that the model asked for, "
        f"but that never started, has no result either. {_STAR}",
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
    caption = f"How the next turn ended, by the release that wrote the poisoned log. {_STAR}"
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
