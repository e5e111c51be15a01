"""`dshlab.experiment`: its verdicts on made-up records, and one run of the real harness."""

import json
import subprocess
import sys
from itertools import count
from random import Random

import pytest
from msgspec.structs import asdict, replace

import dshlab
from doc_examples import ROOT, run_examples
from dshlab import LabError, LabWarning, Recipe, Setup
from dshlab.engine.failure import Failure
from dshlab.engine.process import Run
from dshlab.harness import LaunchFailed
from dshlab.recorder.trace import FAILURE_WORDS, ProcessTrace, Wait
from dshlab.studies.experiment.analysis.effects import find_effects
from dshlab.studies.experiment.analysis.growth import find_growth
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.chapter import chapter
from dshlab.studies.experiment.measuring import run
from dshlab.studies.experiment.measuring.inputs import named_logs
from dshlab.studies.experiment.records import EXPERIMENT
from dshlab.studies.experiment.result import ProcessRow
from made_up_experiments import crashed, made_up, not_launched, not_started, timed_out

OF_TURNS = ("cold_ms", "warm_ms", "cold_prestep_ms", "cold_total_ms", "seq", "surface_nodes")


def readings_in(folder):
    return Readings(EXPERIMENT.require(folder))


def effects_in(folder):
    return {effect.measure: effect for effect in find_effects(readings_in(folder))}


@pytest.mark.parametrize("planted_ms", [50, 500, 5_000, -50])
def test_a_planted_effect_is_recovered_and_nothing_else_is_claimed(tmp_path, planted_ms):
    effects = effects_in(made_up(tmp_path, lambda r: replace(r, cold_ms=r.cold_ms + planted_ms)))
    cold = effects.pop("cold_ms")
    assert cold.verdict == ("slower" if planted_ms > 0 else "faster")
    assert cold.low <= cold.difference == pytest.approx(planted_ms, abs=10)
    assert {effect.verdict for effect in effects.values()} == {"no clear difference"}


@pytest.mark.parametrize("blocks", [3, 5, 10])
def test_equal_arms_on_a_noisy_machine_seldom_differ(tmp_path, blocks):
    found = [
        effect
        for seed in range(30)
        for effect in effects_in(made_up(tmp_path, blocks=blocks, noise=0.4, seed=seed)).values()
    ]
    assert sum(effect.is_worse or effect.is_better for effect in found) <= 0.03 * len(found)


def test_the_control_bounds_small_effects_and_leaves_large_ones(tmp_path):
    def verdict(planted_ms):
        folder = made_up(
            tmp_path,
            lambda row: replace(row, cold_ms=row.cold_ms + planted_ms),
            control=lambda row: replace(row, cold_ms=row.cold_ms + 120),
        )
        return effects_in(folder)["cold_ms"].verdict

    assert (verdict(100), verdict(15_000)) == ("no clear difference", "slower")


@pytest.mark.parametrize(("blocks", "name"), [(3, "range of 3 runs"), (10, "95% interval")])
def test_few_blocks_give_a_range_and_say_so(tmp_path, blocks, name):
    folder = made_up(tmp_path, lambda row: replace(row, cold_ms=900), blocks=blocks)
    assert effects_in(folder)["cold_ms"].interval == name
    assert name in chapter(folder).answers[0].text


def test_a_timeout_is_a_lower_bound(tmp_path):
    effects = effects_in(made_up(tmp_path, timed_out))
    assert (effects["cold_ms"].verdict, effects["cold_ms"].bound) == ("slower", "at least")
    assert effects["warm_ms"].verdict == effects["peak_mib"].verdict == "not measured"
    early = made_up(tmp_path, lambda row: timed_out(row, bound_ms=10))
    assert effects_in(early)["cold_ms"].verdict == "not measured"


@pytest.mark.parametrize(
    ("edit", "options", "answer"),
    [
        (lambda row: row, {}, "No clear difference"),
        (lambda row: replace(row, warm_ms=900), {}, "Yes"),
        (lambda row: replace(row, boot_ms=100), {}, "No, it is faster"),
        (lambda row: replace(row, peak_mib=900), {}, "No, but it needs more memory"),
        (crashed, {}, "It fails"),
        (crashed, {"stock": crashed}, "Not sure"),
        (not_started, {}, "It fails"),
        (not_launched, {}, "Not sure"),
        (lambda row: replace(row, plugins_left_out=1), {}, "Not sure"),
        (lambda row: row, {"stock": lambda row: replace(row, plugins_left_out=1)}, "Not sure"),
        (lambda row: replace(row, refusals=1), {}, "Not sure"),
        (lambda row: replace(row, warm_ms=900), {"blocks": 2}, "Not sure"),
        (lambda row: row, {"blocks": 0}, "Not sure"),
    ],
)
def test_the_answer_follows_the_records(tmp_path, edit, options, answer):
    assert chapter(made_up(tmp_path, edit, **options)).answers[0].verdict == answer


