"""`calibrate --measure` in the real harness. Its plugins sleep, so busy cores matter little."""

import socket
from pathlib import Path

import pytest
import yaml

import dshlab
from calibration_proof import cold_turn, follow, new_profile, session, waiting_plugin
from dshlab.harness import LaunchFailed
from dshlab.harness.home.patch_edits import append_edit
from dshlab.studies.calibration.measuring.engine import Engine
from dshlab.studies.calibration.records import SWEEP, SweepRun

pytestmark = pytest.mark.harness

WRAPS_FETCH = """export const name = 'wrapper'
export function apply() {
  const real = globalThis.fetch
  globalThis.fetch = async (...request) => await real(...request)
}
"""
SLEEPS_IN_STREAM = """export const name = 'late'
export const apply = (ctx) => void ctx.on('llm/stream', async function* (_, next) {
  await new Promise((wake) => setTimeout(wake, 2000))
  yield* next()
})
"""


def test_the_rows_are_proved_for_the_users_own_window_and_config(tmp_path):
    """The user has a config of their own, and the log records a window that is not DeepSeek's."""
    profile = new_profile(tmp_path, "sdk")
    own = "- id: compaction-basic\n  config: {compactionRetries: 2, retainTokens: 9000}\n"
    (tmp_path / "cordis.patch.yml").write_text(own, encoding="utf-8")
    log = tmp_path / "session.v3.jsonl"
    lines = dshlab.LogReader(session(tmp_path, 3, 1_200, 120))
    text = b"\n".join([lines.header_line.strip(), *lines.lines(), b""])
    log.write_bytes(text.replace(b'"contextWindow":1000000', b'"contextWindow":262144'))
    before = log.read_bytes()
    setup = dshlab.Setup(
        plugins=[waiting_plugin(tmp_path / "slow.mjs", "14 * nodes")], profile=profile
    )
    budgets = dshlab.Budgets(1_200, 1e6)
    found = dshlab.calibrate_by_measuring(log, tmp_path / "out", setup=setup, budgets=budgets)

    stock = found.stock
    [row] = yaml.safe_load(stock.patch)
    assert stock.threshold_tokens == int(row["config"]["thresholdRatio"] * 262_144)
    assert (row["config"]["compactionRetries"], stock.holds_until_seq) == (2, 2_400)
    assert [turn.compacted for turn in stock.proof] == [True, True, True, False]
    assert all(turn.wait_ms <= 1_200 < turn.wait_without_ms for turn in stock.proof)
    runs = SWEEP.require(tmp_path / "out").of(SweepRun)
    fullest = [run for run in runs if run.phase == "proof"][-1]
    assert max(0.4 * 1_200, 14 * fullest.shape.nodes) < fullest.net_ms < 1_200
    assert found.warn.status == "calibrated"
    assert log.read_bytes() == before
    assert Path(stock.patch_file) == tmp_path / "cordis.patch.yml"
    assert f"at the end of `{stock.patch_file}`" in stock.instruction
    saved = [SWEEP.path(tmp_path / "out"), found.report, found.report.with_suffix(".md")]
    assert not any(tmp_path.name in file.read_text(encoding="utf-8") for file in saved)


@pytest.mark.parametrize("release", ["0.1.2rc1", "0.2.1rc2"])
def test_rows_in_a_new_web_profile_compact_at_the_threshold(tmp_path, release):
    log_format = dshlab.harness.RELEASES[release].log_format
    log = session(tmp_path, log_format, 600, 60)
    tokens = dshlab.measure_log(log).total_tokens
    engine = Engine(log_format, 262_144, 150_000 if log_format else None)
    rows = engine.rows({}, tokens, 2_000)
    assert 0.99 * tokens < rows[0]["config"]["thresholdRatio"] * 262_144 <= tokens
    file = new_profile(tmp_path, "web") / "cordis.patch.yml"
    edit = append_edit(file, rows)
    follow(
        dshlab.StockAdvice("", patch_file=file, instruction=edit.instruction(""), paste=edit.text)
    )
    setup = dshlab.Setup(release=release, profile=file.parent, patch=engine.model_rows())
    assert cold_turn(setup, log, 60_000)[1]


def test_a_plugin_that_waits_for_its_server_is_named_and_one_that_wraps_fetch_is_not(tmp_path, cli):
    wrapper = tmp_path / "wrapper.mjs"
    wrapper.write_text(WRAPS_FETCH, encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as server:
        request = f"await fetch('http://127.0.0.1:{server.getsockname()[1]}/').catch(() => {{}})"
        plugin = waiting_plugin(tmp_path / "remote.mjs", "0", first=request)
        log = session(tmp_path, 3, 200, 20)
        plugins = ("--plugin", wrapper, "--plugin", plugin)
        run = cli("calibrate", "--measure", log, *plugins, "--warn-ms", 2_500, "--json")
    assert (run.status, run.json["recommendation"]) == (0, "compaction cannot help")
    assert run.json["stock"]["threshold_tokens"] is None
    assert run.json["stock"]["reason"].startswith("`remote` waits for the network")
    assert "That is within the budget" in run.json["advice"]


def test_a_wait_after_the_first_step_has_begun_counts_too(tmp_path):
    (plugin := tmp_path / "late.mjs").write_text(SLEEPS_IN_STREAM, encoding="utf-8")
    log, setup = session(tmp_path, 3, 200, 20), dshlab.Setup(plugins=[plugin])
    budgets = dshlab.Budgets(1_000)
    found = dshlab.calibrate_by_measuring(log, tmp_path / "out", setup=setup, budgets=budgets)
    assert (found.decision.kind, found.compaction.cause) == ("cannot-help", "fixed")


def test_with_no_session_the_likeliest_is_measured_and_a_failed_start_is_retried(
    tmp_path, cli, monkeypatch
):
    home = tmp_path / "home"
    recipe = dshlab.Recipe(200, 3)
    dshlab.generate(recipe, home / "sessions/p" / recipe.session_id / "session.v3.jsonl.zstd")
    monkeypatch.setenv("DSH_HOME", str(home))
    start, failures = dshlab.Harness.start, [LaunchFailed("no luck")]

    def unlucky_start(harness):
        if failures:
            raise failures.pop()
        start(harness)

    monkeypatch.setattr(dshlab.Harness, "start", unlucky_start)
    run = cli("calibrate", "--measure", "--out", "out")
    assert (run.status, run.out.startswith("Do nothing."), failures) == (0, True, [])
    assert recipe.session_id in run.err
    assert "none of your plugins ran" in run.out
    assert [row.phase for row in SWEEP.require(tmp_path / "out").rows] == ["present", "planned"]
