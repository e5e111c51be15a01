"""The chapter says what the records say, whatever they are."""

import re
import shutil
from pathlib import Path

import pytest

from dshlab import load_stall
from dshlab.recorder.trace import ProcessTrace
from dshlab.report.document import Bullets, Figure, Table
from dshlab.studies.stall.chapter import chapter
from dshlab.studies.stall.records import STALL, Finished, Process, compared
from stall_worlds import World


def advice(found):
    return " ".join(item for b in found.advice if isinstance(b, Bullets) for item in b.items)


def test_a_full_run_opens_with_an_answer_an_action_and_a_figure(tmp_path):
    result = load_stall(World().save(tmp_path))
    assert [answer.verdict for answer in result.report.answers] == ["A slow plugin"]
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {
        "stall-cold-and-warm", "stall-breakdown", "stall-growth"
    }  # fmt: skip
    opening, rest = result.report.markdown.read_text(encoding="utf-8").split("\n## ", 1)
    for words in ("dshlab blame", "stall-cold-and-warm.svg"):
        assert words in opening
    for words in (
        "16,008 ms",
        "what is not proven",
        "hindsight",
        "suspect is dsh-vision-router",
        "If you write a plugin",
    ):
        assert words in rest
    assert not result.missing
    assert len(result.to_frame()) == 28


@pytest.mark.parametrize("source", ["made up", "format 1"])
def test_no_private_word_is_shown(tmp_path, source):
    if source == "made up":
        World().save(tmp_path, lambda rows: rows[: len(rows) // 2])
    else:
        shutil.copy(Path(__file__).parent / "records-v1/stall.records.jsonl", tmp_path)
    report = load_stall(tmp_path).report
    for page in (report.markdown, *tmp_path.glob("figures/*.svg")):
        assert not re.findall("sham|habit|falsified|excess", page.read_text(encoding="utf-8"))


def test_cards_and_advice_turn_with_the_verdicts(tmp_path):
    usual = chapter(World().save(tmp_path))
    assert "readEvent" in advice(usual)
    assert "Upgrade to" in advice(usual)
    assert "not through its proxy" in advice(usual)

    world = World(
        read_us=0,
        quadratic_us=0,
        server_factor=0,
        bare_us=2,
        proxy_us=0,
        migration_factor=1,
        noise=0.005,
    )
    other = chapter(world.save(tmp_path))
    assert [answer.verdict for answer in other.answers] == ["Nothing that was tried here"]
    for words in ("readEvent", "Upgrade to", "not through its proxy"):
        assert words not in advice(other)
    assert "the replay itself" in advice(other)
    assert "Do not expect 0.2.1rc2" in advice(other)

    assert chapter(World(proxy_us=200).save(tmp_path)).answers[0].verdict == "DSH itself"


def test_a_stall_that_survives_the_upgrade_is_reported(tmp_path):
    assert "can still stall" not in advice(chapter(World().save(tmp_path)))
    assert "can still stall" in advice(chapter(World(migration_factor=0.1).save(tmp_path)))


def test_a_missing_release_is_named_and_the_other_verdicts_stand(tmp_path):
    def without_newest(rows):
        lost = {row.arm for row in rows if isinstance(row, Process) and "0.2.1rc2" in row.arm}
        kept = [row for row in rows if getattr(row, "arm", None) not in lost]
        return [*(Process(arm, None, ProcessTrace(failure="not-installed")) for arm in lost), *kept]

    found = chapter(World().save(tmp_path, without_newest))
    [[release, why, arms, which]] = found.findings[0].rows
    assert (release, why) == ("0.2.1rc2", "the release could not be installed")
    assert arms == 4
    assert "log-copying plugin" in which
    assert found.answers[0].verdict == "A slow plugin"
    assert "0.2.1rc2" not in advice(found)


@pytest.mark.parametrize("level", ["cheapest", "quick", "full"])
def test_a_run_cut_anywhere_still_has_a_chapter(tmp_path, level):
    world = World(level, read_us=30)  # Slow enough to time out.
    total = len(world.rows())
    for end in (0, 1, total // 7, total // 2):
        found = chapter(world.save(tmp_path, lambda rows, end=end: rows[:end]))
        assert "Missing or incomplete" in found.answers[0].text
        assert isinstance(found.findings[0], Table)
    for block in (found.lead, *found.findings, *found.method):
        if isinstance(block, Figure):
            assert "<svg" in block._repr_svg_()


def test_the_cheapest_level_claims_nothing_about_plugins(tmp_path):
    world = World("cheapest")
    [card] = chapter(world.save(tmp_path)).answers
    assert "does not test plugins fully" in card.text
    assert not world.judged()["read-event-habit"].planned
    assert world.judged()["proxied-replay"].verdict == "supported"


def test_no_timing_at_all_is_not_measured(tmp_path):
    [card] = chapter(World().save(tmp_path, lambda _: [Finished(0)])).answers
    assert card.verdict == "Not measured"


def test_compare_gets_no_boot_and_never_sets_a_whole_wait_against_a_prestep(tmp_path):
    stored = dict(compared(STALL.require(Path(__file__).parent / "records-v1")))
    fresh = dict(compared(STALL.require(World().save(tmp_path))))
    name = "stock/45585x16/0.1.2rc1/cold"
    assert [wait.kind for wait in fresh[name].waits] == ["open", "cold"]
    assert f"{name}, preSteps only" in stored
    assert not stored.keys() & fresh.keys()
