import json
import random
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace as amend

from dshlab import LabError, Plugin, build_report, bundled_plugin
from dshlab.harness import Harness, LaunchFailed
from dshlab.recorder.attribution import main_calls
from dshlab.recorder.journal import Recording
from dshlab.recorder.trace import CallTime, PluginInfo, PluginTime, ProcessTrace, Reach, Wait
from dshlab.recorder.windows import timeline_of
from dshlab.studies.growth.analysis.costs import Added
from dshlab.studies.growth.analysis.law import near_tie, telling_sizes
from dshlab.studies.growth.analysis.result import analyse_growth
from dshlab.studies.growth.analysis.rule import standing
from dshlab.studies.growth.analysis.sweep import GrowthSweep
from dshlab.studies.growth.analysis.versions import sweep_of
from dshlab.studies.growth.entry import growth, sizes_up_to
from dshlab.studies.growth.migration import from_format_1
from dshlab.studies.growth.records import GROWTH, GrowthRun, GrowthSettings
from growth_gate import simulated_ends

PLUGIN = Path(__file__).with_name("growing-plugin.mjs")
SETTINGS = GrowthSettings(
    "p.mjs", "0.2.1rc2", "release 0.2.1rc2", 4, 100, sizes_up_to(100_000), 100
)
LAWS = {
    "seq": lambda size: size.seq / 100_000,
    "surface": lambda size: size.surface_nodes / 4000,
    "both": lambda size: size.seq * size.surface_nodes / 4e8,
    "quadratic": lambda size: (size.seq / 100_000) ** 2,
}


def wait_of(kind, ms=0, quiet_ms=0, *, calls_ms=0, stock_ms=0, slowdown=1):
    own = PluginTime(
        plugin="p", key="p", stock=False, charged_ms=ms, quiet_ms=quiet_ms, cpu_ms=ms,
        where="f (p.mjs:1)", calls=(CallTime("meter.measure", 1, calls_ms),),
    )  # fmt: skip
    stock = PluginTime(
        plugin="compaction-basic", key="c", stock=True, charged_ms=stock_ms, quiet_ms=stock_ms
    )
    total_ms = ms + stock_ms
    return Wait(kind=kind, ms=total_ms, prestep_ms=total_ms, shares=(own, stock), slowdown=slowdown)


def run_of(size, with_plugin, cold, warm=None, outcome="completed"):
    boot, opening = wait_of("boot"), wait_of("open")
    waits = {
        "completed": [boot, opening, cold, warm or wait_of("warm")],
        "did-not-load": [Wait(kind="boot", ms=1, outcome="error")],
        "hangs": [boot, opening, Wait(kind="cold", ms=20_000, outcome="timeout")],
        "fails": [boot, opening, Wait(kind="cold", ms=1, outcome="error")],
        "missing": [],
    }[outcome]
    plugins = [PluginInfo("p", "p", "p", "file", "p.mjs")] * with_plugin
    trace = ProcessTrace(waits=waits, plugins=plugins, failure=None if waits else "failed")
    return GrowthRun(size, with_plugin, trace, 1)


def simulated(
    cost_ms, *, seed=0, load=1.0, is_work=False, in_calls=False, stock_ms=None, outcome=None
):
    """The runs of a whole sweep. Load stretches work, and the correction for it is not exact."""
    rng, runs = random.Random(seed), []
    stock_ms = stock_ms or (lambda size, with_plugin: 300 * LAWS["seq"](size))
    while needed := GrowthSweep(SETTINGS, runs).state().needed:
        size, with_plugin = needed[0]
        slowdown = rng.uniform(1, load)
        left_over = rng.uniform(0.95, 1.05) + (slowdown - 1) * rng.uniform(0, 0.03)
        true_ms = cost_ms(size) * with_plugin
        ms = true_ms * (slowdown if is_work else 1) + rng.uniform(0, 5 * load) * with_plugin
        parts = {"calls_ms": ms * in_calls, "stock_ms": stock_ms(size, with_plugin) * left_over}
        cold = wait_of("cold", ms, ms / slowdown * left_over, slowdown=slowdown, **parts)
        ended = (outcome and outcome(size, with_plugin, len(runs))) or "completed"
        runs.append(run_of(size, with_plugin, cold, outcome=ended))
        assert len(runs) < 60
    return runs


def checked(*arguments, **options):
    return analyse_growth(SETTINGS, simulated(*arguments, **options))