def test_growth_is_fitted_on_seq_and_surface_apart(tmp_path):
    sizes = [(1_000, 50), (10_000, 50), (100_000, 50), (100_000, 200), (100_000, 800)]
    folder = made_up(tmp_path, lambda row: replace(row, cold_ms=row.seq / 10), sizes=sizes)
    fits = {(f.arm, f.measure, f.against): f for f in find_growth(readings_in(folder))}
    assert fits["mine", "cold_ms", "seq"].exponent == pytest.approx(1)
    assert fits["mine", "cold_ms", "seq"].per_item_ms == pytest.approx(0.1)
    assert fits["mine", "cold_ms", "surface_nodes"].exponent == pytest.approx(0, abs=1e-9)
    assert fits["stock", "cold_ms", "seq"].exponent == pytest.approx(0, abs=0.05)
    result = dshlab.load_experiment(folder)
    assert "grows with seq." in result.report.answers[0].text
    assert "surface nodes" in result.figures["experiment-growth"]._repr_svg_()


def test_a_constant_cost_is_not_said_to_grow_with_the_baseline(tmp_path):
    def growing(extra_ms):
        return lambda row: replace(row, cold_ms=row.seq / 100 + extra_ms)

    sizes = [(seq, 50) for seq in (10_000, 100_000, 1_000_000)]
    made_up(tmp_path, growing(500), stock=growing(0), control=growing(0), sizes=sizes)
    [answer] = chapter(tmp_path).answers
    assert answer.verdict == "Yes"
    assert "grows" not in answer.text


def test_timeouts_do_not_flatten_a_growth_fit(tmp_path):
    rng = Random(0)

    def quadratic(row):
        ms = (row.seq / 100) ** 2 * rng.lognormvariate(0, 0.05)
        return timed_out(row) if ms > 60_000 else replace(row, cold_ms=ms)

    folder = made_up(tmp_path, quadratic, sizes=[(n, 50) for n in (1_000, 4_000, 16_000, 200_000)])
    fits = {(fit.arm, fit.measure): fit for fit in find_growth(readings_in(folder))}
    assert fits["mine", "cold_ms"].exponent == pytest.approx(2, abs=0.1)
    assert fits["mine", "cold_ms"].per_item_ms is None


@pytest.mark.parametrize("first", ["dshlab", "dshlab.engine.timing"])
def test_the_name_is_callable_whatever_was_imported_first(first):
    program = (
        f"import inspect, {first}\n"
        "for _ in range(2):\n"
        "    assert 'arms' in inspect.signature(dshlab.experiment).parameters\n"
        "    try: dshlab.experiment({}, [])\n"
        "    except dshlab.LabError as error: print(error)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count("Give the arms") == 2, done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"arms": [Setup()]}, "names and setups"),
        ({"arms": {"a": "plugin.mjs"}}, "names and setups"),
        ({"logs": []}, "at least one"),
        ({"logs": [10_000]}, "Recipe"),
        ({"logs": ["no/such.zstd"]}, "such.zstd"),
        ({"blocks": 0}, "blocks"),
        ({"timeout_s": float("nan")}, "timeout_s"),
    ],
)
def test_bad_arguments_are_refused_and_leave_nothing(tmp_path, options, words):
    with pytest.raises(LabError, match=words):
        dshlab.experiment(**{"arms": {"a": Setup()}, "logs": Recipe(99), **options}, out=tmp_path)
    assert not list(tmp_path.glob("*.jsonl"))


def test_logs_get_names_that_tell_them_apart(tmp_path):
    logs = [dshlab.generate(Recipe(99), tmp_path / each / "session.zstd") for each in "ab"]
    assert list(named_logs([*logs, Recipe(1_000), Recipe(1_000, seed=1)])) == [
        "session.zstd (1)", "session.zstd (2)", "1,000 seq, seed=0", "1,000 seq, seed=1"
    ]  # fmt: skip


