"""The design, and running it."""

import threading
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from dshlab import Recipe, generate
from dshlab.engine.failure import Failure
from dshlab.engine.process import Run
from dshlab.harness import Harness, HarnessError, HarnessUnavailable, Setup, bundled_plugin
from dshlab.log.errors import LabWarning
from dshlab.recorder.trace import ProcessTrace, Wait
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.measuring import design_for, record_stall, run_design, study
from dshlab.studies.stall.records import CONTROL_OF, STALL, Arm, BuiltLog, LogSize
from stall_worlds import World


def observed_in(folder):
    records = STALL.require(folder)
    return Observed(records.settings, records.rows)


@pytest.fixture
def fake_harness(monkeypatch):
    """Every release installs, and each process gives one turn, unless `before_play` ends it."""
    fake = SimpleNamespace(booted=[], played=[], running=[], before_play=lambda player: None)

    class Player:
        def __init__(self, _setup, _log, arm):
            self.arm = arm

        def boot(self):
            fake.booted.append(self)
            fake.running.append(self)

        def play(self):
            run = fake.before_play(self)
            fake.played.append(self.arm.name)
            self.close()
            return run or Run(trace=ProcessTrace(waits=[Wait(kind="cold", ms=2, prestep_ms=1)]))

        def close(self):
            fake.running = [other for other in fake.running if other is not self]

    monkeypatch.setattr(study, "install", lambda *_, **__: [])
    monkeypatch.setattr(study, "script_of", lambda arm: arm)
    monkeypatch.setattr(study, "Player", Player)
    return fake


@pytest.mark.parametrize("level", ["cheapest", "quick", "full"])
def test_arms_have_their_own_names_and_valid_blocks(level):
    design = design_for(level)
    assert len({arm.name for arm in design.arms}) == len(design.arms)
    assert all(arm.blocks and set(arm.blocks) <= set(range(design.blocks)) for arm in design.arms)


def test_the_full_level_varies_size_and_surface_apart():
    for cause, largest in (("stock", 1_000_000), ("read-event-habit", 93_333)):
        sizes = {arm.size for arm in design_for("full").arms if arm.treatment == cause}
        assert {10_000, largest} <= {size.seq for size in sizes}
        assert len({size.surface_nodes for size in sizes if size.seq == 45_585}) > 1


def test_the_quick_level_judges_every_plugin_below_60k_seq():
    world = World("quick")
    verdicts = world.judged()
    assert world.design.anchor.seq <= 60_000
    for name in (*CONTROL_OF, "bare-replay", "proxied-replay"):
        assert verdicts[name].verdict == verdicts[name].predicted


def test_each_arm_runs_in_its_own_blocks_and_nothing_boots_meanwhile(tmp_path, fake_harness):
    def alone(player):
        assert player in fake_harness.running
        assert threading.active_count() <= threads

    fake_harness.before_play, threads = alone, threading.active_count()
    record_stall(tmp_path, "cheapest")
    assert sorted((turn.arm, turn.block) for turn in observed_in(tmp_path).timings) == sorted(
        (arm.name, block) for arm in design_for("cheapest").arms for block in arm.blocks
    )
    assert len(fake_harness.booted) == len(fake_harness.played)
    assert not observed_in(tmp_path).gaps()


def test_an_interrupt_keeps_the_design_and_what_was_measured(tmp_path, fake_harness):
    def interrupt(_):
        assert STALL.require(tmp_path).settings == design_for("cheapest")
        if len(fake_harness.played) == 4:
            raise KeyboardInterrupt

    fake_harness.before_play = interrupt
    with pytest.raises(KeyboardInterrupt):
        record_stall(tmp_path, "cheapest")
    assert [turn.arm for turn in observed_in(tmp_path).timings] == fake_harness.played
    assert fake_harness.running == []
    assert observed_in(tmp_path).finished is None


def test_the_run_goes_on_past_a_missing_release_and_a_failing_arm(
    tmp_path, fake_harness, monkeypatch
):
    def install(release, stock_node=False):
        if stock_node:
            raise HarnessUnavailable("no wheel in /home/someone")

    def failing(player):
        failure = Failure("failed", HarnessError("crashed in /home/someone"))
        return Run.failed(failure) if player.arm.treatment == "stock-again" else None

    monkeypatch.setattr(study, "install", install)
    fake_harness.before_play = failing
    with pytest.warns(LabWarning):
        path = record_stall(tmp_path, "quick")
    assert {(gap.release, gap.reason, len(gap.arms)) for gap in observed_in(tmp_path).gaps()} == {
        ("0.2.1rc2", "the release could not be installed", 2),
        ("0.1.2rc1", "the harness failed", 1),
    }
    assert len(set(fake_harness.played)) == len(design_for("quick").arms) - 2
    assert "someone" not in path.read_text(encoding="utf-8")


