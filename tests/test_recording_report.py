"""The report of a recording, from records that are made here."""

import json
import re
from xml.etree import ElementTree

import pytest

from dshlab import LabError, build_report
from dshlab.recorder.timeline import Frame, Hold, StackSample, Timeline
from dshlab.recorder.trace import PluginInfo, PluginTime, ProcessTrace, Wait
from dshlab.records.folder import results_folder
from dshlab.report.axis import WIDTH
from dshlab.report.plotting import ORANGE
from dshlab.studies.recording.chapter import chapter
from dshlab.studies.recording.records import (
    RECORDING,
    MemoryReading,
    ObservedProcess,
    RecordingSettings,
)

NOON_MS = 1_799_064_000_000  # 2027-01-04, in UTC.
HOUR_MS = 3_600_000


def share(ms, name="hog"):
    return PluginTime(plugin=name, key="k", stock=False, charged_ms=ms, cpu_ms=ms, quiet_ms=ms)


def freeze(at_ms, ms, name="hog", profiled=False):
    frames = [Frame(None, "(root)", "", 0, None), Frame(0, "grind", "hog.js", 7, "k")]
    samples = [StackSample(1, at) for at in range(0, ms, 100)]
    timeline = Timeline(ms, [], [Hold(None, 0)], [], frames, samples, None, False)
    return Wait(
        kind="freeze",
        at_ms=at_ms,
        ms=ms,
        busy_ms=ms,
        shares=(share(ms, name),),
        timeline=timeline if profiled else None,
    )


def turn(kind, at_ms, ms, **more):
    theirs_ms = {"model": 2000, "tool": 1000}
    return Wait(
        kind=kind, at_ms=at_ms, ms=ms, prestep_ms=1, total_ms=ms + 3000, theirs_ms=theirs_ms, **more
    )


def process(waits, length_ms=20_000, after_ms=0, name="hog"):
    return ObservedProcess(
        started_epoch_ms=NOON_MS + after_ms,
        length_ms=length_ms,
        state="ended",
        profile="web",
        trace=ProcessTrace(waits=waits, plugins=[PluginInfo("k", name, "row", "file", "hog.js")]),
        memory=[MemoryReading(at_ms, 200, 100) for at_ms in range(0, length_ms, 5000)],
    )


def saved(folder, *processes):
    with RECORDING.create(folder, RecordingSettings()) as save:
        for one in processes:
            save(one)
    return chapter(folder)


def shapes(made, tag):
    return list(ElementTree.fromstring(made.lead.svg).iterfind(f"{{*}}{tag}"))


def bars(made, colour):
    own = (rect for rect in shapes(made, "rect") if rect.get("fill") == colour)
    return [(float(rect.get("x")), float(rect.get("width"))) for rect in own]


def ticks(made):
    texts = shapes(made, "text")
    return {text.text: float(text.get("x")) for text in texts if text.get("text-anchor")}


def rows(made, column):
    return next(block.rows for block in made.findings if column in getattr(block, "columns", ()))


def test_a_stall_lies_at_its_time_on_the_axis(tmp_path):
    made = saved(tmp_path, process([freeze(10_000, 5000)]))
    assert made.answers[0].verdict == "Yes"
    assert bars(made, ORANGE) == [(WIDTH / 2, WIDTH / 4)]
    assert (ticks(made)["12:00:10"], ticks(made)["12:00:15"]) == (WIDTH / 2, 3 * WIDTH / 4)
    assert rows(made, "from (UTC)")[0][1:5] == ("hog", "5 s", "freeze", "Jan 04 12:00:10")


def test_a_day_of_two_processes_stays_small_and_shows_a_short_stall(tmp_path):
    turns = [turn("warm", at_ms, 30) for at_ms in range(0, 10 * HOUR_MS, 7000)]
    later = process([freeze(6 * HOUR_MS, 3000)], 12 * HOUR_MS, after_ms=12 * HOUR_MS)
    made = saved(tmp_path, process(turns, 10 * HOUR_MS), later)
    assert list(ticks(made)) == ["12:00", "18:00", "Jan 05", "06:00"]
    assert bars(made, ORANGE) == [(ticks(made)["06:00"], 3)]
    assert len(shapes(made, "polyline")) == 2
    assert len(made.lead.svg) < 50_000


def test_without_a_stall_the_turns_and_the_costs_are_still_shown(tmp_path):
    waits = [turn("cold", 0, 200, shares=(share(40),)), turn("warm", 5000, 20, shares=(share(5),))]
    made = saved(tmp_path, process(waits))
    assert made.answers[0].verdict == "No"
    assert rows(made, "count") == [("cold-turn", 1, 200, 200), ("warm-turn", 1, 20, 20)]
    assert rows(made, "in all (ms)") == [("hog", 45, 40, "cold-turn", None)]
    assert ("the model", "4 s", "64%") in rows(made, "share")
    assert not any(made.files.values())


def test_a_process_that_was_killed_at_once_has_a_report(tmp_path):
    saved(tmp_path, process([], length_ms=0))
    assert "Your running DSH" in build_report(tmp_path).html.read_text()


def test_a_profile_is_written_and_goes_when_its_stall_does(tmp_path):
    saved(tmp_path, process([freeze(0, 5000), freeze(9000, 3000, profiled=True)]))
    assert "grind (hog.js:7)" in build_report(tmp_path).html.read_text()
    [file] = tmp_path.glob("*.cpuprofile")
    assert file.name == "stall-2.cpuprofile"
    assert json.loads(file.read_text())["endTime"] == 3_000_000
    with results_folder(tmp_path, "blame"):  # A recording may be judged again.
        saved(tmp_path, process([]))
        build_report(tmp_path)
    assert not file.exists()


@pytest.mark.parametrize("command", ["record", "blame"])
def test_a_profile_of_the_users_is_not_overwritten(tmp_path, command):
    (tmp_path / "stall-1.cpuprofile").write_text("mine")
    with pytest.raises(LabError, match="will not overwrite"), results_folder(tmp_path, command):
        pass


def test_a_plugins_name_stays_text(tmp_path):
    name = "<blink>&[a](b)"
    saved(tmp_path, process([freeze(0, 5000, name, profiled=True)], name=name))
    report = build_report(tmp_path)
    assert "<blink" not in report.html.read_text()
    assert not re.search(r"(?<!\\)<blink|\[a\]\(b\)", report.markdown.read_text())
    figures = list(tmp_path.glob("figures/*.svg"))
    assert len(figures) == 2
    assert all(name in "".join(ElementTree.parse(f).getroot().itertext()) for f in figures)
