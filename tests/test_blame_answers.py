"""What `blame` and `record` print: short, with the verdict first, and as soon as it is known."""

import json

import pytest
import yaml
from msgspec.structs import replace

from blame_worlds import PLUGINS, STOCK, wait
from dshlab.cli.blame_answer import AnswerPrinter
from dshlab.recorder.trace import PluginInfo, PluginTime, Reach, Running
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.commands import Commands
from dshlab.studies.blame.analysis.edits import edits_for
from dshlab.studies.blame.analysis.inquiry import inquire
from dshlab.studies.blame.analysis.result import answer
from dshlab.studies.blame.analysis.symptoms import needs_the_long_turn
from dshlab.studies.blame.records import Recorded, Switch
from dshlab.studies.recording.answer import answer as answer_of_recording
from test_blame_verdicts import (
    ASKING,
    FAILING,
    SETTINGS,
    STUCK,
    WORLDS,
    judged,
    lab_failed,
    process,
    stock,
    waiting,
    working,
)
from test_recording_report import freeze, turn
from test_recording_report import process as observed

KEYS = [f"p{number}" for number in range(9)]
NINE = [
    PLUGINS[0],
    *(PluginInfo(key, f"Class{key}", key, "profile", f"pkg-{key}", version="1") for key in KEYS),
]
LACKING = ("local", "model", "read", "home", "denied", "route", "slept", "later")
REACHES = tuple(Reach(key, what) for key in KEYS for what in LACKING)
TROUBLES = {
    "recent_turns": 2,
    "recent_parts_ms": {"model": 900_000},
    "log_faults": ("dangling-tool-call", "failing-turns"),
    "data_left_out": tuple(f"store-{key}" for key in KEYS),
    "missing_preset": "my own preset",
    "not_measured": ("1 MCP server stayed off.",),
    "is_build_guessed": True,
}


def appended(key):
    rows = f"- id: {key}\n  disabled: true\n"
    instruction = "Add these lines at the end of {file}, starting on a new line:"
    return Switch("profiles/web/cordis.patch.yml", "append", 0, 0, rows, instruction, rows)


def inserted(key):
    line, instruction = 2 + KEYS.index(key), "In {file}, add this below line 1, with its spaces:"
    return Switch("cordis.patch.yml", "insert", line, 1, "  disabled: true\n", instruction, None)


def five_culprits(switch=appended, plugins=NINE, **fields):
    def run(gone):
        stretches = [(9000 - 1000 * n, None, f"p{n}:f") for n in range(gone, 5)]
        cold = wait((40, STOCK, "stock:f"), *stretches)
        own = {"switch": switch(KEYS[gone - 1])} if gone else {}
        return process(cold, without=" ".join(KEYS[:gone]), plugins=plugins, **own, **fields)

    return [run(gone) for gone in range(6)]


def printed(capsys, result, before_remedies=None):
    printer = AnswerPrinter()
    if before_remedies:
        printer.verdict(before_remedies)
        printer.findings(before_remedies)
    printer.whole(replace(result, report="/my home/results/report.html"))
    text = capsys.readouterr().out
    assert len(text.split()) <= 150
    assert text.partition(":")[0] in ("Clear", "Slow", "Hangs", "Fails", "Not sure")
    assert text.count("\nNot measured: ") == text.count("\nReport: ") == 1
    return text


@pytest.mark.parametrize("world", WORLDS)
def test_every_answer_is_short_however_much_else_is_wrong(capsys, world):
    for settings in ({}, TROUBLES | {"recorded": (Recorded("warm", None, False, 5),)}):
        result = judged(*WORLDS[world][0], **settings)
        text = printed(capsys, replace(result, cause="word " * 300))
        assert result.summary in text and result.advice[0] in text


