"""One plugin has a known cost in each wait and in memory. Every study must see the same."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

import dshlab
from dshlab import Plugin, Recipe, Setup
from dshlab.studies.blame import records as blame
from dshlab.studies.calibration import records as calibration
from dshlab.studies.experiment.records import EXPERIMENT, ArmProcess
from dshlab.studies.growth import records as growth
from dshlab.studies.stall import records as stall
from dshlab.studies.stall.measuring import study as stall_study
from dshlab.studies.stall.measuring.design import design_for

pytestmark = [pytest.mark.harness, pytest.mark.xdist_group("one_measurement")]

WAIT_MS = {"boot": 2_500, "open": 800, "cold": 2_000, "warm": 1_200}
BACKGROUND_MS = 700  # After the warm turn.
COST_MS = WAIT_MS | {"warm": WAIT_MS["warm"] + BACKGROUND_MS}
MIB = 500
PLANTED = Plugin(
    Path(__file__).with_name("planted-costs.mjs"),
    WAIT_MS | {"background": BACKGROUND_MS, "mib": MIB},
)
STOCK = Setup(release=stall.REPORTED_RELEASE)
WITH_PLUGIN = Setup(release=stall.REPORTED_RELEASE, plugins=[PLANTED])
COVERED = {
    "blame": ("boot", "open", "cold", "warm"),
    "growth": ("boot", "open", "cold", "warm"),
    "calibrate": ("boot", "open", "cold"),
    "experiment": ("boot", "open", "cold", "warm"),
    "stall": ("boot", "open", "cold", "warm"),
}


def about(ms):
    return pytest.approx(ms, rel=0.15)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture(scope="module")
def results(folder):
    """The studies run side by side, since their processes mostly sleep."""
    log = dshlab.generate(Recipe(200), folder / "session.jsonl.zstd").path
    arm = stall.Arm("stock", stall.LogSize(200, 8), ("cold", "warm"), blocks=(0,))
    design = replace(design_for("cheapest"), arms=(arm,), blocks=1)
    studies = {
        "growth": lambda out: dshlab.growth(
            PLANTED, out, setup=STOCK, max_seq=800, budget_ms=500, time_limit_s=900
        ),
        "blame": lambda out: dshlab.blame(log, out, setup=WITH_PLUGIN, remedies=False),
        "calibrate": lambda out: dshlab.calibrate_by_measuring(log, out, setup=WITH_PLUGIN),
        "experiment": lambda out: dshlab.experiment({"a": STOCK, "b": WITH_PLUGIN}, log, 1, out),
        "stall": lambda out: stall_study.run_design(design, out),
        "stock": lambda out: dshlab.blame(log, out, setup=STOCK, remedies=False),
    }
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(stall_study, "setup_of", lambda *_: WITH_PLUGIN)
        running = {name: pool.submit(study, folder / name) for name, study in studies.items()}
        return {name: future.result() for name, future in running.items()}


@pytest.fixture(scope="module")
def traces(folder, results):
    """The first process with the plugin of each study, and one without it."""

    def first(study, file, name):
        return next(study.compared(file.require(folder / name)))[1]

    arms = {row.arm: row.trace for row in EXPERIMENT.require(folder / "experiment").of(ArmProcess)}
    return {
        "blame": first(blame, blame.BLAME, "blame"),
        "growth": first(growth, growth.GROWTH, "growth"),
        "calibrate": first(calibration, calibration.SWEEP, "calibrate"),
        "experiment": arms["b"],
        "stall": stall.STALL.require(folder / "stall").of(stall.Process)[0].trace,
        "stock": first(blame, blame.BLAME, "stock"),
    }


def assert_holds(ms, planted_ms, stock_ms):
    """A wait is the planted cost and stock's own time, which varies with the load."""
    assert planted_ms <= ms <= 1.15 * planted_ms + 8 * stock_ms + 300


@pytest.mark.parametrize("study", COVERED)
def test_each_study_records_the_same_waits_and_memory(traces, study):
    for kind in COVERED[study]:
        assert_holds(traces[study].wait(kind).ms, WAIT_MS[kind], traces["stock"].wait(kind).ms)
    assert traces[study].peak_mib - traces["stock"].peak_mib == pytest.approx(MIB, rel=0.25)


@pytest.mark.parametrize("study", ["blame", "growth"])
def test_the_instruments_give_each_cost_to_its_plugin(traces, study):
    trace = traces[study]
    for kind, ms in COST_MS.items():
        [share] = trace.wait(kind).foreign
        assert (share.plugin, share.charged_ms) == ("planted", about(ms)), kind
    assert trace.wait("warm").background_ms == about(BACKGROUND_MS)
    assert trace.retained_mib - traces["stock"].retained_mib == about(MIB)


def test_blame_reports_them(results, traces):
    result = results["blame"]
    for wait, (kind, ms) in zip(result.waits[:4], COST_MS.items(), strict=True):
        assert_holds(wait.ms, ms, traces["stock"].wait(kind).ms)
    assert [wait.culprit for wait in result.waits[:4]] == ["planted"] * 4
    assert (result.memory.culprit, result.memory.culprit_mib) == ("planted", about(MIB))


def test_growth_reports_them(results):
    result = results["growth"]
    assert (result.verdict, result.plugin) == ("pass", "planted")
    size = result.sizes[0]
    assert size.boot_ms == about(COST_MS["boot"])
    assert size.first_turn_ms == about(COST_MS["open"] + COST_MS["cold"])
    assert size.later_turn_ms == about(COST_MS["warm"])


def test_calibrate_reports_the_cold_wait(results, traces):
    [seconds] = re.findall(r"waits only ([\d.]+) s", results["calibrate"].decision.text)
    assert_holds(1000 * float(seconds), WAIT_MS["cold"], traces["stock"].wait("cold").ms)


def test_experiment_reports_them(results, traces):
    for kind, ms in WAIT_MS.items():
        effect = results["experiment"].effect("b", f"{kind}_ms")
        assert_holds(effect.baseline + effect.difference, ms, traces["stock"].wait(kind).ms)
    assert results["experiment"].effect("b", "peak_mib").difference == about(MIB)


def test_compare_reports_them(results, folder):
    found = dshlab.compare(folder / "stock", folder / "blame").changes
    changes = {change.name.removeprefix("blame: "): change for change in found}
    for name in ("peak memory", "retained memory"):
        change = changes.pop(name)
        assert (change.verdict, change.after_mib - change.before_mib) == ("regressed", about(MIB))
        assert change.plugin in ("planted", None)  # Its thread may fill it while stock code runs.
    changes.pop("long")
    assert changes.keys() == COST_MS.keys()
    if changes["boot"].verdict == "unclear":  # On a busy machine, stock's own boot is as long.
        assert changes.pop("boot").before_ms > COST_MS["boot"] / 3
    for name, change in changes.items():
        assert (change.verdict, change.plugin) == ("regressed", "planted"), name
        assert change.plugin_moved == about(COST_MS[name]), name
    assert changes["warm"].after_background_ms == about(BACKGROUND_MS)
