"""Verdicts of the poisoning study. The outcomes are deterministic, so each arm runs once.

A claim is checked release by release. It is falsified if it fails on one, supported if it holds
on every one where its arms ran and its controls passed, and inconclusive if there is none.
"""

from collections.abc import Callable, Iterable
from functools import partial

from dshlab.recorder.trace import FAILURE_WORDS
from dshlab.stats.verdict import Outcome, Verdict
from dshlab.studies.poison.records import FIXES, PUBLISHED_ROWS, MissingArm, Phase, PoisonTurn

EFFECTS = ("prevents", "contains", "cures")
EFFECT_WORDS = {
    "prevents": "keeps a log from being poisoned",
    "contains": "lets turns run, but the log stays poisoned",
    "cures": "cures a poisoned log",
}
_NEED_NO_POISON = ("symbol", "symbol-for", "fix-close")


class _Untested(Exception):
    """An arm is missing, or its control failed."""


class ReleaseRuns:
    """The observations on the logs that one release wrote."""

    def __init__(self, release: str, observations: Iterable[PoisonTurn]) -> None:
        self.release = release
        self.rows = [row for row in observations if row.written_by == release]
        self.closing_withheld = any(row.closing_withheld for row in self.rows)

    def find(self, arm: str, phase: Phase) -> PoisonTurn | None:
        return next((row for row in self.rows if (row.arm, row.phase) == (arm, phase)), None)

    def need(self, arm: str, phase: Phase) -> PoisonTurn:
        row = self.find(arm, phase)
        if row is None:
            raise _Untested
        return row

    def check(self, claim: "Claim") -> bool | None:
        try:
            return claim(self)
        except _Untested:
            return None

    def effect(self, fix: str, effect: str) -> bool | None:
        return self.check(partial(_has_effect, fix, effect))


Claim = Callable[[ReleaseRuns], bool]


def by_release(observations: list[PoisonTurn]) -> list[ReleaseRuns]:
    releases = sorted({row.written_by for row in observations})
    return [ReleaseRuns(release, observations) for release in releases]


def judge_poison(observations: list[PoisonTurn]) -> dict[str, Verdict]:
    runs = by_release(observations)
    return {name: _judge(name, runs) for name in _CLAIMS}


def describe_missing(missing: Iterable[MissingArm]) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for row in missing:
        groups.setdefault((row.release, FAILURE_WORDS[row.failure]), []).append(row.arm)
    return [
        f"Missing on {release}, as {reason}: {', '.join(arms)}."
        for (release, reason), arms in sorted(groups.items())
    ]


def _judge(name: str, runs: list[ReleaseRuns]) -> Verdict:
    hypothesis, claim = _CLAIMS[name]
    remark = "" if name in _NEED_NO_POISON else " (with its own fix turned off)"
    results = {run.release + remark * run.closing_withheld: run.check(claim) for run in runs}
    held, failed = ([r for r, result in results.items() if result is x] for x in (True, False))
    parts = [
        f"{word} on {', '.join(releases)}"
        for word, releases in (("fails", failed), ("holds", held))
        if releases
    ]
    evidence = "; ".join(parts) or "its runs are missing, or a control failed"
    verdict: Outcome = "falsified" if failed else "supported" if held else "inconclusive"
    return Verdict(hypothesis, verdict, evidence)


def _control(holds: bool) -> None:
    if not holds:
        raise _Untested


def _completed(row: PoisonTurn) -> bool:
    return row.outcome == "completed"


def _still_broken(row: PoisonTurn) -> bool:
    return row.dangling > 0 and (row.outcome == "refused" or row.rejected_by is not None)


def _two_symbols_crash(runs: ReleaseRuns) -> bool:
    one, two = runs.need("one-copy", "tools"), runs.need("two-copies", "tools")
    _control(_completed(one) and (one.tools_copies, two.tools_copies) == (1, 2))
    return two.scheduler_crash


def _shared_symbol_works(runs: ReleaseRuns) -> bool:
    shared = runs.need("two-copies-symbol-for", "tools")
    _control(_two_symbols_crash(runs) and shared.tools_copies == shared.shared_symbols == 2)
    return _completed(shared) and shared.results == shared.calls > 0


def _rows_match(runs: ReleaseRuns) -> bool:
    crashes = {arm: runs.need(arm, "tools") for arm in PUBLISHED_ROWS}
    _control(all(row.scheduler_crash for row in crashes.values()))
    return all((r.calls, r.results, r.dangling) == PUBLISHED_ROWS[a] for a, r in crashes.items())


def _later_turns_fail(protocol: str, runs: ReleaseRuns) -> bool:
    later = [row for row in runs.rows if row.arm in PUBLISHED_ROWS and row.phase != "tools"]
    _control(bool(later) and all(row.protocol == protocol and row.dangling for row in later))
    return all(map(_still_broken, later))


def _open_tail_heals(runs: ReleaseRuns) -> bool:
    tail = runs.need("open-tail", "loaded")
    return _completed(tail) and not tail.dangling


def _restart_fails(runs: ReleaseRuns) -> bool:
    restart = runs.need("restart", "loaded")
    _control(_open_tail_heals(runs))  # The same log, less its closers, does load and run.
    return _still_broken(restart)


def _upgrade_fails(runs: ReleaseRuns) -> bool:
    arms = [r.arm for r in runs.rows if r.arm.startswith("upgrade-") and "repaired" not in r.arm]
    _control(bool(arms) and all(_completed(runs.need(f"{a}-repaired", "loaded")) for a in arms))
    return all(_still_broken(runs.need(arm, "loaded")) for arm in arms)


def _compaction_fails(runs: ReleaseRuns) -> bool:
    after = runs.need("compact", "next")
    _control(after.compaction == "compacted" and runs.need("compact", "tools").dangling > 0)
    return _still_broken(after)


def _has_effect(fix: str, effect: str, runs: ReleaseRuns) -> bool:
    if effect == "cures":
        _control(_restart_fails(runs))
        withdrawn = runs.need(fix, "withdrawn")
        return _completed(withdrawn) and not withdrawn.dangling
    _control(runs.need(fix, "tools").scheduler_crash)
    after = runs.need(fix, "next")
    return _completed(after) and bool(after.dangling) == (effect == "contains")


_CLAIMS: dict[str, tuple[str, Claim]] = {
    "symbol": ("Two copies of dsh-tools make a tool call crash", _two_symbols_crash),
    "symbol-for": ("With Symbol.for(), two copies do not crash", _shared_symbol_works),
    "rows": ("The crash gives the counts in the public report", _rows_match),
    "chat": ("Later turns fail with the chat API", partial(_later_turns_fail, "chat")),
    "messages": ("Later turns fail with the messages API", partial(_later_turns_fail, "messages")),
    "open-tail": ("DSH itself closes a turn that is still open", _open_tail_heals),
    "restart": ("Restarting does not cure it", _restart_fails),
    "upgrade": ("Upgrading does not cure it", _upgrade_fails),
    "compact": ("Compacting does not cure it", _compaction_fails),
    **{
        fix: (f"{name} {EFFECT_WORDS[effect]}", partial(_has_effect, fix, effect))
        for (fix, name), effect in zip(FIXES.items(), EFFECTS, strict=True)
    },
}
