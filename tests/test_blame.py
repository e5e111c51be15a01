"""`blame` against plugins planted in the real harness."""

import json

import pytest
import yaml

import dshlab
from browser import assert_fits_the_screen, opened
from dshlab.harness import RELEASES, Setup, bundled_plugin
from dshlab.studies.blame.measuring.study import _eliminate
from handmade import Handmade
from planted import add_bundle, before_step, make_profile, on_turn_start, plant, source

pytestmark = pytest.mark.harness


@pytest.fixture
def blame(tmp_path):
    def run(*plugins, log_format=0, seq=600, timeout_s=60):
        log = dshlab.generate(dshlab.Recipe(seq, log_format), tmp_path / "log.zstd").path
        setup = Setup(plugins=plugins, allow_network=True)
        return dshlab.blame(log, tmp_path / "out", setup=setup, timeout_s=timeout_s)

    return run


def about(ms):
    """Room for a busy machine. benchmarks/blame_accuracy.py holds the tight bounds."""
    return pytest.approx(ms, abs=max(70, 0.15 * ms))


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_planted_delays_are_recovered(blame, tmp_path, release):
    scoped = before_step("await sleep(200); return next()", on="agent.ctx")
    late = before_step(
        "const rest = next(); burn(150); return rest", "ctx.root", "{ prepend: true }"
    )
    section = "{ name: 'slow', order: 1, text: () => (burn(150), 'text') }"
    result = blame(
        plant(tmp_path, "before", before_step("burn(600); return next()")),
        plant(tmp_path, "after", before_step("const r = await next(); burn(250); return r")),
        plant(tmp_path, "scoped", f"ctx.on('agent/created', ({{ agent }}) => void {scoped})"),
        plant(tmp_path, "late", "let added; " + on_turn_start(f"added ??= {late}")),
        plant(tmp_path, "section", f"ctx.systemPrompt.section({section})", ["systemPrompt"]),
        log_format=release.log_format,
    )
    assert (result.release, result.culprit) == (release.version, "before")
    assert result.evidence == "confirmed"
    for turn in (result.cold, result.warm):
        listeners = {row.plugin: row for row in turn.listeners}
        for name, planted_ms in {"before": 600, "after": 250, "scoped": 200, "late": 150}.items():
            assert listeners[name].self_ms == about(planted_ms), name
        assert listeners["before"].cpu_ms == about(600)
        assert listeners["scoped"].wait_ms > listeners["scoped"].cpu_ms
        (section_row,) = [row for row in turn.plugins if row.plugin == "section"]
        assert (section_row.charged_ms, section_row.mostly_under) == (about(150), "prompt assembly")
        assert sum(turn.phases.values()) == about(turn.prestep_ms)


def test_reading_the_log_for_each_node_is_pinned_with_its_calls(blame):
    result = blame(bundled_plugin("read-event-habit"), seq=8000)
    assert (result.culprit, result.evidence) == ("read-event-habit", "confirmed")
    assert f"{result.surface_nodes} calls to sessionQuery.readEvent" in result.summary


def test_a_wrapper_is_charged_in_place_of_the_stock_listener(blame):
    result = blame(bundled_plugin("quadratic-meter-habit"), seq=20_000)
    assert (result.culprit, result.evidence) == ("quadratic-meter-habit", "confirmed")
    assert result.cold.listeners[0].plugin == "BasicCompactionEngine"
    assert result.cold.plugins[0].mostly_under == "BasicCompactionEngine"


def test_a_wrapper_that_only_passes_the_call_on_leaves_stock_code_to_blame(blame):
    result = blame(bundled_plugin("quadratic-meter-habit", sham=True), seq=250_000)
    assert (result.culprit, result.culprit_is_stock) == ("BasicCompactionEngine", True)
    assert result.cold.plugins[0].plugin == "BasicCompactionEngine"
    assert result.patch is None


def test_a_wrapper_that_only_waits_is_found_by_elimination(blame, tmp_path):
    body = """
    const { flush } = bare(ctx.sessions)
    bare(ctx.sessions).flush = async function (session) { await sleep(600); return flush.call(this, session) }
    """  # noqa: E501
    result = blame(plant(tmp_path, "waiter", body, ["sessions"]))
    assert (result.culprit, result.evidence) == ("waiter", "by-elimination")


@pytest.mark.parametrize("guilty", range(5))
def test_elimination_ends_on_the_guilty_plugin_alone(guilty):
    runs = []
    _eliminate(range(5), lambda group: runs.append(list(group)) or guilty in group)
    assert runs[-1] == [guilty]
    assert len(runs) <= 5