def test_five_culprits_among_nine_plugins_get_one_patch_and_their_remedies(capsys):
    runs = five_culprits(reaches=REACHES)
    compacted = process(condition="compacted", plugins=NINE)
    newest = lab_failed(condition="newest", release="0.2.1rc2", failure="not-installed")
    result = judged(*runs, compacted, newest, **TROUBLES)
    text = printed(capsys, result, judged(*runs, **TROUBLES))
    assert yaml.safe_load(result.patch) == [{"id": key, "disabled": True} for key in KEYS[:5]]
    assert result.patch in text
    assert "Update pkg-p0, pkg-p1, pkg-p2, pkg-p3 and pkg-p4, or disable them." in text
    assert text.count("`/compact` helps") == text.count("Confirmed: without pkg-p0,") == 1
    assert "`dshlab blame s --profile web --release 0.2.1rc2`" in text
    assert (result.culprit, result.package) == ("Classp0", "pkg-p0")
    sentences = (*result.explanation, *result.advice, *result.not_covered)
    assert "Class" not in text + " ".join(sentences)


def test_edits_that_do_not_fit_are_left_to_the_report_and_none_moves_a_later_one(capsys):
    result = judged(*five_culprits(inserted, reaches=REACHES), **TROUBLES)
    assert [edit.switch.line for edit in result.edits] == [6, 5, 4, 3, 2]
    text = printed(capsys, result, result)
    assert "To disable pkg-p4: In" in text and "The report has the edits" in text


@pytest.mark.parametrize(("before", "comma"), [("", ""), ('{"id": "x"}', ", ")])
def test_one_edit_of_a_json_file_disables_all(before, comma):
    switches = [
        (key, replace(appended(key), action="insert", text=comma + json.dumps({"id": key})))
        for key in "ab"
    ]
    (edit,) = edits_for(switches)
    assert json.loads(f"[{before}{edit.switch.text}]")[-2:] == [{"id": "a"}, {"id": "b"}]


def test_a_plugin_that_needs_two_culprits_is_disabled_once():
    both = [(k, replace(appended(k), text=appended(k).text + appended("c").text)) for k in "ab"]
    assert [row["id"] for row in yaml.safe_load(edits_for(both)[0].switch.text)] == list("acb")


def test_the_parts_of_a_package_are_that_package(capsys):
    parts = [replace(plugin, part_of="whole") if plugin.is_foreign else plugin for plugin in NINE]
    text = printed(capsys, judged(*five_culprits(plugins=parts)))
    assert "Update whole, or disable it." in text and "pkg-" not in text
    small = wait((30, None, "p0:f"), (40, None, "p1:f"))
    text = printed(capsys, judged(process(small, plugins=parts)))
    assert "Largest plugin costs: whole 70 ms in the cold turn." in text


def test_nine_plugins_that_the_copy_cannot_serve_are_counted_and_never_clear(capsys):
    result = judged(process(plugins=NINE, reaches=REACHES))
    assert printed(capsys, result).startswith("Not sure: 9 plugins use a server, a real model")
    assert sum(" uses a server" in sentence for sentence in result.not_covered) == 9


def test_no_name_of_the_labs_own_is_printed(capsys):
    left_out = ("dshlab-0-mine", "dshlab-unnamed-1-other.mjs")
    assert "did not load mine and other.mjs," in printed(capsys, judged(process(left_out=left_out)))


def test_commands_name_the_session_and_repeat_the_setup():
    commands = Commands("my log.zstd", ("--profile web", "--release 0.1.2rc1"))
    result = answer(BlameCase(SETTINGS, WORLDS["an innocent beside a hang"][0], commands))
    again = "`dshlab blame 'my log.zstd' --profile web"
    assert f"{again} --release 0.1.2rc1 --timeout 300`" in result.advice[0]
    assert commands.again("--dsh", "PATH") == f"{again} --dsh PATH`"


def test_a_recording_of_nine_culprits_is_short_and_has_one_patch(capsys):
    def stall(at, key):
        share = PluginTime(plugin=key, key=key, stock=False, charged_ms=5000, quiet_ms=5000)
        running = Running(key, key, "agent/pre-step", None, True, (), ())
        return replace(freeze(at * 6000, 5000), shares=(share,), running=running)

    one = observed([turn("cold", 0, 20), *(stall(*each) for each in enumerate(KEYS))])
    switches = {key: appended(key) for key in KEYS}
    one = replace(one, trace=replace(one.trace, plugins=NINE), switches=switches)
    result = answer_of_recording([one])
    assert len(yaml.safe_load(result.patch)) == 9
    assert result.patch in printed(capsys, result)


