"""Cutting and extending a session, and sweeping it in the real harness."""

import pytest

import dshlab
from dshlab.harness import Harness
from dshlab.harness.adapting import adapt
from dshlab.log.diagnosis import Diagnosis
from dshlab.log.discovery import find_logs
from dshlab.log.text import LogText
from dshlab.studies.calibration.measuring.prefixes import Prefixes
from dshlab.studies.calibration.records import SWEEP, SweepRun

SIZES = {0: 20_000, 3: 400, 4: 400}


def generated(folder, log_format=0, **options):
    recipe = dshlab.Recipe(SIZES[log_format], log_format, **{"compactions": 0, **options})
    return dshlab.generate(recipe, folder / "session.jsonl.zstd").path


def written(prefixes, near_seq, folder):
    seq = min(prefixes.cuts, key=lambda cut: abs(cut - near_seq))
    prefixes.write(seq, folder / "prefix.zstd")
    return seq, folder / "prefix.zstd"


def damage(log):
    return {finding.code for finding in Diagnosis(log).findings} - {"open-turn", "stalled-turn"}


@pytest.mark.parametrize("log_format", SIZES)
def test_a_prefix_is_the_start_of_the_log_and_an_extension_keeps_its_shape(tmp_path, log_format):
    log = generated(tmp_path, log_format)
    prefixes, size = Prefixes(log), SIZES[log_format]
    assert prefixes.cuts == sorted(set(prefixes.cuts))

    seq, prefix = written(prefixes, size / 2, tmp_path)
    lines = list(LogText(prefix).lines())
    assert lines == list(LogText(log).lines())[: len(lines)]
    assert dshlab.measure_log(prefix).log_revision == seq == pytest.approx(size / 2, rel=0.04)
    assert not prefixes.is_extended(seq)

    seq, longer = written(prefixes, size * 5, tmp_path)
    reading = dshlab.measure_log(longer)
    assert reading.log_revision == seq
    assert reading.node_count == pytest.approx(5 * dshlab.measure_log(log).node_count, rel=0.1)
    assert prefixes.is_extended(seq)
    numbers = [turn.turn for turn in dshlab.trace(longer).turns]
    assert numbers == list(range(1, len(numbers) + 1))
    assert not damage(longer)


@pytest.mark.parametrize("fault", ["stalled-turn", "open-turn", "dangling-call"])
def test_neither_faults_nor_compactions_are_repeated(tmp_path, fault):
    log = generated(tmp_path, fault=fault, compactions=1, restarts=1)
    _, longer = written(Prefixes(log), 90_000, tmp_path)
    turns = dshlab.trace(longer).turns
    assert max(turn.compactions_before for turn in turns) == 1
    assert {(turn.state, turn.outcome) for turn in turns if turn.seq > 25_000} == {
        ("warm", "stepped")
    }
    assert all(each.seq < 21_000 for each in Diagnosis(longer).findings if each.code != "open-turn")


def test_real_logs_can_be_cut_and_extended(shared, tmp_path):
    logs = find_logs([shared / "recorded-logs/0.1.5rc1", shared / "recorded-logs/0.2.1rc2/fork"])
    for index, log in enumerate([*logs, *find_logs(shared / "field-logs")[:2]]):
        prefixes = Prefixes(adapt(log, tmp_path / str(index)).path)
        for near_seq in (0, 2.5 * prefixes.session_seq):
            seq, prefix = written(prefixes, near_seq, tmp_path)
            assert dshlab.measure_log(prefix).log_revision == seq, log
            assert damage(prefix) <= damage(log), log


@pytest.mark.harness
@pytest.mark.parametrize("log_format", SIZES)
def test_the_harness_runs_a_turn_on_an_extended_session(tmp_path, log_format):
    log = generated(tmp_path, log_format, compactions=1, restarts=1)
    _, longer = written(Prefixes(log), 3 * SIZES[log_format], tmp_path)
    with Harness() as harness:
        loaded = harness.resume(longer)
        assert loaded.surface_nodes == dshlab.measure_log(longer).node_count
        assert harness.turn().outcome == "completed"


@pytest.mark.harness
def test_measure_finds_a_planted_cost_past_the_end_of_the_session(tmp_path, cli):
    """The plugin sleeps 5 ms for each surface node, which a busy machine hardly changes."""
    plugin = tmp_path / "sleepy.mjs"
    plugin.write_text(
        "export const name = 'sleepy'\n"
        "export const apply = (ctx) => void ctx.on('agent/pre-step', async ({ agent }, next) => {\n"
        "  await new Promise((wake) => setTimeout(wake, 5 * agent.session.surface.nodes.length))\n"
        "  return next()\n"
        "})\n",
        encoding="utf-8",
    )
    log = dshlab.generate(dshlab.Recipe(150, 3, compactions=0), tmp_path / "log.zstd").path
    before = log.read_bytes()
    options = ["--warn-ms", 800, "--danger-ms", 1e6, "--out", "out", "--allow-network", "--json"]
    result = cli("calibrate", "--measure", log, "--plugin", plugin, *options).json
    assert (result["warn"]["status"], result["compaction"]["verdict"]) == ("calibrated", "helps")
    runs = SWEEP.require(tmp_path / "out").of(SweepRun)
    fresh = [run for run in runs if run.phase == "confirm" and run.seq == result["warn"]["low"]]
    assert len(fresh) == 3
    assert all(run.extended and 320 < run.prestep_ms <= 800 for run in fresh)
    assert f"warnSeq: {fresh[0].seq}\n" in result["config"]["yaml"]
    assert log.read_bytes() == before