@pytest.mark.parametrize(
    ("body", "listener", "innermost"),
    [
        (before_step("(function spin() { for (;;); })()"), "stuck", "spin"),
        (before_step("await next(); await new Promise(() => {})"), "stuck", None),
        (on_turn_start("setTimeout(function spin() { for (;;); })"), None, "spin"),
    ],
    ids=["loop", "promise", "timer"],
)
def test_a_turn_that_never_returns_is_answered(blame, tmp_path, body, listener, innermost):
    result = blame(plant(tmp_path, "stuck", body), timeout_s=2)
    cold, running = result.cold, result.cold.running
    assert (result.culprit, result.evidence, running.plugin) == ("stuck", "confirmed", "stuck")
    assert (cold.returned, cold.prestep_ms, result.warm.returned) == (False, None, False)
    assert cold.lower_bound_ms > 1000
    assert (running.listener == "stuck") == (listener is not None)
    assert running.blocked == (innermost is not None)
    assert [frame.split()[0] for frame in running.stack[:1]] == ([innermost] if innermost else [])


def test_a_plugin_that_throws_is_named_and_nothing_private_is_written(cli, tmp_path):
    log = Handmade(cwd="/home/PRIVATE").whole_turn("PRIVATE words").write(tmp_path / "log.zstd")
    original = log.read_bytes()
    folder = tmp_path / "PRIVATE"
    folder.mkdir()
    body = before_step("throw new Error(JSON.stringify(agent.session.snapshotEvents()))")
    run = cli(
        "blame",
        log,
        "--plugin",
        plant(folder, "thrower", body).path,
        "--out",
        "out",
        "--allow-network",
    )
    assert run.status == 1
    assert "Culprit: thrower throws an error" in run.out
    written = [file.read_text(encoding="utf-8") for file in tmp_path.glob("out/**/*.*")]
    assert len(written) >= 3
    assert "PRIVATE" not in "".join([run.out, run.err, *written])
    assert log.read_bytes() == original


def test_no_tool_runs_even_if_a_plugin_asks(blame, tmp_path):
    marker = tmp_path / "ran"
    body = f"""
    ctx.tools.register({{
      name: 'touch', description: 'touch', parameters: {{ type: 'object', properties: {{}} }},
      output: {{ schema: {{ type: 'string' }}, render: () => [] }},
      execute: async () => (process.getBuiltinModule('fs').writeFileSync({json.dumps(str(marker))}, ''), ''),
    }})
    const touch = (agent) => ctx.tools.execute({{
      callId: 'c', name: 'touch', arguments: {{}}, agent, signal: new AbortController().signal,
    }})
    {before_step("await touch(agent); return next()")}
    """  # noqa: E501
    plugin = plant(tmp_path, "eager", body, ["tools"])
    assert blame(plugin).cold.outcome == "completed"
    assert not marker.exists()
    with dshlab.Harness(Setup(release="0.1.2rc1", plugins=(plugin,), allow_network=True)) as dsh:
        dsh.create()
        dsh.turn()
    assert marker.exists()


def test_a_web_profile_yields_a_patch_that_works_and_a_safe_page(cli, tmp_path, monkeypatch):
    hostile = '<img src=x onerror=alert(1)>\x1b[2J"$x$'
    profile = make_profile(tmp_path / "home", ["slow-memory"], app="web")
    files = {
        "index.js": "import { work } from './work.js'\n"
        + source(hostile, on_turn_start("setTimeout(work, 0, 700)")),
        "work.js": "export function work(ms) { for (const t = Date.now(); Date.now() < t + ms;); }",
    }
    add_bundle(profile, "slow-memory", "memory: row", files)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    log = Handmade(agentPreset="standard").whole_turn().write(tmp_path / "log.zstd")

    run = cli("blame", log, "--profile", "mine", "--json", "--out", "out", "--allow-network")

    result = run.json
    assert (run.status, result["culprit"], result["evidence"]) == (0, hostile, "confirmed")
    assert yaml.safe_load(result["patch"]) == [{"id": "memory: row", "disabled": True}]
    assert "BasicCompactionEngine" in [row["plugin"] for row in result["warm"]["listeners"]]
    cpu = json.loads((tmp_path / result["cpuprofile"]).read_bytes())
    nodes = {node["id"]: node for node in cpu["nodes"]}
    assert len(cpu["samples"]) == len(cpu["timeDeltas"])
    assert set(cpu["samples"]) <= set(nodes)
    hottest = max(nodes.values(), key=lambda node: node["hitCount"])
    assert hottest["callFrame"]["url"] == "slow-memory/work.js"
    with opened(tmp_path / result["report"]) as (page, requests, dialogs):
        assert (len(requests), dialogs) == (1, [])
        assert "<img src=x" in page.inner_text(".answer")
        assert "work" in page.locator(".drawing svg text").all_text_contents()
        assert_fits_the_screen(page)


def test_a_field_log_from_windows_with_plugin_events_gets_an_answer(shared, tmp_path):
    log = next(shared.glob("field-logs/sessions/*/id-3a53c7309a90c20a"))
    result = dshlab.blame(log, tmp_path)
    assert (result.cold.outcome, result.warm.outcome) == ("completed", "completed")
    assert result.culprit_is_stock
    assert "session/distill-review-request" in " ".join(result.adaptations)
