"""Verdicts, from processes whose right answer is known."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import dshlab
from blame_worlds import APPLY_OF_A, PLUGINS, STOCK, A, W, wait
from dshlab.diagnosis.examination import Diagnosis
from dshlab.engine.causes import lab_error_code, mismatch_code
from dshlab.engine.script import LongTurn, Script
from dshlab.engine.shaping import long_turn_like
from dshlab.harness import RELEASES
from dshlab.harness.results import turn_result
from dshlab.log.steps import Step
from dshlab.recorder.attribution import attributed
from dshlab.recorder.sources import Sources
from dshlab.recorder.trace import MISMATCH, ProcessTrace, Reach
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.inquiry import eliminate, inquire
from dshlab.studies.blame.analysis.result import analyse
from dshlab.studies.blame.measuring import remedies
from dshlab.studies.blame.measuring.recorded import log_faults, recorded_waits
from dshlab.studies.blame.records import (
    WAITS,
    WRONG_GUESS,
    BlameProcess,
    Recorded,
    RunVariant,
    Settings,
    Switch,
)
from handmade import Handmade

SETTINGS = Settings("s", 0, "0.1.2rc1", "web", 60, 2, network_isolated=True, adaptations=())


def process(*changed, without="", condition="same", plugins=PLUGINS, left_out=(), **fields):
    """A healthy process, but for the waits given. It ends with one that does not return."""
    given = {seen.kind: seen for seen in changed}
    plugins = [plugin for plugin in plugins if plugin.key not in without.split()]
    own = {key: fields.pop(key) for key in ("switch", "usual_ms", "usual_mib") if key in fields}
    waits = []
    for state in WAITS:
        seen = replace(given.get(state) or stock(40, state=state), **fields)
        is_loading = any(hold.site == APPLY_OF_A for hold in seen.timeline.holds)
        waits.append(attributed(seen, plugins, {"a": seen.ms} if is_loading else None))
        if not seen.returned:
            break
    trace = ProcessTrace(waits=waits, plugins=plugins, plugins_left_out=left_out)
    return BlameProcess(RunVariant(tuple(without.split()), condition), trace, **own)


def stock(ms, **fields):
    return wait((ms, STOCK, "stock:f"), **fields)


def working(ms, site=A, **fields):
    return wait((40, STOCK, "stock:f"), (ms, site, "a:f" if site == A else "w:f"), **fields)


def waiting(ms, site=A, **fields):
    return wait((40, STOCK, "stock:f"), (ms, site, "idle"), **fields)


def loading(stock_ms, idle_ms):
    """A boot in which stock code works, and then DSH is idle, while `a` has not yet loaded."""
    stretches = (stock_ms, APPLY_OF_A, "stock:f"), (idle_ms, APPLY_OF_A, "idle")
    return wait(*stretches, state="boot")


def lab_failed(without="", condition="same", failure="not-launched", release=None):
    variant = RunVariant(tuple(without.split()), condition)
    return BlameProcess(variant, ProcessTrace(failure=failure), release=release)


def partly_measured(seen):
    return replace(seen, trace=replace(seen.trace, instruments_off=("listeners",)))


def judged(*processes, **settings):
    return analyse(replace(SETTINGS, **settings), processes)


FAILING = stock(15, outcome="error", thrower=A)
STUCK = waiting(5000, outcome="timeout")
ASKING = stock(40, reaches=(Reach("a", "local"),))
WORLDS = {
    "healthy": (
        [process(stock(510)), process(stock(500), without="a w")],
        "clear",
        None,
        "untested",
    ),
    "confirmed": ([process(working(3000)), process(without="a")], "slow", "a", "confirmed"),
    "confirmed with an instrument off": (
        [partly_measured(process(working(3000))), process(without="a")],
        *("slow", "a", "confirmed"),
    ),
    "only guessed with an instrument off": (
        [partly_measured(process(working(3000))), lab_failed("a")],
        *("inconclusive", None, "unconfirmed"),
    ),
    "warm outweighs cold": (
        [process(stock(510), waiting(15_000, state="warm")), process(stock(510), without="a")],
        *("slow", "a", "confirmed"),
    ),
    "the lab fails in the rerun": (
        [process(working(3000)), lab_failed("a")],
        *("slow", "a", "untested"),
    ),
    "the rerun ends before that wait": (
        [process(working(3000)), process(stock(9, state="boot", outcome="crashed"), without="a")],
        *("slow", "a", "unconfirmed"),
    ),
    "something else fails without it": (
        [process(working(3000)), process(stock(9, state="warm", outcome="error"), without="a")],
        *("slow", "a", "confirmed"),
    ),
    "a hiccup": (
        [process(working(900)), process(without="a"), process(condition="again")],
        *("inconclusive", None, "unconfirmed"),
    ),
    "the lab fails in the repeat": (
        [process(working(900)), process(without="a"), lab_failed(condition="again")],
        *("inconclusive", "a", "unconfirmed"),
    ),
    "a busy machine": (
        [process(working(2000, state="boot", slowdown=5))],
        "inconclusive",
        None,
        "untested",
    ),
    "paid either way": (
        [process(working(3000)), process(stock(3040), without="a")],
        *("slow", "stock", "paid-either-way"),
    ),
    "loads for longer than DSH takes to start": (
        [process(loading(5000, 2500)), process(stock(5000, state="boot"), without="a")],
        *("slow", "a", "confirmed"),
    ),
    "loads while DSH starts": (
        [process(loading(5000, 20)), process(stock(4900, state="boot"), without="a w")],
        *("clear", None, "untested"),
    ),
    "sleeps while DSH starts": (
        [
            process(replace(loading(5000, 20), reaches=(Reach("a", "slept"),))),
            process(stock(4900, state="boot"), without="a w"),
        ],
        *("inconclusive", None, "untested"),
    ),
    "has stock code work for it while it loads": (
        [process(loading(5000, 20)), *(process(without=keys) for keys in ("a w", "a"))],
        *("slow", "a", "by-elimination"),
    ),
    "stock code made slow": (
        [
            process(stock(3000)),
            *(process(without=keys) for keys in ("a w", "w")),
            process(stock(3000), without="a"),
        ],
        *("slow", "w", "by-elimination"),
    ),
    "stock code": (
        [
            process(stock(3000)),
            process(stock(2900), without="a w"),
            process(*(wait((9, None, "idle"), state=s) for s in WAITS), without="stock"),
        ],
        *("slow", "stock", "confirmed"),
    ),
    "hangs": ([process(STUCK), process(without="a")], "hangs", "a", "confirmed"),
    "an innocent beside a hang": (
        [
            process(wait((181, A, "a:f"), (9000, None, "idle"), outcome="timeout")),
            process(wait((9000, None, "idle"), outcome="timeout"), without="a w"),
        ],
        *("hangs", None, "untested"),
    ),
    "a hang that does not come back": (
        [
            process(wait((9000, None, "idle"), outcome="timeout")),
            *(process(without=keys) for keys in ("a w", "a")),
            process(condition="again"),
        ],
        *("inconclusive", None, "unconfirmed"),
    ),
    "fails": (
        [process(FAILING), process(without="a"), process(FAILING, condition="again")],
        *("fails", "a", "confirmed"),
    ),
    "fails again, with no word of who threw": (
        [
            process(FAILING),
            process(without="a"),
            process(stock(9, outcome="error"), condition="again"),
        ],
        *("fails", "a", "confirmed"),
    ),
    "fails, and hides the later error of another": (
        [
            process(FAILING),
            process(FAILING, condition="again"),
            process(replace(stock(15, outcome="error", thrower=W), prestep_ms=9), without="a"),
        ],
        *("fails", "a", "confirmed"),
    ),
    "fails at the lab's wall": (
        [process(replace(FAILING, error_code="EROFS")), process(without="a")],
        *("inconclusive", "a", "unconfirmed"),
    ),
    "retries a refused request": (
        [process(waiting(3000, reaches=ASKING.reaches)), process(without="a")],
        *("inconclusive", "a", "unconfirmed"),
    ),
    "awaits a server": (
        [process(ASKING), process(waiting(2500), condition="held")],
        *("inconclusive", "a", "untested"),
    ),
    "awaits it at the end of the turn": (
        [process(ASKING), process(replace(ASKING, total_ms=4000), condition="held")],
        *("inconclusive", "a", "untested"),
    ),
    "does not await it": (
        [process(ASKING), process(condition="held")],
        *("inconclusive", None, "untested"),
    ),
    "may await it": (
        [process(ASKING), lab_failed(condition="held")],
        "inconclusive",
        None,
        "untested",
    ),
    "was left out": ([process(left_out=("b",))], "inconclusive", None, "untested"),
    "hangs on a connection that was refused at start-up": (
        [process(replace(ASKING, kind="boot"), STUCK), process(without="a")],
        *("inconclusive", "a", "unconfirmed"),
    ),
    "starts a program elsewhere, and has a far timer": (
        [process(stock(40, reaches=(Reach("a", "started"), Reach("a", "later"))))],
        *("clear", None, "untested"),
    ),
}


@pytest.mark.parametrize("world", WORLDS)
def test_the_verdict_follows_the_evidence(world):
    processes, *expected = WORLDS[world]
    result = judged(*processes)
    assert [result.verdict, result.culprit, result.evidence] == expected
    assert result.advice
    assert (result.patch is not None) == (
        expected[0] != "inconclusive" and expected[1] in ("a", "w")
    )


def test_a_repeat_that_never_started_is_not_said_to_have_shown_anything():
    crashed = process(stock(9, state="boot", outcome="crashed"), condition="again")
    for again in (lab_failed(condition="again"), crashed):
        result = judged(process(FAILING), process(without="a"), again)
        assert result.summary.endswith("The lab could not repeat that.")


def test_a_store_that_was_not_copied_is_never_clear():
    result = judged(process(), data_left_out=("memory-index",))
    assert (result.verdict, "memory-index" in result.summary) == ("inconclusive", True)


def test_a_remedy_is_not_credited_with_a_fall_in_load():
    compacted = process(working(1000), condition="compacted")
    result = judged(process(working(3000), slowdown=3), process(without="a"), compacted)
    assert result.advice[1].startswith("`/compact` does not cure it")


def test_a_load_is_told_with_its_own_length_and_with_what_it_adds():
    again = process(loading(1000, 1200), condition="again")
    result = judged(
        process(loading(1000, 1200)), process(stock(1000, state="boot"), without="a"), again
    )
    assert result.summary.startswith("a takes 2.2 s to load, which adds 1.2 s to the 2.2 s")


def test_two_culprits_in_different_waits_are_both_named():
    boot, warm = working(4000, W, state="boot"), waiting(9000, state="warm")
    result = judged(process(boot, warm), process(boot, without="a"), process(without="a w"))
    assert result.culprit == "a"
    assert [wait.culprit for wait in result.waits] == ["w", None, None, "a", None]
    assert {wait.evidence for wait in result.waits} == {"confirmed", None}


@pytest.mark.parametrize(("state", "ms"), [("boot", 1400), ("open", 450), ("warm", 200)])
def test_plugins_that_are_slow_only_together_are_named_together(state, ms):
    third = [*PLUGINS, replace(PLUGINS[1], key="b", name="b")]
    shared = wait((ms, A, "a:f"), (ms - 9, W, "w:f"), (ms - 20, None, "b:f"), state=state)
    runs = (process(shared, condition=each, plugins=third) for each in ("same", "again"))
    result = judged(*runs, process(without="b w a"))
    assert (result.verdict, result.culprit, result.evidence) == ("slow", "a", "confirmed")
    assert result.summary.startswith("3 plugins together take")


def test_plugins_that_hold_much_memory_only_together_are_named_together():
    def keeping(mib, **how):
        return process(retained_mib=mib, peak_mib=mib + 2000, **how)

    third = replace(PLUGINS[1], key="b", name="b")
    first = keeping(500, plugins=[*PLUGINS, third])
    singles = (keeping(350, without=key) for key in "awb")
    result = judged(first, keeping(50, without="a w b"), *singles)
    assert result.summary.startswith("3 plugins together need 450 MiB")


def test_memory_that_a_slow_plugin_shares_with_others_is_still_found():
    first = process(working(3000), retained_mib=500, peak_mib=700, usual_mib=100)
    without_a = process(without="a", retained_mib=330, peak_mib=530, usual_mib=100)
    result = judged(first, without_a, process(without="a w", retained_mib=50, peak_mib=250))
    assert (result.culprit, result.memory.culprit_mib) == ("a", 450)


def test_no_release_is_downloaded_just_to_try_it(monkeypatch, tmp_path):
    monkeypatch.setenv("DSHLAB_CACHE", str(tmp_path / "cache"))
    runs = (process(working(3000, state="boot")), process(without="a"))
    worst = BlameCase(SETTINGS, runs).worst
    ((variant, missing),) = remedies.try_remedies(worst, None, None, Script(), may_upgrade=True)
    assert (variant.condition, missing.trace.failure) == ("newest", "not-installed")
    assert not list(remedies.try_remedies(worst, None, None, Script(), may_upgrade=False))


def test_work_from_the_boot_that_lands_in_a_turn_is_said_to_be_that():
    for reaches in ((), (Reach("a", "leftover"),)):
        landed = wait((3000, STOCK, "a:f"), reaches=reaches)
        result = judged(process(landed), process(without="a"))
        assert ("at start-up" in " ".join(result.explanation)) == bool(reaches)
        afterwards = stock(40, background=[landed.timeline], reaches=reaches)
        result = judged(process(afterwards), process(without="a"))
        assert ("at start-up" in " ".join(result.explanation)) == bool(reaches)


@pytest.mark.parametrize(("ms", "is_told"), [(12_000, True), (4000, False)])
def test_a_wait_that_looks_slow_only_on_a_busy_machine_says_so(ms, is_told):
    result = judged(process(stock(ms, state="boot", slowdown=1.8)))
    assert (result.verdict, "busy machine" in result.summary) == ("clear", is_told)
    assert ("1.8 times" in " ".join(result.explanation)) == is_told


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_row_of_a_preset_is_edited_only_if_no_plugin_may_undo_that(is_kept):
    plugins = [replace(p, part_of="the agent preset p") if p.key == "a" else p for p in PLUGINS]
    reaches = (Reach("a", "presets"), *[Reach("w", "presets")] * is_kept)
    first = process(working(3000), reaches=reaches, plugins=plugins)
    edit = Switch("p.yml", "insert", 2, 1, "disabled: true", "Edit {file}:", None)
    result = judged(first, process(without="a", switch=edit))
    assert (result.patch, result.patch_instruction is None) == (None, is_kept)
    assert result.advice[0].startswith("Choose another agent preset, or update w") == is_kept


def test_the_first_failure_is_the_headline():
    both = (FAILING, stock(90, state="warm", outcome="error", thrower=A))
    result = judged(process(*both), process(without="a"), process(*both, condition="again"))
    assert "the cold turn fail" in result.summary


def test_a_request_with_no_limit_has_no_cap():
    (request,) = judged(process(ASKING), process(STUCK, condition="held")).network
    assert (request.plugin, request.wait, request.awaited) == ("a", "cold-turn", True)
    assert (request.held_ms, request.cap_ms) == (5000, None)


@pytest.mark.parametrize("what", ["listed", "ran"])
def test_a_look_at_the_workspace_matters_only_if_that_is_empty(what):
    looking = process(stock(40, reaches=(Reach("a", what),)))
    assert judged(looking).verdict == "inconclusive"
    assert judged(looking, has_workspace=True).verdict == "clear"
    assert "--workspace" in " ".join(judged(looking).not_covered)


@pytest.mark.parametrize(
    ("what", "thing"),
    [
        ("remote", "a server"),
        ("model", "a real model"),
        ("provider", "a real model"),
        ("read", "your project"),
        ("home", "files outside the DSH home"),
        ("unwritten", "files outside the DSH home"),
        ("route", "a web page"),
    ],
)
def test_what_the_copy_lacks_is_named_with_its_plugin_and_leads_to_a_recording(what, thing):
    result = judged(process(stock(40, reaches=(Reach("a", what),))))
    assert (result.verdict, result.summary) == (
        "inconclusive",
        f"a uses {thing}, which the copy lacks.",
    )
    assert "`dshlab record -- dsh web`" in result.advice[0]


@pytest.mark.parametrize(
    ("fault", "command"), [("dangling-tool-call", "repair"), ("failing-turns", "scan")]
)
def test_a_session_that_fails_for_the_user_is_never_clear(fault, command):
    result = judged(process(), log_faults=(fault,))
    assert result.verdict == "inconclusive"
    assert result.advice[0].startswith(f"Run `dshlab {command} s`")
    slow = judged(process(working(3000)), process(without="a"), log_faults=(fault,))
    assert (slow.verdict, slow.advice[-1]) == ("slow", result.advice[0])


def test_a_fault_of_a_log_counts_if_the_release_that_runs_would_meet_it(tmp_path):
    def faults(session, release):
        return list(log_faults(Diagnosis(session.write(tmp_path / "log.zstd")), RELEASES[release]))

    session = Handmade().whole_turn()
    session.add("some-plugin/note")
    assert not faults(session, "0.1.2rc1")
    assert faults(session, "0.2.1rc2")
    session.open_step()
    session.reply({"type": "tool-call", "id": "c", "name": "bash", "arguments": "{}"})
    session.close_step()
    assert faults(session, "0.1.2rc1") == ["dangling-tool-call"]


def test_a_remedy_that_was_not_tried_is_said_to_be():
    newest = lab_failed(condition="newest", release="0.2.1rc2", failure="not-installed")
    found = (process(working(3000)), process(without="a"))
    assert judged(*found, lab_failed(condition="compacted"), newest).advice[1:] == (
        "`/compact` was not tried.",
        "Release 0.2.1rc2 was not tried. "
        "`dshlab blame s --profile web --release 0.2.1rc2` tries it.",
    )
    assert judged(*found).advice == ("Update a, or disable it.",)


@pytest.mark.parametrize(
    ("then", "words"),
    [
        (working(2900), "does not cure it"),
        (working(2900, state="boot"), "does not cure it"),
        (working(100), "helps"),
    ],
)
def test_a_remedy_is_said_to_help_only_if_it_did(then, words):
    compacted = process(then, condition="compacted")
    result = judged(process(working(3000)), process(without="a"), compacted)
    assert result.advice[1].startswith(f"`/compact` {words}: ")


@pytest.mark.parametrize(
    ("cold", "retained_mib", "reruns"),
    [
        (stock(1500), 400, False),
        (stock(2500), 400, True),
        (wait((500, STOCK, "stock:f"), (1000, None, "idle")), 400, True),
        (stock(1500), 700, True),
    ],
)
def test_a_large_log_at_its_usual_cost_needs_no_rerun(cold, retained_mib, reruns):
    asked = []
    large = process(cold, usual_ms={"cold": 1000}, usual_mib=350, retained_mib=retained_mib)
    (found,) = inquire(large, asked.append)
    assert (found.kind, found.is_foreign, bool(asked)) == ("slow", False, reruns)


@pytest.mark.parametrize(("code", "verdict"), [(MISMATCH, "fails"), (WRONG_GUESS, "inconclusive")])
def test_a_plugin_for_another_version_is_convicted_only_on_the_build_asked_for(code, verdict):
    assert mismatch_code("ctx.subagents.register is not a function") == MISMATCH
    assert mismatch_code("helper is not a function") is None
    boot = stock(15, state="boot", outcome="crashed", thrower=A, error_code=code)
    result = judged(process(boot), process(without="a"), process(boot, condition="again"))
    assert (result.verdict, result.culprit) == (verdict, "a")
    assert "another version of DSH" in " ".join((result.summary, *result.explanation))
    assert ("--dsh" in " ".join(result.advice)) == (code == WRONG_GUESS)


def test_only_the_request_that_a_wait_is_for_is_said_to_be_awaited():
    opening = replace(ASKING, kind="open")
    first = process(opening, replace(ASKING, kind="warm"))
    result = judged(first, process(waiting(2500), condition="held"))
    assert [(r.wait, r.cap_ms) for r in result.network] == [("open", 2500), ("warm-turn", None)]
    result = judged(process(opening, ASKING), process(waiting(2500), condition="held"))
    assert [(r.wait, r.awaited) for r in result.network] == [("open", False), ("cold-turn", True)]


def test_a_request_in_a_wait_that_the_held_run_did_not_play_is_not_called_unawaited():
    held = process(condition="held")
    played = [seen for seen in held.trace.waits if seen.kind != "long"]
    held = replace(held, trace=replace(held.trace, waits=played))
    result = judged(process(ASKING, replace(ASKING, kind="long")), held)
    assert [(r.wait, r.awaited) for r in result.network] == [
        ("cold-turn", False),
        ("long-turn", None),
    ]


@pytest.mark.parametrize(("total_ms", "verdict"), [(3080, "slow"), (50, "clear")])
def test_a_wait_after_the_request_counts_for_as_long_as_the_turn_lasts(total_ms, verdict):
    turn = stock(40, total_ms=total_ms, background=[waiting(3000).timeline])
    result = judged(process(turn), process(without="a"))
    assert result.verdict == verdict
    assert ("after the model's request" in " ".join(result.explanation)) == (verdict == "slow")


@pytest.mark.parametrize(
    ("cause", "was_server_refused", "is_the_labs"),
    [
        ("agent.session.events is not iterable", True, False),
        ("Unexpected token 'x', is not valid JSON", False, False),
        ("invalid sort_key", False, False),
        ("no page_token", False, False),
        ("invalid api_key", False, True),
        ("GITHUB_TOKEN is required", False, True),
        ("MEM0_API_KEY is not set", False, True),
        ("未配置密钥", False, True),
        ("Connection is closed.", True, True),
        ("Connection is closed.", False, False),
        ("Command failed: git status\nfatal: not a git repository", False, True),
        ("ENOENT: no such file or directory, open 'package.json'", False, True),
        ("ENOENT: no such file or directory, open 'C:\\t\\dshlab-x1\\user\\.mine'", False, True),
        ("ENOENT: no such file or directory, open '/t/dshlab-x1/node_modules/a/b'", False, False),
    ],
)
def test_an_error_about_what_the_copy_lacks_convicts_nobody(cause, was_server_refused, is_the_labs):
    code = lab_error_code(cause, Path("/t/dshlab-x1"), was_server_refused=was_server_refused)
    failing = replace(FAILING, error_code=code)
    result = judged(process(failing), process(without="a"), process(failing, condition="again"))
    assert result.verdict == ("inconclusive" if is_the_labs else "fails")


@pytest.mark.parametrize("module", ["C:/Users/me/a.mjs", "C:\\Users\\me\\a.mjs", "/home/me/a.mjs"])
def test_no_folder_of_a_plugin_is_recorded(module):
    (plugin,) = Sources([{"id": "k", "row": "r", "module": module, "origin": "foreign"}]).plugins()
    assert (plugin.name, plugin.module) == ("a", "a.mjs")


@pytest.mark.parametrize(("code", "kept"), [("RATE_LIMIT", "RATE_LIMIT"), ("my words", None)])
def test_words_in_an_error_code_are_not_kept(code, kept):
    end = {"type": "turn/end", "at_ms": 0, "received_s": 0, "seq": 0, "surface_nodes": 0}
    marks = [{**end, "reason": {"kind": "error", "error": {"code": code}}}]
    assert turn_result(marks, 0, []).error_code == kept


@pytest.mark.parametrize(
    ("recorded", "verdict"),
    [
        (Recorded("cold", 16_008, finished=True, turn=5), "inconclusive"),
        (Recorded("warm", 4000, finished=True, turn=5), "inconclusive"),
        (Recorded("cold", None, finished=False, turn=5), "inconclusive"),
        (Recorded("cold", 1200, finished=True, turn=5), "clear"),
    ],
)
def test_a_wait_in_the_users_log_that_is_not_seen_here_is_never_clear(recorded, verdict):
    result = judged(process(stock(700)), recorded=(recorded,))
    assert result.verdict == verdict
    assert ("not reproduced" in result.summary) == (verdict != "clear")


def test_the_longest_waits_of_a_log_are_read(tmp_path):
    log = max(dshlab.find_logs([dshlab.example_home(tmp_path)]), key=lambda log: log.stat().st_size)
    turns = [turn for turn in dshlab.trace([log]).turns if turn.prestep_ms is not None]
    cold, warm = recorded_waits(Diagnosis(log).turns)
    assert warm.ms == max(turn.prestep_ms for turn in turns if turn.state == "warm")
    assert cold.ms >= max(turn.prestep_ms for turn in turns if turn.state == "cold") > 10_000


@pytest.mark.parametrize("guilty", "abcde")
def test_elimination_ends_on_the_guilty_plugin_alone(guilty):
    assert eliminate("abcde", lambda group: guilty in group) == guilty
    assert eliminate("abcde", lambda group: {guilty, "a", "e"} <= set(group)) is None


@pytest.mark.parametrize(
    ("parts_ms", "runs", "words"),
    [
        ({"model": 9000, "tools": 900, "dsh": 100}, "healthy", "the model: 90% of the last 2 "),
        ({"model": 900, "tools": 90_000}, "confirmed", "wait for tools: 99%"),
        ({"model": 5000, "dsh": 100}, "confirmed", None),  # The plugin costs more in each turn.
        ({"model": 400, "tools": 400, "dsh": 200}, "healthy", None),
        ({}, "healthy", None),
    ],
)
def test_a_wait_for_the_model_or_a_tool_is_said_first(parts_ms, runs, words):
    preface = judged(*WORLDS[runs][0], recent_turns=2, recent_parts_ms=parts_ms).preface
    assert words in preface if words else preface is None


@pytest.mark.parametrize(
    ("steps", "events", "shape"),
    [(0, 0, (24, 200)), (3, None, (24, 200)), (30, 250, (30, 250)), (900, 9000, (40, 400))],
)
def test_the_long_turn_is_shaped_like_the_longest_of_the_session(steps, events, shape):
    own = [Step("s", 2, at, at, 0, streamed_events=events) for at in range(steps)]
    other = [Step("s", 1, 1, 0, 0, streamed_events=9000)] * bool(steps)
    assert long_turn_like([*other, *own]) == LongTurn(*shape)


@pytest.mark.parametrize("has_upgrade", [True, False])
def test_a_slow_opening_suggests_the_newest_release_only_as_an_upgrade(has_upgrade):
    runs = (process(stock(5000, state="open"), condition=each) for each in ("same", "again"))
    result = judged(*runs, has_upgrade=has_upgrade)
    assert any("--release 0.2.1rc2" in step for step in result.advice) is has_upgrade


def test_work_in_no_known_function_is_still_told_from_waiting():
    result = judged(process(stock(1500), usual_ms={"cold": 1000}))
    assert "Most of that time is spent computing." in result.explanation