def test_a_recording_with_nothing_slow_shows_the_largest_costs(capsys):
    result = answer_of_recording([observed([turn("cold", 0, 20), freeze(100, 300)])])
    text = printed(capsys, result)
    assert text.startswith("Clear") and "Largest plugin costs: hog 300 ms" in text


def test_a_recording_is_not_clear_if_dsh_did_not_start_or_only_load_excuses_a_plugin():
    boot = replace(freeze(0, 300), kind="boot", outcome="timeout", shares=())
    result = answer_of_recording([observed([boot])])
    assert (result.verdict, result.summary) == ("inconclusive", "DSH did not finish starting.")
    assert "`dshlab blame --profile web`" in result.advice[0]
    share = PluginTime(plugin="hog", key="k", stock=False, charged_ms=1700, quiet_ms=240)
    cold = turn("cold", 0, 1900, shares=(share,), busy_ms=1900, slowdown=7)
    result = answer_of_recording([observed([cold])])
    assert (result.verdict, result.summary[:20]) == ("inconclusive", "hog kept you waiting")


# How soon it comes


def steps_of(*runs):
    """The processes that are asked for, in order, and where among them the verdict is told."""
    steps, known = [], {run.variant.identity: run for run in runs}

    def ask(variant):
        steps.append(" ".join((*variant.without, variant.condition)))
        return known.get(variant.identity)

    worst = inquire(runs[0], ask, lambda found: steps.append(f"told {found.culprit}"))[0]
    return list(dict.fromkeys(steps)), worst.culprit


def test_the_verdict_is_told_before_other_culprits_are_sought_and_then_stands():
    first, _, *rest = five_culprits()
    noisy = wait((40, STOCK, "stock:f"), (9500, None, "p1:f"))
    steps, culprit = steps_of(first, process(noisy, without="p0", plugins=NINE), *rest)
    assert (steps[:3], culprit) == (["p0 same", "told p0", "p0 p1 same"], "p0")


def test_a_hang_is_not_told_early_since_a_failure_may_hide_behind_it():
    assert steps_of(process(STUCK), process(without="a"))[0] == ["a same"]


def test_a_brief_delay_is_not_run_again_if_one_process_shows_it_twice():
    once, twice = [working(900)], [working(900), working(800, state="warm")]
    assert "again" in steps_of(process(*once), process(without="a"))[0]
    assert steps_of(process(*twice), process(without="a"))[0] == ["a same", "told a"]


def test_long_turns_that_both_run_out_of_time_are_compared_by_the_step():
    step = (100, STOCK, "stock:f"), (100, None, "a:f")
    slow, quick = wait(*step * 10, state="long", steps=10), stock(2000, state="long", steps=20)
    result = judged(process(slow), process(quick, without="a"))
    assert result.summary == "a takes 100 ms of the 200 ms for an average step of the long turn."
    assert result.proof == "Confirmed: without a, an average step of the long turn takes 100 ms."


@pytest.mark.parametrize(
    ("first", "is_needed"),
    [
        (process(waiting(3000)), False),
        (process(ASKING), False),
        (process(working(3000, state="long")), True),
        (process(working(3000), retained_mib=900), True),
        (process(FAILING), True),
        (process(STUCK), True),
    ],
)
def test_reruns_play_the_long_turn_only_if_something_may_show_there(first, is_needed):
    assert needs_the_long_turn(first) == is_needed


def test_a_rerun_without_the_long_turn_still_leads_to_the_next_culprit():
    first, *reruns = five_culprits()
    short = (replace(run, trace=replace(run.trace, waits=run.trace.waits[:4])) for run in reruns)
    assert len(judged(first, *short).edits[0].packages) == 5
