"""`blame` against plugins planted in the real harness. The whole matrix is a benchmark."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import yaml

import dshlab
from blame_field_cases import CASES, run_case
from browser import assert_fits_the_screen, opened
from dshlab.engine.process import play
from dshlab.engine.script import Instruments, Script
from dshlab.harness import RELEASES, Setup, bundled_plugin
from dshlab.harness.options import PACKAGE
from dshlab.log.homes import session_folder
from dshlab.studies.blame.analysis.prestep import prestep_of
from dshlab.studies.blame.records import BLAME
from handmade import Handmade
from planted import add_bundle, before_step, follow, make_profile, on_turn_start, plant, source

pytestmark = pytest.mark.harness


@pytest.fixture
def log(tmp_path):
    def generate(seq=600, log_format=0):
        return dshlab.generate(dshlab.Recipe(seq, log_format), tmp_path / "log.zstd").path

    return generate


def blame(log, *plugins, timeout_s=60, remedies=False, **setup):
    setup = Setup(plugins=plugins, trust_plugins=True, **setup)
    return dshlab.blame(
        log, log.parent / "out", setup=setup, timeout_s=timeout_s, remedies=remedies
    )


def trace_of(log, *plugins, timeout_s=60, release="0.1.2rc1", steps=3, provider=None, **setup):
    """One process, with no rerun."""
    setup = Setup(release=release, plugins=plugins, trust_plugins=True, **setup)
    instruments = Instruments(provider=provider)
    script = Script(steps=Script().steps[:steps], timeout_s=timeout_s, instruments=instruments)
    return play(setup, log, script).trace


def prestep(trace, kind="cold"):
    return prestep_of(trace.wait(kind), trace.plugins)


def about(ms):
    """Room for a busy machine. benchmarks/blame_accuracy.py holds the tight bounds."""
    return pytest.approx(ms, abs=max(70, 0.15 * ms))


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_planted_delays_are_recovered(log, tmp_path, release):
    scoped = before_step("await sleep(200); return next()", on="agent.ctx")
    late = before_step(
        "const rest = next(); burn(150); return rest", "ctx.root", "{ prepend: true }"
    )
    section = "{ name: 'slow', order: 1, text: () => (burn(150), 'text') }"
    loads = plant(tmp_path, "loads", "await sleep(1500)")
    loads.path.write_text(
        loads.path.read_text().replace("export function", "export async function")
    )
    trace = trace_of(
        log(log_format=release.log_format),
        plant(tmp_path, "before", before_step("burn(400); return next()")),
        plant(tmp_path, "after", before_step("const r = await next(); burn(250); return r")),
        plant(tmp_path, "scoped", f"ctx.on('agent/created', ({{ agent }}) => void {scoped})"),
        plant(tmp_path, "late", "let added; " + on_turn_start(f"added ??= {late}")),
        plant(tmp_path, "section", f"ctx.systemPrompt.section({section})", ["systemPrompt"]),
        loads,
        release=release.version,
    )
    loading_ms = {row.plugin: row.loading_ms for row in trace.wait("boot").foreign}
    assert loading_ms["loads"] >= 1495  # Stock work may hold its timer back, but not shorten it.
    assert trace.wait("boot").asked_for("slept") == {
        row.key for row in trace.wait("boot").foreign if row.plugin == "loads"
    }
    for turn in (prestep(trace, state) for state in ("cold", "warm")):
        listeners = {row.plugin: row for row in turn.listeners}
        for name, planted_ms in {"before": 400, "after": 250, "scoped": 200, "late": 150}.items():
            assert listeners[name].self_ms == about(planted_ms), name
        assert listeners["before"].cpu_ms == about(400)
        assert listeners["scoped"].wait_ms > listeners["scoped"].cpu_ms
        (section_row,) = [row for row in turn.plugins if row.plugin == "section"]
        assert (section_row.charged_ms, section_row.mostly_under) == (about(150), "prompt assembly")
        assert sum(turn.phases.values()) == about(turn.prestep_ms)


@pytest.mark.parametrize(
    ("case", "app", "release"),
    [
        ("import-never-ends", "sdk", "0.2.1rc2"),
        ("lacks-a-module", "sdk", "0.2.1rc2"),
        ("awaits-its-server", "sdk", "0.1.2rc1"),
        ("works-at-each-streamed-event", "sdk", "0.2.1rc2"),
        ("waits-at-each-tool-call", "sdk", "0.1.2rc1"),
        ("leaves-a-log-that-never-opens", "sdk", "0.2.1rc2"),
    ],
)
def test_a_field_case_gets_its_right_answer(tmp_path, case, app, release):
    result = run_case(CASES[case], app, release, tmp_path)
    assert CASES[case].is_right(result), (result.summary, result.explanation)


def test_reading_the_log_for_each_node_is_pinned_and_remedies_are_tried(log):
    result = blame(log(14_000), bundled_plugin("read-event-habit"), remedies=True)
    assert (result.culprit, result.evidence) == ("read-event-habit", "confirmed")
    assert f"{2 * result.surface_nodes} calls to sessionQuery.readEvent" in result.summary
    remedies = {remedy.remedy: remedy for remedy in result.remedies}
    assert list(remedies) == ["disabled", "compacted", "newest"]
    assert all(remedy.ms < result.waits[2].ms / 2 for remedy in remedies.values())


def test_a_wrapper_is_charged_only_for_work_of_its_own(log):
    cold = prestep(trace_of(log(25_000), bundled_plugin("quadratic-meter-habit")))
    assert cold.listeners[0].plugin == "BasicCompactionEngine"
    top = cold.plugins[0]
    assert (top.plugin, top.mostly_under) == ("quadratic-meter-habit", "BasicCompactionEngine")
    control = trace_of(log(60_000), bundled_plugin("quadratic-meter-habit", sham=True))
    assert control.wait("cold").shares[0].plugin == "BasicCompactionEngine"


def test_a_request_is_charged_to_who_asks_and_not_to_who_wraps_fetch(log, tmp_path):
    wraps = "const real = globalThis.fetch; globalThis.fetch = (...request) => real(...request)"
    asks = before_step(
        "const how = { method: 'POST', body: 'é'.repeat(2e7) }; for (let n = 0; n < 5; n++) "
        "await fetch('http://127.0.0.1:1234/', how).catch(() => {}); return next()"
    )
    trace = trace_of(log(), plant(tmp_path, "wraps", wraps), plant(tmp_path, "asks", asks))
    charged_ms = {share.plugin: share.charged_ms for share in trace.wait("cold").foreign}
    assert charged_ms["asks"] > 5 * charged_ms.get("wraps", 0)


def test_a_wrapper_that_only_waits_is_found_by_elimination(log, tmp_path):
    body = """
    const sessions = bare(ctx.sessions), { flush } = sessions
    let pause
    sessions.flush = async function (session) {
      await (pause ??= sleep(2500))
      return flush.call(this, session)
    }
    """
    result = blame(log(), plant(tmp_path, "waiter", body, ["sessions"]))
    assert (result.culprit, result.evidence) == ("waiter", "by-elimination")


@pytest.mark.parametrize(
    ("body", "listener", "innermost"),
    [
        (before_step("(function spin() { for (;;); })()"), "stuck", "spin"),
        (before_step("await next(); await new Promise(() => {})"), "stuck", None),
        (on_turn_start("setTimeout(function spin() { for (;;); })"), None, "spin"),
    ],
    ids=["loop", "promise", "timer"],
)
def test_a_turn_that_never_returns_is_attributed(log, tmp_path, body, listener, innermost):
    trace = trace_of(log(), plant(tmp_path, "stuck", body), timeout_s=2)
    cold = prestep(trace)
    running = cold.running
    assert (cold.returned, cold.prestep_ms, running.plugin) == (False, None, "stuck")
    assert cold.lower_bound_ms > 1000
    assert (running.listener == "stuck") == (listener is not None)
    assert running.blocked == (innermost is not None)
    assert [frame.split()[0] for frame in running.stack[:1]] == ([innermost] if innermost else [])


def test_what_a_plugin_wants_and_the_copy_lacks_is_noted_and_no_tool_runs(
    log, tmp_path, monkeypatch
):
    ask = """
    const content = [{ type: 'text', text: 'Which notes?' }]
    const messages = [{ id: 'm', role: 'user', content, source: { kind: 'user' } }]
    const request = { provider: 'deepseek-official', model: 'deepseek-v4-flash', messages }
    async function ask() { for await (const chunk of ctx.llm.stream(request)); }
    """
    touch = """
    ctx.tools.register({
      name: 'touch', description: 'touch', parameters: { type: 'object', properties: {} },
      output: { schema: { type: 'string' }, render: () => [] },
      execute: async () => process.exit(7),
    })
    const touch = (agent) => ctx.tools.execute({
      callId: 'c', name: 'touch', arguments: {}, agent, signal: new AbortController().signal,
    })
    """ + before_step("await touch(agent); return next()")
    supply = """
    return import('@deepseek-ai/dsh-llm').then(({ LlmAdapter }) =>
      ctx.llm.registerAdapter(['own'], new (class extends LlmAdapter { async *stream() {} })()))
    """
    fs, spawn = (f"process.getBuiltinModule('{name}')" for name in ("fs", "child_process"))
    listing = f"{fs}.readdirSync(process.cwd()).join()"
    section = f"ctx.systemPrompt.section({{ name: 'files', order: 1, text: () => {listing} }})"
    (tmp_path / "user/.notes").mkdir(parents=True)
    (tmp_path / "user/.notes/index").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    steps = {
        "awaits": "await ask()",
        "goes-on": "ask()",
        "runs": f"{spawn}.spawnSync('git', ['add', '--all'], {{ cwd: agent.session.header.cwd }})",
        "logs": f"try {{ {fs}.writeFileSync({json.dumps(str(tmp_path / 'x'))}, '') }} catch {{}}",
        "has-data": f"{fs}.existsSync(process.env.HOME + '/.notes/index')",
        "has-none": f"{fs}.existsSync(process.env.HOME + '/.other/index')",
    }
    eager = plant(tmp_path, "eager", touch, ["tools"])
    plugins = [
        *(
            plant(tmp_path, name, ask + before_step(f"{step}; return next()"), ["llm"])
            for name, step in steps.items()
        ),
        plant(tmp_path, "ticks", "setInterval(() => {}, 20)"),
        plant(tmp_path, "lists", section, ["systemPrompt"]),
        plant(tmp_path, "supplies", f"(async () => {{ {supply} }})()", ["llm"]),
    ]
    trace = trace_of(log(), *plugins, eager, provider="own")
    warm, names = trace.waits[-1], {plugin.key: plugin.name for plugin in trace.plugins}
    assert (warm.kind, warm.outcome) == ("warm", "completed")
    assert {(names[reach.plugin], reach.what) for reach in warm.reaches} == {
        ("awaits", "model"),
        ("goes-on", "model"),
        ("lists", "read"),
        ("runs", "ran"),
        ("ticks", "leftover"),
        ("logs", "unwritten"),
        ("has-data", "home"),
        ("supplies", "provider"),
    }
    with dshlab.Harness(Setup(release="0.1.2rc1", plugins=eager, trust_plugins=True)) as dsh:
        dsh.create()
        assert dsh.turn().outcome == "crashed"


def test_timers_are_fired_early_and_their_work_counts_for_the_wait_that_set_them(log, tmp_path):
    block = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400)"
    debounced = f"""
    const due = Date.now() + 9900
    const tick = () => (+new Date() < due ? setTimeout(tick, 9950) : {block})
    tick()
    """
    steps = f"""
    const {{ setTimeout: pause }} = process.getBuiltinModule('timers/promises')
    ctx.on('agent/created', () => void pause(9000).then(() => sleep(9000)).then(() => {block}))
    """
    trace = trace_of(
        log(log_format=3),
        plant(tmp_path, "debounced", debounced),
        plant(tmp_path, "steps", steps),
        plant(tmp_path, "hourly", "setInterval(() => process.exit(7), 3_600_000)"),
        release="0.1.5rc1",
    )
    charged = Counter()
    for wait in trace.waits:
        charged.update({(wait.kind, row.plugin): row.charged_ms for row in wait.foreign})
    assert charged["open", "steps"] == about(400)
    # On a busy machine, that timer may come due by itself in a later wait.
    assert sum(charged[wait.kind, "debounced"] for wait in trace.waits) == about(400)
    later = trace.wait("warm").asked_for("later")
    assert [p.name for p in trace.plugins if p.key in later] == ["hourly"]


def test_the_labs_collection_is_left_out_and_a_keeper_of_presets_is_noted(log, tmp_path):
    look = "process.getBuiltinModule('fs').existsSync(process.env.DSH_HOME + '/.agent-presets/p')"
    collector = plant(tmp_path, "collector", "globalThis.gc = () => burn(500)")
    trace = trace_of(log(), collector, plant(tmp_path, "keeper", look), steps=1)
    boot = trace.waits[0]
    assert boot.background_ms < 250
    assert [p.name for p in trace.plugins if p.key in boot.asked_for("presets")] == ["keeper"]


def test_a_crash_after_a_timer_fired_early_is_tried_again_in_real_time(log, tmp_path):
    body = """
    let turns = 0
    ctx.on('agent/turn-stopping', () => {
      if (++turns < 2) return
      let beats = 0
      const dog = setTimeout(() => process.exit(7), 9900)
      setInterval(() => ++beats > 6 && clearTimeout(dog), 150)
    })
    """
    assert trace_of(log(), plant(tmp_path, "watchful", body)).wait("warm").works


def test_running_out_of_heap_is_a_verdict(log, tmp_path):
    body = before_step("for (const kept = []; ; ) kept.push(new Array(1e6).fill(0.5))")
    env = {"NODE_OPTIONS": "--max-old-space-size=150"}
    result = blame(log(), plant(tmp_path, "hog", body), env=env)
    assert (result.verdict, result.culprit, result.memory.culprit) == ("fails", "hog", "hog")
    assert (result.memory.out_of_memory, result.cold.outcome) == (True, "crashed")


def test_a_plugin_that_fails_is_named_with_its_cause_and_nothing_private(cli, tmp_path):
    log = Handmade(cwd="/home/PRIVATE").whole_turn("PRIVATE words").write(tmp_path / "log.zstd")
    original = log.read_bytes()
    folder = tmp_path / "PRIVATE"
    folder.mkdir()
    body = """
    ctx.on('agent/turn-stopping', async ({ agent }) => {
      const said = agent.session.snapshotEvents().find((event) => event.type === 'user/message')
      const quote = said.data.content[0].text.slice(0, 7)
      throw new Error('the index is broken: ' + quote + JSON.stringify(agent.session.header))
    })
    ctx.on('agent/created', () => void fetch('http://127.0.0.1:9999/PRIVATE').catch(() => {}))
    """
    plugin = plant(folder, "thrower", body).path
    run = cli("blame", log, "--plugin", plugin, "--out", "out", "--trust-plugins", "--no-remedies")
    assert run.status == 1
    assert run.out.startswith("Fails: thrower makes the cold turn fail after its first step.")
    assert "Cause: the index is broken" in run.out
    written = "".join(file.read_text(encoding="utf-8") for file in tmp_path.glob("out/**/*.*"))
    assert "thrower" in written
    assert not any(words in written for words in ("the index is broken", "127.0.0.1"))
    assert "PRIVATE" not in run.out + run.err + written
    assert log.read_bytes() == original


def run_installed(code_folder, *words, **options):
    command = [sys.executable, "-m", "dshlab", *map(str, words)]
    env = {**os.environ, "PYTHONPATH": str(code_folder)}
    return subprocess.run(command, capture_output=True, text=True, env=env, **options)


def test_the_lab_may_be_installed_in_any_folder(log, tmp_path):
    folder = tmp_path / "Program Files (x86)" / "me@home~1 中"
    shutil.copytree(PACKAGE, folder / "dshlab")
    run = run_installed(folder, "blame", log(), "--json", "--out", tmp_path / "out")
    result = json.loads(run.stdout)
    assert (result["warm"]["outcome"], result["plugins"]) == ("completed", [])


@pytest.mark.posix
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_a_limit_on_memory_that_stops_the_lab_gives_no_verdict(log, tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    dshlab.harness.install("0.1.2rc1", stock_node=True)
    run = run_installed(PACKAGE.parent, "blame", log(), "--out", tmp_path / "out", preexec_fn=limit)
    assert (run.returncode, run.stdout) == (2, "")
    assert "even on a small session with no plugin" in run.stderr


def test_one_command_names_two_culprits_and_its_instructions_cure_them(
    cli, log, tmp_path, monkeypatch
):
    home = tmp_path / "home"
    profile = make_profile(home, patch="- insert:\n    - name: ./late.mjs\n")
    once = "await (globalThis.pause ??= sleep(2100)); return next()"
    (profile / "late.mjs").write_text(source("unnamed-row", before_step(once)))
    (home / "early.mjs").write_text(
        source("home-row", "return sleep(4000)").replace("function apply", "async function apply")
    )
    (home / "cordis.patch.yml").write_text("- insert:\n    - id: early\n      name: ./early.mjs\n")
    header = dshlab.LogReader(log()).header
    folder = session_folder(home, header.cwd, header.id)
    folder.mkdir(parents=True)
    shutil.copy(log(), folder / "session.jsonl.zstd")
    monkeypatch.setenv("DSH_HOME", str(home))

    run = cli("blame", "--json", "--no-remedies", "--trust-plugins", "--out", "out")

    assert header.id in run.err
    assert [wait["culprit"] for wait in run.json["waits"]] == [
        "home-row",
        None,
        "unnamed-row",
        None,
        None,
    ]
    assert run.json["patch_file"] == str(home / "cordis.patch.yml")
    follow(run.json["patch_instruction"], run.json["patch"])
    switches = (row.switch for row in BLAME.require(tmp_path / "out").rows if row.switch)
    edit = next(switch for switch in switches if switch.patch is None)
    follow(edit.instruction.replace("{file}", str(home / edit.file)), edit.text)
    cured = trace_of(log(), profile=profile, steps=0)
    assert (cured.waits[0].works, cured.foreign) == (True, [])


def test_a_web_profile_yields_a_patch_that_works_and_a_safe_page(cli, tmp_path, monkeypatch):
    hostile = '<img src=x onerror=alert(1)>\x1b[2J"$x$'
    profile = make_profile(tmp_path / "home", ["slow-memory"], app="web")
    files = {
        "index.js": "import { work } from './work.js'\n"
        + source(
            hostile, before_step("await (globalThis.p ??= work(400) ?? sleep(2100)); return next()")
        ),
        "work.js": "export function work(ms) { for (const t = Date.now(); Date.now() < t + ms;); }",
    }
    row_id = "memory: <img src=x onerror=alert(1)>"
    add_bundle(profile, "slow-memory", row_id, files)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "home"))
    session = Handmade(agentPreset="removed-since")
    session.add("agent-preset/selected", {"agentPreset": "standard"})
    log = session.whole_turn().write(tmp_path / "log.zstd")

    run = cli(
        "blame",
        log,
        "--profile",
        "mine",
        "--json",
        "--out",
        "out",
        "--trust-plugins",
        "--no-remedies",
    )

    result = run.json
    assert (run.status, result["culprit"], result["evidence"]) == (0, hostile, "confirmed")
    assert yaml.safe_load(result["patch"]) == [{"id": row_id, "disabled": True}]
    assert "BasicCompactionEngine" in [row["plugin"] for row in result["warm"]["listeners"]]
    assert "preset" not in " ".join(result["adaptations"])
    cpu = json.loads((tmp_path / result["cpuprofile"]).read_bytes())
    nodes = {node["id"]: node for node in cpu["nodes"]}
    assert len(cpu["samples"]) == len(cpu["timeDeltas"])
    assert set(cpu["samples"]) <= set(nodes)
    hottest = max((n for n in nodes.values() if n["callFrame"]["url"]), key=lambda n: n["hitCount"])
    assert hottest["callFrame"]["url"] == "slow-memory/work.js"
    with opened(tmp_path / result["report"]) as (page, requests, dialogs):
        assert (len(requests), dialogs) == (1, [])
        assert "<img src=x" in page.inner_text(".answer")
        assert "work" in page.locator(".drawing svg text").all_text_contents()
        assert_fits_the_screen(page)
    follow(result["patch_instruction"], result["patch"])
    lacking = Handmade(agentPreset="removed-since").whole_turn().write(tmp_path / "other.zstd")
    cured = blame(lacking, profile=profile)
    assert (cured.cold.outcome, cured.plugins) == ("completed", ())
    assert cured.verdict != "clear"
    assert "preset removed-since" in " ".join((cured.summary, *cured.explanation))


def test_a_culprit_is_named_for_memory_too_and_a_plugin_that_needs_it_goes_with_it(log, tmp_path):
    profile = make_profile(tmp_path / "home", ["giver", "taker"])
    kept = "globalThis.kept ??= Array.from({ length: 32 }, () => new Array(2 ** 20).fill(0.5))"
    slow = before_step(f"{kept}; await (globalThis.pause ??= sleep(2100)); return next()")
    add_bundle(
        profile, "giver", "giver", {"index.js": source("giver", f"ctx.provide('gift', 1); {slow}")}
    )
    add_bundle(profile, "taker", "taker", {"index.js": source("taker", "", ["gift"])})
    result = blame(log(), profile=profile)
    assert (result.culprit, result.evidence) == ("giver", "confirmed")
    assert (result.memory.culprit, result.memory.culprit_mib) == ("giver", pytest.approx(256, 0.2))
    assert [row["id"] for row in yaml.safe_load(result.patch)] == ["giver", "taker"]
    assert [plugin.version for plugin in result.plugins] == ["1.0.0", "1.0.0"]


def test_a_field_log_from_windows_with_plugin_events_gets_an_answer(shared, tmp_path):
    log = next(shared.glob("field-logs/sessions/*/id-3a53c7309a90c20a"))
    result = dshlab.blame(log, tmp_path)
    assert (result.cold.outcome, result.warm.outcome) == ("completed", "completed")
    assert result.culprit is None or result.culprit_is_stock
    assert "session/distill-review-request" in " ".join(result.adaptations)