def test_failed_starts_are_missing_runs_and_an_interrupt_keeps_them(tmp_path, monkeypatch):
    calls = []

    def never_starts(setup, *_, **__):
        calls.append(setup)
        if len(calls) > 11:
            raise KeyboardInterrupt
        if not setup.env:
            return Run.failed(Failure("not-launched", LaunchFailed()))
        boot = Wait(kind="boot", ms=90, outcome="crashed")
        return Run(trace=ProcessTrace(waits=[boot]), cause="in /home/someone")

    monkeypatch.setattr(run, "play", never_starts)
    arms = {"stock": Setup(), "mine": Setup(env={"A": "1"})}
    with pytest.warns(LabWarning, match="someone|launch"), pytest.raises(KeyboardInterrupt):
        dshlab.experiment(arms, Recipe(99), 9, tmp_path)
    result = dshlab.load_experiment(tmp_path)
    frame = result.to_frame()
    assert list(frame[frame.arm == "mine"].outcome) == ["not-started"] * 2
    assert len(frame) == 11
    assert frame.cold_ms.isna().all()
    assert result.report.answers[0].verdict == "Not sure"
    assert "interrupted" in result.report.answers[0].text
    assert "someone" not in EXPERIMENT.path(tmp_path).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"warm_ms": None},
        {"plugins_left_out": 2, "refusals": 3},
        {"outcome": "error", "warm_ms": None},
        {"outcome": "timeout", "lower_bound": "warm_ms"},
        {"outcome": "timeout", "lower_bound": "cold_ms", "warm_ms": None, "cold_total_ms": None},
        {"outcome": "crashed", "cold_ms": None, "warm_ms": None, "cold_total_ms": None},
        {"outcome": "timeout", "lower_bound": "open_ms"} | dict.fromkeys(OF_TURNS),
        *(
            {"outcome": outcome} | dict.fromkeys((*OF_TURNS, "boot_ms", "open_ms", "peak_mib"))
            for outcome in FAILURE_WORDS
        ),
    ],
)
def test_a_row_of_format_1_comes_back_with_the_same_columns(tmp_path, changed):
    row = {"arm": "mine", "log": "a", "block": 0, "outcome": "completed", "release": "0.1.5rc1"}
    row |= {"boot_ms": 600, "open_ms": 50, "peak_mib": 250, "lower_bound": None}
    row |= {"plugins_left_out": 0, "refusals": 0} | dict(zip(OF_TURNS, count(1))) | changed
    file = EXPERIMENT.path(made_up(tmp_path, blocks=0))
    heading = json.loads(file.read_bytes().splitlines()[0]) | {"dshlab_records": 1}
    file.write_text(f"{json.dumps(heading)}\n{json.dumps(row | {'type': 'process'})}", "utf-8")
    [process] = EXPERIMENT.require(tmp_path).rows
    assert asdict(ProcessRow.of(process)) == row
    assert bool(process.trace.failure) == (
        row["outcome"] in ("not-installed", "not-launched", "not-migrated")
    )


@pytest.mark.harness
def test_the_documented_example_gives_back_its_planted_delay(tmp_path, cli):
    out = "results/runs/mine"
    run_examples(ROOT / "docs/experiment.md", tmp_path)
    result = dshlab.load_experiment(tmp_path / out)
    frame = result.to_frame()
    columns = ["arm", "log", "block", "boot_ms", "open_ms", "cold_ms", "warm_ms", "peak_mib"]
    assert list(frame.columns[:8]) == columns
    assert len(frame) == 9
    assert (frame[columns[3:]] > 0).all().all()
    assert (frame[frame.arm == "mine"].cold_ms > 1_500).all()
    assert result.effect("mine").verdict == "slower"
    assert len(result.effects.to_frame()) == 5
    assert cli("report", out, "--json").json["answers"][0]["verdict"] == "Yes"
    assert cli("compare", out, out).status == 0


@pytest.mark.harness
def test_a_hang_a_failure_and_a_migration_in_the_real_harness(tmp_path):
    failing = tmp_path / "failing.mjs"
    failing.write_text(
        "export const apply = (ctx) => ctx.on('agent/pre-step', () => { throw new Error('oops') })",
        encoding="utf-8",
    )
    log = dshlab.generate(Recipe(5_000), tmp_path / "private-folder/log.zstd").path
    before = log.read_bytes()
    arms = {
        "new": Setup(release="0.2.1rc2"),
        "hangs": Setup(plugins=[dshlab.bundled_plugin("remote-call-habit")]),
        "fails": Setup(plugins=[failing]),
    }
    with pytest.warns(LabWarning, match="oops"):
        result = dshlab.experiment(arms, str(log), 1, tmp_path / "out", timeout_s=3)
    rows = {row.arm: row for row in result.processes}
    assert rows["new"].seq < 1_000 < rows["hangs"].seq
    assert (rows["hangs"].outcome, rows["hangs"].lower_bound) == ("timeout", "cold_ms")
    assert rows["hangs"].cold_ms >= 3_000
    assert (rows["fails"].outcome, rows["fails"].cold_ms) == ("error", None)
    assert result.effect("fails").verdict == "fails"
    assert log.read_bytes() == before
    for file in (EXPERIMENT.path(result.folder), result.report.markdown):
        assert not any(w in file.read_text(encoding="utf-8") for w in ("oops", "private-folder"))