@pytest.mark.parametrize("is_work", [False, True])
@pytest.mark.parametrize("constant_ms", [0, 80, 900])
def test_a_constant_cost_never_fails_on_a_busy_machine(constant_ms, is_work):
    checks = [
        checked(lambda _: constant_ms, seed=seed, load=2.5, is_work=is_work) for seed in range(50)
    ]
    verdicts = [check.verdict for check in checks]
    assert all(check.growth_ms <= 100 for check in checks if check.verdict == "pass")
    assert "fail" not in verdicts
    assert verdicts.count("pass") >= 49


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("top_ms", [200, 5000, 200_000])
@pytest.mark.parametrize("constant_ms", [0, 900])
def test_growth_past_the_budget_fails_with_its_law(law, top_ms, constant_ms):
    for seed in range(10):
        check = checked(lambda size: constant_ms + top_ms * LAWS[law](size), seed=seed, load=2)
        assert (check.verdict, check.law, check.call) == ("fail", law, "f (p.mjs:1)")


def test_a_busy_machine_does_not_hide_growth_behind_a_constant_cost():
    def cost_ms(size):
        return 900 + 300 * LAWS["seq"](size)

    verdicts = {checked(cost_ms, seed=seed, load=2, is_work=True).verdict for seed in range(50)}
    assert "fail" in verdicts
    assert "pass" not in verdicts


@pytest.mark.parametrize(
    ("growth_ms", "most_fails", "most_passes"), [(0, 0.005, 1), (100, 0.05, 0.35), (200, 1, 0.01)]
)
def test_the_rule_is_wrong_no_more_often_than_the_manual_says(growth_ms, most_fails, most_passes):
    ends = simulated_ends(growth_ms)
    assert ends["over"] <= most_fails
    assert ends["within"] <= most_passes


def test_a_busy_wait_that_grows_does_not_pass_for_its_small_quiet_time():
    base = Added([4, 5], [1, 1], [], {})
    assert standing(base, Added([240, 260, 250], [60, 62, 61], [], {}), 100) == "over"


def test_one_stretched_run_does_not_hide_clear_growth():
    base = Added([4, 5, 4], [3, 4, 3], [], {})
    assert standing(base, Added([210, 900, 215], [200, 90, 205], [], {}), 100) == "over"


@pytest.mark.parametrize(
    ("row", "verdict", "words"),
    [
        (
            {"outcome": "hangs", "stopped_in": "boot", "reason": "for more than 16 s"},
            "fail",
            "16 s",
        ),
        ({"outcome": "fails", "stopped_in": "cold", "reason": "E_BAD"}, "fail", "turn.*E_BAD"),
        ({"outcome": "did-not-load"}, "fail", "did not load"),
        (
            {"outcome": "missing", "stopped_in": "cold", "reason": "the time ran out"},
            "inconclusive",
            "ran out",
        ),
        (
            {"outcome": "missing", "charges": {}, "reason": "the harness did not start"},
            "inconclusive",
            "did not start",
        ),
    ],
)
def test_a_broken_run_of_format_1_keeps_its_answer(row, verdict, words):
    stock = {"size": [160, 8], "with_plugin": False, "outcome": "completed", "duration_s": 1}
    stock["charges"] = {"boot": {}, "open": {}, "cold": {}}
    row = stock | {"with_plugin": True, "plugin_name": "p"} | row
    _, rows = from_format_1({}, [row, stock, row])
    check = analyse_growth(SETTINGS, msgspec.convert(rows, list[GrowthRun]))
    assert (check.verdict, check.problem) == (verdict, row["outcome"])
    assert re.search(words, check.summary)


def test_work_that_only_moves_to_another_wait_is_no_growth():
    def run(size, with_plugin):
        cold_ms, warm_ms = (0, 400) if size.seq > 50_000 else (200, 200)
        cold = wait_of("cold", *[cold_ms * with_plugin] * 2)
        return run_of(size, with_plugin, cold, wait_of("warm", *[warm_ms * with_plugin] * 2))

    runs = []
    while needed := GrowthSweep(SETTINGS, runs).state().needed:
        runs += [run(*arm) for arm in needed]
    assert analyse_growth(SETTINGS, runs).verdict == "pass"


def with_long_turns(settings, cost_ms, steps=lambda size: 24, outcome=lambda mine: "completed"):
    """A whole sweep of a plugin that costs time only in the long turn."""
    rng, runs = random.Random(0), []
    while needed := sweep_of(settings, runs).state().needed:
        size, mine = needed[0]
        run = run_of(size, mine or bool(settings.against), wait_of("cold"), outcome=outcome(mine))
        ms = cost_ms(size, mine) * rng.uniform(1, 1.1)
        if run.outcome == "completed":
            run.trace.waits.append(amend(wait_of("long", ms, ms), steps=steps(size)))
        runs.append(amend(run, with_plugin=mine))
    return runs