def test_with_no_harness_the_command_still_reports(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DSHLAB_CACHE", str(tmp_path / "file" / "cache"))
    run = cli("reproduce", "stall", "--quick", "--out", "out", "--json")
    assert run.status == 1
    assert {found["verdict"] for found in run.json["verdicts"]} == {"inconclusive"}
    assert run.json["observations"] == []
    assert "could not be installed" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_the_command_prints_verdicts_and_observations(cli, monkeypatch):
    monkeypatch.setattr(
        "dshlab.studies.stall.entry.record_stall", lambda folder, level: World(level).save(folder)
    )
    run = cli("reproduce", "stall", "--quick", "--json")
    assert run.status == 0
    verdicts = {found["hypothesis"]: found["verdict"] for found in run.json["verdicts"]}
    assert verdicts["read-event-habit"] == "supported"
    keys = {"arm", "release", "seq", "state", "prestep_ms"}
    assert all(keys <= turn.keys() for turn in run.json["observations"])
    shown = cli("reproduce", "stall", "--quick").out
    assert "Yes       The log-copying plugin can cause a stall." in shown
    assert not any(word in shown for word in ("sham", "habit", "falsified", "excess"))


@pytest.mark.harness
def test_the_real_harness_does_what_each_kind_of_arm_assumes(tmp_path):
    size = LogSize(30_000, 40)

    def arm(treatment, *steps, **options):
        return Arm(treatment, size, steps, (0,), **options)

    arms = {
        "bound": arm("meter-bound", "cold"),
        "sham": arm("meter-bound-sham", "cold"),
        "planted": arm("planted-delay", "cold", "warm"),
        "compacting": arm("low-compaction-threshold", "cold"),
        "timeout": arm("read-event-habit", "cold", "warm", timeout_s=0.3),
        "guard": arm("stock", "guard", "after-compact", "after-restart"),
        "skipped": arm("quadratic-meter-habit", "skip-replay", "compact", "after-compact"),
        "late": arm("quadratic-meter-habit", "compact", "after-compact", timeout_s=0.3),
        "silent": arm("remote-call-silent", "cold", "warm"),
        "migrated": arm("stock", "cold", release="0.2.1rc2"),
    }
    design = design_for("cheapest")
    rules = replace(design.rules, planted_ms=1_500, cap_ms=1_500)
    path = run_design(replace(design, arms=tuple(arms.values()), rules=rules), tmp_path)
    observed = observed_in(tmp_path)
    turns = {key: [t for t in observed.timings if t.arm == a.name] for key, a in arms.items()}
    assert not observed.gaps()

    [bound], [sham] = turns["bound"], turns["sham"]
    assert 0 < bound.replay_ms < sham.replay_ms < sham.prestep_ms
    assert 0 < sham.log_read_before_ms <= sham.load_ms
    assert turns["planted"][0].prestep_ms > 1_500 > turns["planted"][1].prestep_ms
    assert turns["silent"][0].prestep_ms > 1_490 > turns["silent"][1].prestep_ms
    assert 0 < turns["silent"][0].cpu_ms < turns["silent"][0].prestep_ms
    assert turns["compacting"][0].compaction_ms > 0 == sham.compaction_ms
    [stalled] = turns["timeout"]
    assert stalled.prestep_ms is None
    assert stalled.lower_bound_ms > 100
    for turn in (*turns["guard"], *turns["skipped"]):
        assert turn.surface_nodes < 10
        assert turn.seq > size.seq
    assert [turn.state for turn in turns["guard"] if turn.load_ms] == ["cold", "cold"]
    assert observed.typical(arms["skipped"].name, "compact").ms < 1_000  # Else it takes seconds.
    assert observed.typical(arms["late"].name, "compact").censored
    assert not turns["late"]
    assert turns["migrated"][0].seq < 1_000
    assert [corpus.size for corpus in STALL.require(tmp_path).of(BuiltLog)] == [size]
    assert not any(word in path.read_text(encoding="utf-8") for word in ('"/', "\\\\", "Continue"))


@pytest.mark.harness
def test_the_read_event_plugin_makes_two_passes_and_starts_again_after_a_compaction(tmp_path):
    counter = tmp_path / "counter.mjs"
    counter.write_text(
        """export const inject = ['sessionQuery']
        export function apply(ctx) {
          const query = ctx.sessionQuery[Symbol.for('cordis.original')]
          const { readEvent } = query, seqs = []
          query.readEvent = function (ask) { seqs.push(ask.seq); return readEvent.call(this, ask) }
          ctx.on('dshlab/reads', () => seqs.splice(0))
        }""",
        encoding="utf-8",
    )
    log = generate(Recipe(2_000, surface_nodes=30), tmp_path / "log.zstd").path
    with Harness(Setup(plugins=[counter, bundled_plugin("read-event-habit")])) as dsh:
        dsh.resume(log)
        for cursor, before in ((0, None), (30, None), (0, dsh.compact)):
            assert before is None or before().outcome == "compacted"
            nodes = dsh.turn().surface_nodes
            reads = dsh.call("reads")
            assert reads == 2 * reads[: nodes - cursor] != []
