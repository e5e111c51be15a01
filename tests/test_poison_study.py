import pytest
from msgspec.structs import replace

from dshlab.harness import HarnessUnavailable
from dshlab.studies.poison import measuring as poison
from dshlab.studies.poison.analysis import judge_poison
from dshlab.studies.poison.chapter import chapter
from dshlab.studies.poison.measuring.arms import Arms
from dshlab.studies.poison.migration import from_format_1
from dshlab.studies.poison.records import POISON, PUBLISHED_ROWS, PoisonSettings, PoisonTurn

OLD = "0.1.2rc1"
COMPLETED = {"outcome": "completed", "dangling": 0, "rejected_by": None, "scheduler_crash": False}
CRASHED = {"outcome": "error", "dangling": 2, "scheduler_crash": True}
REJECTED = {"outcome": "error", "dangling": 2, "rejected_by": "endpoint"}


def as_reported():
    """Observations of a world in which every claim is true."""

    def seen(arm, phase, how, **details):
        usual = {"seq": 9, "calls": 2, "results": 2, "protocol": "chat", "written_by": OLD}
        return PoisonTurn(arm=arm, release=OLD, phase=phase, **usual | how | details)

    return [
        seen("one-copy", "tools", COMPLETED, tools_copies=1),
        seen("two-copies", "tools", CRASHED, tools_copies=2),
        seen("two-copies-symbol-for", "tools", COMPLETED, tools_copies=2, shared_symbols=2),
        *(seen(arm, "tools", CRASHED, **row._asdict()) for arm, row in PUBLISHED_ROWS.items()),
        seen("row-pwsh", "next", REJECTED),
        seen("row-pwsh", "next", REJECTED, protocol="messages", written_by="0.2.1rc2"),
        seen("open-tail", "loaded", COMPLETED),
        seen("restart", "loaded", REJECTED),
        seen("compact", "tools", CRASHED),
        seen("compact", "next", REJECTED, compaction="compacted"),
        seen("upgrade-0.2.1rc2", "loaded", {"outcome": "refused", "dangling": 2}),
        seen("upgrade-0.2.1rc2-repaired", "loaded", COMPLETED),
        *(seen(fix, "tools", CRASHED) for fix in ("fix-close", "fix-sanitise", "fix-repair")),
        seen("fix-close", "next", COMPLETED),
        seen("fix-sanitise", "next", COMPLETED, dangling=2),
        seen("fix-repair", "next", REJECTED),
        *(seen(fix, "withdrawn", REJECTED) for fix in ("fix-close", "fix-sanitise")),
        seen("fix-repair", "withdrawn", COMPLETED),
    ]


def changed(arm, phase, change):
    return [replace(o, **change) if (o.arm, o.phase) == (arm, phase) else o for o in as_reported()]


def test_every_claim_can_be_supported():
    assert {found.verdict for found in judge_poison(as_reported()).values()} == {"supported"}


@pytest.mark.parametrize(
    ("claim", "arm", "phase", "change", "verdict"),
    [
        ("symbol", "two-copies", "tools", COMPLETED, "falsified"),
        ("symbol", "two-copies", "tools", {"tools_copies": 1}, "inconclusive"),
        ("symbol", "one-copy", "tools", CRASHED, "inconclusive"),
        ("symbol-for", "two-copies-symbol-for", "tools", CRASHED, "falsified"),
        ("rows", "row-grep", "tools", {"results": 389}, "falsified"),
        ("chat", "row-pwsh", "next", COMPLETED | {"dangling": 2}, "falsified"),
        ("open-tail", "open-tail", "loaded", REJECTED, "falsified"),
        ("restart", "restart", "loaded", COMPLETED, "falsified"),
        ("upgrade", "upgrade-0.2.1rc2", "loaded", COMPLETED, "falsified"),
        ("upgrade", "upgrade-0.2.1rc2-repaired", "loaded", REJECTED, "inconclusive"),
        ("compact", "compact", "next", {"compaction": "nothing"}, "inconclusive"),
        ("fix-close", "fix-close", "next", {"dangling": 2}, "falsified"),
        ("fix-sanitise", "fix-sanitise", "next", REJECTED, "falsified"),
        ("fix-repair", "fix-repair", "withdrawn", REJECTED, "falsified"),
    ],
)
def test_verdicts_follow_the_observations(claim, arm, phase, change, verdict):
    assert judge_poison(changed(arm, phase, change))[claim].verdict == verdict


def answers_to(observations, folder):
    with POISON.create(folder, PoisonSettings({})) as save:
        for observation in observations:
            save(observation)
    return chapter(folder).answers


def test_a_fix_whose_arms_never_ran_is_not_said_to_have_failed(tmp_path):
    failed = changed("fix-repair", "withdrawn", REJECTED)
    assert "Repairing the log showed no sure effect" in answers_to(failed, tmp_path)[1].text
    _, cure = answers_to([seen for seen in failed if seen.arm != "fix-repair"], tmp_path)
    assert cure.verdict == "not fully tested"
    assert "Repairing the log was not fully tested" in cure.text


def test_the_report_can_say_the_opposite(tmp_path):
    def answers(observations):
        return [answer.verdict for answer in answers_to(observations, tmp_path)]

    assert answers(as_reported()) == ["a call with no result", "repairing the log"]
    assert answers(changed("two-copies", "tools", COMPLETED))[0] == "not as reported"
    assert answers(changed("fix-repair", "withdrawn", REJECTED))[1] == "no cure was shown"


def test_without_the_harness_the_missing_arms_are_named(cli, tmp_path, monkeypatch):
    def unavailable(release, **_):
        raise HarnessUnavailable(f"no wheel of {release} for this machine")

    monkeypatch.setattr(poison, "install", unavailable)
    run = cli("reproduce", "poison", "--out", "out", "--json")
    assert (run.status, run.json["observations"]) == (1, [])
    assert {found["verdict"] for found in run.json["verdicts"]} == {"inconclusive"}
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "0.1.5rc1, as the release could not be installed: one-copy" in report


def test_the_reasons_of_format_1_become_failures():
    reasons = ("release 0.1.5rc1 could not be installed", "the harness did not start")
    _, rows = from_format_1({}, [{"kind": "missing", "reason": reason} for reason in reasons])
    assert [row["failure"] for row in rows] == ["not-installed", "not-started"]


@pytest.mark.harness
def test_the_root_cause_and_the_local_rejection_in_the_real_harness(tmp_path):
    arms = Arms("0.2.1rc2", tmp_path).by_name()
    names = ("one-copy", "two-copies", "two-copies-symbol-for", "row-subagent")
    observations = [observation for name in names for observation in arms[name]()]
    verdicts = judge_poison(observations)
    assert {verdicts[name].verdict for name in ("symbol", "symbol-for", "messages")} == {
        "supported"
    }
    assert observations[-1].rejected_by == "harness"