@pytest.mark.parametrize(
    ("constant_ms", "growth_ms", "last_steps", "verdict"),
    [
        (1500, 0, 24, "pass"),
        (0, 200, 24, "fail"),
        (1500, 900, 24, "fail"),
        (0, 0, 9, "inconclusive"),
    ],
)
def test_the_whole_long_turn_is_judged(constant_ms, growth_ms, last_steps, verdict):
    runs = with_long_turns(
        SETTINGS,
        lambda size, mine: mine * (constant_ms + growth_ms * LAWS["seq"](size)),
        lambda size: last_steps if size.seq == 100_000 else 24,
    )
    check = analyse_growth(SETTINGS, runs)
    assert check.verdict == verdict
    assert verdict == "pass" or check.wait == "long-turn"


@pytest.mark.parametrize(
    ("new_ms", "old_ends", "new_ends", "verdict"),
    [
        (2000, "completed", "completed", "pass"),
        (100, "completed", "completed", "pass"),
        (4000, "completed", "completed", "fail"),
        (2000, "completed", "hangs", "fail"),
        (2000, "hangs", "completed", "inconclusive"),
        (2000, "completed", "did-not-load", "inconclusive"),
        (2000, "did-not-load", "completed", "inconclusive"),
    ],
)
def test_a_version_fails_only_if_it_is_slower_than_the_old(new_ms, old_ends, new_ends, verdict):
    settings = amend(SETTINGS, against="old.mjs", sizes=SETTINGS.sizes[-1:])
    runs = with_long_turns(
        settings,
        lambda _, is_new: new_ms if is_new else 2000,
        outcome=lambda is_new: new_ends if is_new else old_ends,
    )
    assert analyse_growth(settings, runs).verdict == verdict
    if new_ends == old_ends:
        assert [run.with_plugin for run in runs[:4]] == [True, False, True, False]


def test_a_version_that_was_not_built_is_skipped_by_bisect(cli, tmp_path):
    assert cli("growth", "--plugin", tmp_path / "absent.js", "--against", PLUGIN).status == 125


def test_a_near_tie_between_laws_is_told_from_a_clear_law():
    sizes = [*SETTINGS.sizes, *telling_sizes(SETTINGS.sizes[-1])]
    assert near_tie({size: LAWS["seq"](size) for size in sizes}) is None
    assert near_tie({size: 3 * LAWS["seq"](size) + LAWS["surface"](size) for size in sizes})


def test_a_caller_is_named_even_if_the_hottest_function_is_not_below_it():
    ms = {("step", "count", "hot"): 60, ("step", "read", "parse"): 35, ("step", "small"): 5}
    assert main_calls(ms) == "step > count 60% and read 35%"
    assert main_calls({("step", "read", "parse"): 90, ("other",): 10}) == "step > read > parse"


@pytest.mark.posix
@pytest.mark.skipif(not shutil.which("node"), reason="Node reads the source map")
@pytest.mark.parametrize(("has_map", "place"), [(True, "mine.ts:11"), (False, "built.js:2")])
def test_the_hot_line_is_given_in_the_source(has_map, place, tmp_path):
    built = tmp_path / "built.js"
    built.write_text("function f() {\n  work()\n}\n//# sourceMappingURL=built.js.map\n")
    if has_map:
        source_map = {"version": 3, "sources": ["../src/mine.ts"], "mappings": "AAAA;EAUA;AACA"}
        (tmp_path / "built.js.map").write_text(json.dumps(source_map))
    url = built.as_uri()
    frame = {"functionName": "f", "url": url, "lineNumber": 0, "columnNumber": 10, "scriptId": "1"}
    ticks = [{"line": 1, "ticks": 1}, {"line": 2, "ticks": 9}]
    nodes = [{"id": 1, "callFrame": frame, "positionTicks": ticks}]
    profile = {"nodes": nodes, "samples": [1], "timeDeltas": [1000]}
    notes = [
        {"kind": "plugin", "id": "p", "origin": "foreign", "url": url},
        {"kind": "profile", "profile": profile, "start_ms": 0},
    ]
    (tmp_path / "journal").write_text("\n".join(map(json.dumps, notes)))
    (found,) = timeline_of(Recording(tmp_path / "journal"), 0, 5).frames
    assert found.describe() == f"f ({place})"


def test_growth_within_the_budget_passes_and_a_clear_failure_stops_early():
    assert checked(lambda size: 70 * LAWS["seq"](size)).verdict == "pass"
    assert max(run.size.seq for run in simulated(lambda size: size.seq)) == 800


def test_work_that_stock_would_do_anyway_is_not_charged():
    def cost_ms(size):
        return 900 * LAWS["seq"](size)

    def stock_ms(size, with_plugin):
        return 0 if with_plugin else cost_ms(size)

    for seed in range(30):
        options = {"stock_ms": stock_ms, "seed": seed, "load": 1.5, "is_work": True}
        assert checked(cost_ms, in_calls=True, **options).verdict == "pass"
        assert checked(cost_ms, in_calls=False, **options).verdict == "fail"


def test_work_that_the_plugin_makes_stock_do_is_charged():
    check = checked(lambda _: 0, stock_ms=lambda size, mine: (300 + 600 * mine) * LAWS["seq"](size))
    assert (check.verdict, check.law) == ("fail", "seq")
    assert "compaction-basic" in check.call


@pytest.mark.parametrize(
    ("outcome", "verdict", "problem"),
    [
        (lambda size, mine, _: mine and "did-not-load", "fail", "did-not-load"),
        (lambda size, mine, _: mine and size.seq > 50_000 and "hangs", "fail", "hangs"),
        (lambda size, mine, _: size.seq > 50_000 and "hangs", "inconclusive", "missing"),
        (lambda size, mine, number: number == 3 and "fails", "inconclusive", "fails"),
        (lambda size, mine, _: size.seq > 50_000 and "missing", "inconclusive", "missing"),
        (lambda size, mine, number: number == 3 and "missing", "pass", None),
    ],
)
def test_a_broken_run_is_the_plugins_fault_only_if_stock_gets_through(outcome, verdict, problem):
    check = checked(lambda _: 0, outcome=outcome)
    assert (check.verdict, check.problem) == (verdict, problem)


def test_a_sweep_that_is_cut_short_never_passes_and_still_has_a_report(tmp_path):
    runs = simulated(lambda _: 10)
    assert {analyse_growth(SETTINGS, runs[:n]).verdict for n in range(len(runs))} == {
        "inconclusive"
    }
    with GROWTH.create(tmp_path, SETTINGS) as save:
        save(runs[0])
    assert "time ran out" in build_report(tmp_path).answers[0].text


def test_a_sweep_with_an_instrument_off_never_passes():
    runs = simulated(lambda _: 10)
    assert analyse_growth(SETTINGS, runs).verdict == "pass"
    runs[0] = amend(runs[0], trace=amend(runs[0].trace, instruments_off=("loading",)))
    check = analyse_growth(SETTINGS, runs)
    assert (check.verdict, check.summary.endswith("on your DSH: loading.")) == (
        "inconclusive",
        True,
    )


@pytest.mark.parametrize(
    ("law", "axis"),
    [("seq", "(seq)"), ("surface", "(surface nodes)"), ("both", "seq times surface")],
)
def test_the_figure_plots_the_size_that_the_cost_follows(law, axis, tmp_path):
    with GROWTH.create(tmp_path, SETTINGS) as save:
        for run in simulated(lambda size: 400 * LAWS[law](size)):
            save(run)
    build_report(tmp_path)
    assert axis in (tmp_path / "figures/growth.svg").read_text(encoding="utf-8")


def test_the_longest_answer_has_150_words_and_names_the_package(cli, monkeypatch, tmp_path):
    where = "f (p.mjs:1) via buildNudge > processTurn > count 68% and read > allLogMessages 27%"
    info = PluginInfo("p", "SomeClass", "p", "file", "dsh-mine", version="1.0.0")

    def wordy(run):
        waits = [
            amend(
                wait,
                shares=(amend(wait.shares[0], where=where), wait.shares[1]),
                reaches=(Reach("p", "remote"),),
            )
            for wait in run.trace.waits
        ]
        trace = amend(run.trace, waits=waits, plugins=[info], instruments_off=("calls",))
        return amend(run, trace=trace)

    def cost_ms(size, mine):
        return mine * 100 * (3 * LAWS["seq"](size) + LAWS["surface"](size))

    check = analyse_growth(SETTINGS, list(map(wordy, with_long_turns(SETTINGS, cost_ms))))
    check.report = check.cpuprofile = tmp_path
    monkeypatch.setattr("dshlab.studies.growth.entry.growth", lambda *_, **__: check)
    said = cli("growth", "--plugin", PLUGIN).out
    assert (len(said.split()) <= 150, "SomeClass" in said) == (True, False)
    assert said.startswith("Fail: dsh-mine,")
    assert all(words in said for words in (where, "near tie", "Read only"))
    assert check.plugin == "SomeClass"


def test_advice_fits_what_was_run():
    def advice(outcome, **settings):
        runs = simulated(lambda _: 0, outcome=lambda size, mine, _: mine and outcome)
        return analyse_growth(amend(SETTINGS, **settings), runs, Path("mine/p.mjs")).advice

    assert "--web" in advice("did-not-load")
    assert "--web" not in advice("did-not-load", web=True)
    assert "`dshlab blame --plugin " in advice("hangs")
    assert "mine" in advice("hangs")


def test_bad_arguments_are_refused_before_anything_runs(cli):
    for words in (["--config", "{no"], ["--config", "absent.yml"], ["--max-seq", "5"]):
        done = cli("growth", "--plugin", PLUGIN, *words)
        assert (done.status, done.out) == (2, "")
    with pytest.raises(LabError, match="positive"):
        growth(PLUGIN, budget_ms=float("nan"))


@pytest.mark.harness
def test_a_failure_of_the_lab_is_inconclusive(cli, monkeypatch):
    def start(*_, **__):
        raise LaunchFailed("no room")

    monkeypatch.setattr(Harness, "start", start)
    done = cli("growth", "--plugin", PLUGIN, "--json")
    assert (done.status, done.json["verdict"]) == (2, "inconclusive")


@pytest.fixture
def fewest_steps(monkeypatch):
    """Else the long turn takes most of each run."""
    monkeypatch.setattr("dshlab.studies.growth.measuring._LONG_TURN_MS", 0)


@pytest.mark.harness
def test_the_read_event_plugin_fails_and_its_call_is_named(tmp_path, fewest_steps):
    check = growth(bundled_plugin("read-event-habit"), tmp_path, budget_ms=20, time_limit_s=900)

    assert (check.verdict, check.call, check.seq) == ("fail", "sessionQuery.readEvent", 800)
    assert "sessionQuery.readEvent" in check.report.read_text(encoding="utf-8")
    assert json.loads(check.cpuprofile.read_text())["samples"]
    assert str(tmp_path) not in GROWTH.path(tmp_path).read_text(encoding="utf-8")


@pytest.mark.harness
def test_a_package_with_config_and_host_imports_passes_at_a_constant_cost(
    cli, tmp_path, fewest_steps
):
    package = tmp_path / "package"
    package.mkdir()
    manifest = {"name": "dsh-steady", "type": "module", "main": "index.js"}
    (package / "package.json").write_text(json.dumps(manifest))
    (package / "index.js").write_text(f"import '@deepseek-ai/dsh-session'\n{PLUGIN.read_text()}")
    config = json.dumps({"constantMs": 300, "by": "sleep", "onceMs": 2500})
    limits = ("--max-seq", 800, "--budget-ms", 250, "--time-limit", 900)
    done = cli("growth", "--plugin", package, "--config", config, *limits, "--json")

    assert (done.status, done.json["verdict"], done.json["law"]) == (0, "pass", "constant")
    assert all(size["later_turn_ms"] > 280 for size in done.json["sizes"])
    assert all(size["long_turn_ms"] > 560 > 2 * size["boot_ms"] for size in done.json["sizes"])
    assert "paid once" in " ".join(done.json["notes"])


@pytest.mark.harness
@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("export const inject = ['absent']; export function apply() {}", "did-not-load"),
        ("export const apply = (ctx) => void ctx.on('agent/pre-step', () => null.x)", "fails"),
    ],
)
def test_a_plugin_that_does_not_work_does_not_pass(source, problem, tmp_path, fewest_steps):
    (tmp_path / "broken.mjs").write_text(source)
    check = growth(Plugin(tmp_path / "broken.mjs"), tmp_path / "out", time_limit_s=900)
    assert (check.verdict, check.problem) == ("fail", problem)


@pytest.mark.parametrize(
    ("cost_ms", "outcome", "status"),
    [(12, None, 0), (900, None, 1), (0, lambda size, mine, _: mine and "did-not-load", 1)],
)
def test_two_sweeps_can_be_compared(cost_ms, outcome, status, cli, tmp_path):
    def stock_ms(size, with_plugin):
        return 150

    sweeps = {
        "a": simulated(lambda _: 0, stock_ms=stock_ms),
        "b": simulated(lambda _: cost_ms, stock_ms=stock_ms, outcome=outcome),
    }
    for name, runs in sweeps.items():
        with GROWTH.create(tmp_path / name, SETTINGS) as save:
            for run in runs:
                save(run)
    done = cli("compare", tmp_path / "a", tmp_path / "b")
    assert (done.status, "160 seq" in done.out) == (status, True)
